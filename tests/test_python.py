"""Training from Python."""

import concurrent.futures
import json
import logging
import os
import re
import signal
import subprocess
import sys
import tempfile
import types

import jax
import pandas
import pytest

import clozejax
from clozejax.runs.callbacks import RunCallbacks
from clozejax.store.runs import checkpoint_steps
from tests import samples
from tests.runs.test_finetuning import same_weights
from tests.tasks import sets

RECORDS = sets.records("classify")
KEYS = {"data.max_length": 24, "train.batch_size": 20, "train.steps": 4, "train.log_every": 1}
KEYS |= {"train.eval_every": 60, "optimizer.learning_rate": 5e-3, "optimizer.head_rate": 5e-3}


def tune(start, records=RECORDS, **options):
    return clozejax.train("finetune:classify", start, records, records, overrides=KEYS, **options)


def process_settings():
    loggers = [logging.getLogger(name) for name in ("", "clozejax")]
    return (
        [(x.handlers[:], x.level, x.propagate) for x in loggers],
        [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        (sys.unraisablehook, logging.getLogger("absl").filters[:]),
        dict(os.environ),
        jax.config.values,
    )


@pytest.mark.long
def test_records_in_memory_give_the_commands_model_and_leave_nothing_behind(
    trained, cli, tmp_path, monkeypatch
):
    start, data = trained("bert"), sets.write(tmp_path / "data.jsonl", RECORDS)
    cli(*sets.arguments("classify", start, data, tmp_path / "run", train__steps=4))
    (tmp_path / "scratch").mkdir()
    monkeypatch.chdir(tmp_path / "scratch")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    monkeypatch.setattr(logging.getLogger("clozejax"), "handlers", [])

    before = process_settings()
    model = tune(clozejax.load(start), pandas.DataFrame(RECORDS))
    assert process_settings() == before
    assert not list((tmp_path / "scratch").iterdir())

    model.save(tmp_path / "saved")
    assert same_weights(tmp_path / "saved", tmp_path / "run")
    assert list(model.labels) == ["cow", "owl", "pet"]
    assert [x["loss"] for x in model.history] == [
        x["loss"] for x in samples.logged(tmp_path / "run")
    ]
    assert [model.evaluate(RECORDS)] == cli("evaluate", tmp_path / "run", data)


def test_ctrl_c_saves_and_the_run_resumes_off_the_main_thread(trained, tmp_path, monkeypatch):
    start = trained("bert")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RunCallbacks, "trace", lambda _, at: at == 2 and signal.raise_signal(2))
        tune(start, workdir=tmp_path)
    assert checkpoint_steps(tmp_path) == [2]
    with pytest.raises(clozejax.InputError, match=r"different data as data\.train"):
        tune(start, RECORDS[1:], workdir=tmp_path)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        model = pool.submit(tune, start, workdir=tmp_path).result()
    assert [line["step"] for line in model.history] == [1, 2, 3, 4]
    # The head starts at zero, so all three labels were equally likely.
    record = json.loads((tmp_path / "run.json").read_text())
    assert record["start"]["loss"] == pytest.approx(1.0986, abs=1e-4)


def test_strings_and_a_config_dict_pretrain_as_a_file_of_them_does(trained, corpus, tmp_path):
    config = clozejax.config.load_config(str(trained("cloze") / "config.json"))
    config.train.steps, texts = 3, corpus.read_text().split("\n\n")
    file = sets.write(tmp_path / "texts.jsonl", [{"text": text} for text in texts])
    one, other = (clozejax.train(config, train=given) for given in (texts, file))
    assert [x["loss"] for x in one.history] == [x["loss"] for x in other.history]
    assert config.data.train != str(file)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"data.labels": ["Business, Finance", "Sport"]}, "cannot hold a comma"),
        ({"model": {"width": 4}}, "model.width cannot be set with init_from"),
    ],
)
def test_an_override_that_would_be_misread_is_refused(trained, overrides, message):
    with pytest.raises(clozejax.InputError, match=message):
        clozejax.train("finetune:classify", trained("bert"), RECORDS, overrides=overrides)


def test_a_notebook_gets_a_progress_bar_and_a_pipe_gets_lines(
    trained, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(logging.getLogger("clozejax"), "handlers", [])
    monkeypatch.setattr(logging.getLogger("clozejax"), "propagate", False)
    tune(trained("bert"))
    assert "step 2/4  loss" in (printed := capsys.readouterr().err) and "\r" not in printed
    monkeypatch.setitem(sys.modules, "ipykernel", types.ModuleType("ipykernel"))
    tune(trained("bert"))
    printed = capsys.readouterr().err
    assert re.search(r" 4/4 loss \d.* tokens/s", printed) and "step 2/4" not in printed
    assert "step 4/4  valid_loss" in printed


def test_plan_gives_what_the_command_prints(cli):
    (printed,) = cli(
        "plan", "--config", "cloze:tiny", "--config.model.layers=1", "--memory", 1, "--json"
    )
    assert clozejax.plan("cloze:tiny", {"model.layers": 1}, memory=1) == printed
    assert printed["fit"]["accumulate"] == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: clozejax.plan("cloze:tiny", devices=0), "`devices` must be a whole number"),
        (lambda: clozejax.plan("cloze:tiny", memory="16"), "`memory` must be a size"),
        (lambda: clozejax.plan("cloze:tiny", ["a=1"]), "`overrides` takes a dict"),
        (lambda: clozejax.plan("cloze:tiny", device="tpu"), "`device` must be one of v100"),
        (lambda: clozejax.plan("cloze:tiny", program="a.txt"), "`program` needs `device`"),
        (lambda: clozejax.train("finetune:tag", train=["a"]), "Add init_from=MODEL"),
        (lambda: clozejax.sweep("finetune:tag", "a", "b", rates=3e-5), "`rates` takes a list"),
        (lambda: clozejax.sweep("finetune:tag", "a", "b", seeds=[]), "`seeds` takes a list"),
    ],
)
def test_a_message_names_the_python_argument(call, message):
    with pytest.raises(clozejax.InputError, match=message):
        call()


def test_a_sweep_takes_records_and_a_loaded_model_and_keeps_the_best(
    trained, tmp_path, monkeypatch
):
    start = clozejax.load(trained("bert"))
    monkeypatch.chdir(tmp_path)
    options = {"overrides": KEYS, "rates": [1e-9, 5e-3], "seeds": [0]}
    summary = clozejax.sweep("finetune:classify", start, RECORDS, RECORDS, **options)
    folder = tmp_path / "runs/finetune-classify-sweep"
    assert summary == json.loads((folder / "sweep.json").read_text())
    assert [row["rate"] for row in summary["rates"]] == [1e-9, 5e-3]
    assert clozejax.load(folder).evaluate(RECORDS)["accuracy"] == summary["best"]["value"]


def test_the_package_imports_quickly_and_has_its_config_module():
    script = "import clozejax, sys; assert 'jax' not in sys.modules; print(dir(clozejax))"
    assert b"train" in subprocess.check_output([sys.executable, "-c", script], cwd=samples.ROOT)
    assert clozejax.__getattr__("config").default_config().seed == 0


_NEW_PROCESS = """
import json, logging, sys, clozejax
start = clozejax.load(sys.argv[1])
start.save(sys.argv[2])
clozejax.train("finetune:classify", start, json.loads(sys.argv[3]), overrides={"train.steps": 2})
print(logging.root.handlers)
"""


@pytest.mark.ci
def test_a_new_process_sees_our_messages_and_keeps_a_bare_root_logger(trained, tmp_path):
    arguments = [trained("bert"), tmp_path / "copy", json.dumps(RECORDS)]
    done = subprocess.run([sys.executable, "-c", _NEW_PROCESS, *arguments], capture_output=True)
    assert done.stdout == b"[]\n", done.stderr
    assert b"parameters for 2 steps" in done.stderr
