# Each target makes its own environment in .venv the first time.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-long test-ci test-cuda test-gpu test-slow lint

demo: $(VENV)/.with-test
	$(BIN)/clozejax --config demo

# TESTS may name some folders or files.
test: $(VENV)/.with-test
	$(BIN)/pytest -q -n 2 --dist loadfile $(TESTS)

test-long: $(VENV)/.with-test
	$(BIN)/pytest -q -n 2 --dist loadfile -m 'not ci and not slow and not cuda and not gpu' $(TESTS)

# If SKYPILOT_PACKAGES is a folder with SkyPilot in it, its parser reads the cloud scripts' tasks.
test-ci: $(VENV)/.with-reference
	$(BIN)/pytest -q -n 2 --dist loadfile -m '(long or ci) and not slow'

# In an environment of its own, since JAX complains on every start if it has CUDA and no GPU.
test-cuda:
	$(MAKE) VENV=$(VENV)-cuda $(VENV)-cuda/.with-cuda12
	JAX_PLATFORMS=cpu $(VENV)-cuda/bin/pytest -q -n 2 -m cuda tests/compiled

test-gpu:
	$(MAKE) VENV=$(VENV)-cuda $(VENV)-cuda/.with-cuda12
	JAX_PLATFORMS=cuda,cpu $(VENV)-cuda/bin/pytest -q -m gpu tests/gpu

test-slow: $(VENV)/.with-reference
	$(BIN)/pytest -q -m slow

lint: $(VENV)/.with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/shellcheck -x .ci/run launch/*

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11+ is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.with-%: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing into $(VENV). The first time, this takes a few minutes."
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[test,$*]"
	@touch $@
