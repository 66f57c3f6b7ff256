import json
import os
import shutil
import signal
import subprocess

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest

import clozejax
from clozejax.runs.workdir import lock_workdir
from clozejax.store.runs import checkpoint_steps
from tests.samples import COMMAND, ROOT, logged, prose, train_arguments


def assert_same_run(workdir, other):
    assert logged(workdir) == logged(other)
    jax.tree.map(
        np.testing.assert_array_equal, *(clozejax.load(w).params for w in (workdir, other))
    )


def cut_back(source, workdir, step):
    """A copy of a finished run as if it had been killed some time after `step`."""
    shutil.copytree(source, workdir)
    shutil.rmtree(workdir / "model")
    for later in checkpoint_steps(workdir):
        if later > step:
            shutil.rmtree(workdir / "checkpoints" / str(later))
    record = json.loads((workdir / "run.json").read_text())
    (workdir / "run.json").write_text(json.dumps(record | {"finished": False}))
    with (workdir / "metrics.jsonl").open("a") as file:
        file.write('{"step": 1')
    return workdir


@pytest.mark.parametrize("preset", ["cloze", "bert", "xlnet"])
def test_a_run_learns_and_resumes_exactly_even_when_moved(
    trained, corpus, cli, tmp_path, preset, monkeypatch
):
    lines = logged(trained(preset))
    assert [line["step"] for line in lines] == list(range(1, 121))
    assert [line["step"] for line in lines if "valid_loss" in line] == [40, 80, 120]
    assert lines[-1]["valid_loss"] < lines[0]["loss"] - 2
    assert checkpoint_steps(trained(preset)) == [40, 80, 100, 120]
    assert list(trained(preset).glob("tensorboard/events.*"))

    moved = cut_back(trained(preset), tmp_path / "a run", 80)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CLOZEJAX_CACHE", str(tmp_path / "empty cache"))
    cli(*train_arguments(preset, shutil.copy(corpus, "moved.txt"), moved.relative_to(tmp_path)))
    assert "Resuming from the checkpoint at step 80" in cli.stderr
    assert "Training a" not in cli.stderr
    assert_same_run(moved, trained(preset))


def interrupt(arguments, after, number):
    process = subprocess.Popen([*COMMAND, *arguments], cwd=ROOT, stderr=subprocess.PIPE, text=True)
    for line in process.stderr:
        if line.startswith("step ") and int(line.split()[1].split("/")[0]) >= after:
            break
    process.send_signal(number)
    return process.communicate(timeout=120)[1], process.returncode


@pytest.mark.long
def test_a_run_that_is_stopped_and_then_killed_logs_the_same_losses(trained, corpus, cli, tmp_path):
    expected, arguments = trained("cloze"), train_arguments("cloze", corpus, tmp_path)
    message, code = interrupt(arguments, 3, signal.SIGTERM)
    assert code == 75
    assert f"Stopped at step {checkpoint_steps(tmp_path)[-1]}." in message
    assert "Traceback" not in message
    # Step 61 comes just after a save has begun.
    assert interrupt(arguments, 61, signal.SIGKILL)[1] == -signal.SIGKILL
    cli(*arguments)
    assert "Resuming" in cli.stderr
    assert_same_run(tmp_path, expected)


@pytest.mark.parametrize("damage", ["cut short", "wrong values"])
def test_a_damaged_checkpoint_is_set_aside_for_the_one_before(
    trained, corpus, cli, tmp_path, damage
):
    workdir = cut_back(trained("cloze"), tmp_path / "run", 100)
    newest = workdir / "checkpoints/100/params"
    if damage == "cut short":
        largest = max(newest.rglob("d/*"), key=lambda file: file.stat().st_size)
        os.truncate(largest, largest.stat().st_size // 2)
    else:
        shutil.rmtree(newest)
        shutil.copytree(workdir / "checkpoints/80/params", newest)
    cli(*train_arguments("cloze", corpus, workdir))
    assert "step 100 is damaged" in cli.stderr
    assert list(workdir.glob("damaged-100-*/params"))
    assert_same_run(workdir, trained("cloze"))


def test_a_restart_may_lengthen_a_run_and_keeps_its_milestones(trained, corpus, cli, tmp_path):
    workdir = shutil.copytree(trained("cloze"), tmp_path / "run")
    cli("--config", workdir / "config.json")
    assert "has finished" in cli.stderr
    changes = {"train__steps": 125, "train__log_every": 2, "train__checkpoint_every": 1}
    cli(*train_arguments("cloze", corpus, workdir, **changes, train__keep_every=0))
    assert [line["step"] for line in logged(workdir)][-4:] == [120, 122, 124, 125]
    assert checkpoint_steps(workdir) == [40, 80, 120, 123, 124, 125]


def test_any_other_change_is_refused_by_name_and_overwrites_nothing(
    trained, corpus, refusal, tmp_path
):
    workdir = shutil.copytree(trained("cloze"), tmp_path / "run")
    before = {path: path.read_bytes() for path in workdir.rglob("*") if path.is_file()}
    (tmp_path / "other.txt").write_text(prose(400, seed=1))
    for change, message in [
        ({"seed": 1}, "seed=0, not 1"),
        ({"model__width": 64}, "model.width=32, not 64"),
        ({"train__steps": 50}, "train.steps"),
        ({"data__train": tmp_path / "other.txt"}, "different data as data.train"),
        ({"data__valid": corpus}, "different data as data.valid"),
        ({"mesh__fsdp": 2}, "mesh.fsdp=2"),
    ]:
        assert message in refusal(*train_arguments("cloze", corpus, workdir, **change))
    with lock_workdir(workdir):
        assert "Another run" in refusal(*train_arguments("cloze", corpus, workdir))
    assert before == {path: path.read_bytes() for path in workdir.rglob("*") if path.is_file()}
    assert "would change the model/" in refusal(
        *train_arguments("cloze", corpus, workdir / "model")
    )


def test_a_changed_corpus_or_tokenizer_is_prepared_again(corpus, cli, tmp_path):
    text = shutil.copy(corpus, tmp_path / "text.txt")

    def prepare(**changes):
        changes["data__cache"] = tmp_path / "cache"
        (summary,) = cli("prepare", *train_arguments("cloze", text, tmp_path / "run", **changes))
        return summary, "Tokenising" in cli.stderr

    first, _ = prepare()
    assert prepare() == (first, False)
    before = text.stat()
    text.write_text(text.read_text().replace("cat", "rat"))
    os.utime(text, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert prepare()[1]
    given = tmp_path / "given.json"
    for size in (280, 290):
        prepare(tokenizer__vocab_size=size)
        newest = max(tmp_path.glob("cache/tokenizers/*/tokenizer.json"), key=os.path.getmtime)
        shutil.copy(newest, given)
        assert prepare(tokenizer__path=given)[0]["vocab_size"] == size


def test_a_models_tokenizer_keeps_its_own_special_tokens(trained, corpus, cli, tmp_path):
    model = shutil.copytree(trained("cloze") / "model", tmp_path / "model")
    for name in ("model.json", "tokenizer.json"):
        (model / name).write_text(
            (model / name).read_text("utf-8").replace("<pad>", "<|p|>"), "utf-8"
        )
    described = json.loads((model / "model.json").read_text())
    (model / "model.json").write_text(json.dumps(described | {"checksums": None}))
    arguments = train_arguments("cloze", corpus, tmp_path / "run", tokenizer__path=model)
    assert (
        cli("prepare", *arguments)[0]["vocab_size"]
        == clozejax.load(model).module.architecture.vocab_size
    )


def test_a_loss_that_stays_nan_stops_the_run_and_keeps_a_good_checkpoint(corpus, refusal, tmp_path):
    changes = {"optimizer__learning_rate": 1e30, "train__checkpoint_every": 1}
    assert "since step 2" in refusal(*train_arguments("cloze", corpus, tmp_path, **changes), code=1)
    assert checkpoint_steps(tmp_path) == [1]
    assert logged(tmp_path)[-1]["grad_norm"] is None
    assert not (tmp_path / "model").exists()


def test_a_full_disk_is_a_clear_error_and_the_run_goes_on_later(
    trained, corpus, cli, refusal, tmp_path, monkeypatch
):
    workdir = cut_back(trained("cloze"), tmp_path / "run", 80)

    def full(*_, **__):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(ocp.StandardCheckpointHandler, "finalize", full)
        assert "No space left" in refusal(*train_arguments("cloze", corpus, workdir), code=1)
    assert checkpoint_steps(workdir)[-1] == 80
    cli(*train_arguments("cloze", corpus, workdir))
    assert_same_run(workdir, trained("cloze"))


@pytest.mark.ci
def test_a_write_that_the_system_refuses_is_a_clear_error(trained, corpus, tmp_path):
    workdir = cut_back(trained("cloze"), tmp_path / "run", 80)
    command = ["sh", "-c", 'ulimit -f 100 && PYTHONDONTWRITEBYTECODE=1 exec "$@"', "sh", *COMMAND]
    arguments = train_arguments("cloze", corpus, workdir)
    done = subprocess.run([*command, *arguments], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 1
    assert "Could not write a checkpoint" in done.stderr
    assert checkpoint_steps(workdir)[-1] == 80
    assert clozejax.load(workdir).score("The cat purrs.")[0].pll < 0


@pytest.mark.parametrize(("cause", "code"), [("UNAVAILABLE: 503", 75), ("PERMISSION_DENIED", 1)])
def test_a_checkpoint_out_of_reach_is_not_taken_for_damaged(
    trained, corpus, refusal, tmp_path, monkeypatch, cause, code
):
    def unreachable(*_):
        raise ValueError(cause)

    workdir = cut_back(trained("cloze"), tmp_path / "run", 100)
    monkeypatch.setattr(ocp.Checkpointer, "restore", unreachable)
    assert cause in refusal(*train_arguments("cloze", corpus, workdir), code=code)
    assert checkpoint_steps(workdir) == [40, 80, 100]


def test_the_profiler_traces_a_few_steps_on_request(corpus, cli, tmp_path):
    cli(*train_arguments("cloze", corpus, tmp_path, train__steps=9, train__profile_at=2))
    assert list(tmp_path.glob("tensorboard/plugins/profile/*/*.xplane.pb"))


@pytest.mark.long
def test_float16_follows_float32s_curve_and_resumes_with_its_scale(trained, corpus, cli, tmp_path):
    cli(*train_arguments("cloze", corpus, tmp_path / "half", train__precision="float16"))
    half, single = ([x["loss"] for x in logged(w)] for w in (tmp_path / "half", trained("cloze")))
    assert half[:20] == pytest.approx(single[:20], rel=0.01)
    means = [np.reshape(losses, (6, 20)).mean(1) for losses in (half, single)]
    np.testing.assert_allclose(*means, rtol=0.05)
    cut_back(tmp_path / "half", tmp_path / "resumed", 100)
    cli(*train_arguments("cloze", corpus, tmp_path / "resumed", train__precision="float16"))
    assert_same_run(tmp_path / "resumed", tmp_path / "half")


@pytest.mark.long
def test_init_from_brings_the_architecture_the_tokenizer_and_the_weights(
    trained, corpus, cli, tmp_path
):
    keys = [f"init_from={trained('bert')}", f"data.train={corpus}", "data.max_length=32"]
    keys += ["train.epochs=0.1", "objective.next_sentence=true", "train.log_every=1"]
    arguments = ["--config=adapt", "--workdir", tmp_path, *(f"--config.{key}" for key in keys)]
    cli(*arguments)
    assert "Newly initialised weights: head/next_sentence, pooler.\n" in cli.stderr
    assert logged(tmp_path)[-1]["valid_words"] < logged(trained("bert"))[0]["loss"] - 2
    assert json.loads((tmp_path / "config.json").read_text())["model"]["width"] == 32
    cli(*arguments, "--config.train.epochs=0.3")
    assert "Resuming" in cli.stderr


@pytest.mark.ci
@pytest.mark.parametrize("preset", ["cloze", "cnn", "bert", "xlnet"])
def test_eight_devices_match_one_and_one_or_four_resume_from_eight(corpus, cli, tmp_path, preset):
    def arguments(name, **changes):
        changes |= {"train__steps": 8, "train__checkpoint_every": 4, "optimizer__name": "muon"}
        return train_arguments(preset, corpus, tmp_path / name, **changes)

    mesh = {"mesh__data": 2, "mesh__fsdp": 2, "mesh__tensor": 2, "train__accumulate": 2}
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "8"}
    subprocess.run([*COMMAND, *arguments("eight", **mesh)], env=environment, cwd=ROOT, check=True)
    cli(*arguments("one"))
    cut_back(tmp_path / "eight", tmp_path / "both", 4)
    cli(*arguments("both"))
    names = ["eight", "both"]
    if preset == "xlnet":
        cut_back(tmp_path / "eight", tmp_path / "four", 4)
        environment["JAX_NUM_CPU_DEVICES"] = "4"
        command = [*COMMAND, *arguments("four", mesh__fsdp=4)]
        subprocess.run(command, env=environment, cwd=ROOT, check=True)
        names.append("four")
    for name in names:
        for found, expected in zip(logged(tmp_path / name), logged(tmp_path / "one"), strict=True):
            assert found == pytest.approx(expected, abs=1e-4)
