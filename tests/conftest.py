import contextlib
import fcntl
import gc
import importlib.metadata
import json
import os
import tempfile
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import settings

# Before JAX is imported. The tests compare runs exactly, and make meshes of virtual CPU devices, so
# they leave a machine's GPU alone. `make test-gpu` sets this otherwise.
if os.environ.setdefault("JAX_PLATFORMS", "cpu") == "cpu":
    # The tests' models are so small that compiling is nearly all of the cost.
    os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + (
        " --xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1"
    )
    # Later releases lack this flag, and XLA ends a process that gives it one that it does not know.
    if importlib.metadata.version("jaxlib").startswith("0.10."):
        os.environ["XLA_FLAGS"] += " --xla_cpu_use_fusion_emitters=false"
os.environ.setdefault("CLOZEJAX_PRECISION", "float32")
os.environ |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "WANDB_SILENT": "true"}
# Two workers share two cores, and waiting BLAS threads would spin on both.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
if "CLOZEJAX_TEST_CACHE" not in os.environ:
    _cache = tempfile.TemporaryDirectory(prefix="clozejax-tests-")
    os.environ["CLOZEJAX_TEST_CACHE"] = _cache.name
os.environ["CLOZEJAX_CACHE"] = os.environ["CLOZEJAX_TEST_CACHE"]
# Compiled programs outlast a run of the tests. Their keys cover the program, the flags and JAX.
os.environ.setdefault(
    "JAX_COMPILATION_CACHE_DIR", str(Path(__file__).parent.parent / ".pytest_cache" / "compiled")
)
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.02"
# Only a profiler reads an operation's place in the source, and recording it slows every trace.
os.environ["JAX_TRACEBACK_IN_LOCATIONS_LIMIT"] = "0"

from clozejax.main import main
from tests import samples

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

# A worker takes a file at a time. If one of these came last, the other worker would wait for it.
LONGEST_FILES = ("test_hosts", "test_runs", "test_fitting", "test_every_setting", "test_benchmarks")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.stem not in LONGEST_FILES)


def pytest_collection_finish():
    """Spares the garbage collector its searches through all the imported modules."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(scope="session", autouse=True)
def no_reports():
    """Drawing one takes longer than most of these runs. The report's own tests put it back."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("clozejax.runs.run.write_report", lambda workdir: None)
        yield


@pytest.fixture(scope="session")
def corpus():
    """Each worker has its own copy, which outlasts it."""
    path = Path(tempfile.mkdtemp(dir=os.environ["CLOZEJAX_TEST_CACHE"]), "stories.txt")
    path.write_text(samples.prose(400), encoding="utf-8")
    return path


@pytest.fixture(scope="session")
def tokenizer():
    from clozejax.text.vocabulary import train_tokenizer

    return train_tokenizer([samples.prose(200)], "bpe", 330, False)


@pytest.fixture(scope="session")
def trained(corpus):
    """Gives the workdir of a small run of a preset, or of `cnn`. Do not change it."""
    root = Path(os.environ["CLOZEJAX_TEST_CACHE"], "trained")
    root.mkdir(parents=True, exist_ok=True)

    def workdir(preset):
        # All workers share them.
        with (root / f"{preset}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (root / f"{preset}.done").exists():
                assert main(samples.train_arguments(preset, corpus, root / preset)) == 0
                (root / f"{preset}.done").touch()
        return root / preset

    return workdir


@pytest.fixture
def own_registry():
    """Takes back whatever a test registers."""
    from clozejax import plugins

    with contextlib.ExitStack() as stack:
        for table in (*plugins.registries().values(), plugins.PLUGIN_KEYS):
            stack.enter_context(mock.patch.dict(table))
        plugins.load_plugins.cache_clear()
        yield
    plugins.load_plugins.cache_clear()


@pytest.fixture
def cli(capsys):
    """Runs a command that should succeed, and gives its JSON lines."""

    def run(*arguments):
        capsys.readouterr()
        code = main([str(argument) for argument in arguments])
        output = capsys.readouterr()
        assert code == 0, output.err
        run.stderr = output.err
        return [json.loads(line) for line in output.out.split("\n")[:-1]]

    return run


@pytest.fixture
def refusal(capsys):
    """Runs a command that should fail, and gives its message."""

    def run(*arguments, code=2):
        capsys.readouterr()
        assert main([str(argument) for argument in arguments]) == code
        output = capsys.readouterr()
        assert output.out == ""
        return output.err

    return run
