"""Plug-ins, with the code that docs/guides/extending.md shows."""

import json
import os
import subprocess
import sys

import pytest

import clozejax
from clozejax import extend, plugins
from clozejax.families import FAMILIES
from clozejax.objectives import OBJECTIVES
from tests import samples
from tests.docs.examples import blocks
from tests.tasks import sets

GUIDE = blocks(samples.ROOT / "docs/guides/extending.md")
MODULE = "\n".join(code for kind, code in GUIDE if kind == "python" and "register_" in code)
(PYPROJECT,) = (code for kind, code in GUIDE if kind == "toml")
# Nine in ten of a cat's labels are at most 2, and of a dog's at most 5.
HOURS = [
    {"text": f"The {animal}", "label": usual + extra}
    for animal, usual in (("cat", 1), ("dog", 4))
    for extra in (0, 0, 0, 0, 0, 1, 1, 1, 1, 1)
]
OBJECTIVE = {"objective__name": "strided", "strided__stride": 3, "train__steps": 40}


@pytest.fixture
def entry_point(tmp_path, monkeypatch, own_registry):
    """Makes a module look installed, without pip."""

    def add(source, name="my_ideas"):
        (info := tmp_path / "site" / f"{name}-0.1.dist-info").mkdir(parents=True)
        (info / "METADATA").write_text(f"Name: {name}\nVersion: 0.1\n")
        (info / "entry_points.txt").write_text(f"[clozejax.plugins]\n{name} = {name}\n")
        (tmp_path / "site" / f"{name}.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path / "site")

    yield add
    sys.modules.pop("my_ideas", None)


@pytest.mark.ci
def test_an_installed_package_trains_and_is_used_from_the_command_line(corpus, tmp_path):
    assert not any(f"clozejax.{x.stem}" in MODULE for x in (samples.ROOT / "clozejax").iterdir())
    (package := tmp_path / "package").mkdir()
    (package / "my_ideas.py").write_text(MODULE)
    (package / "pyproject.toml").write_text(PYPROJECT)
    pip = [sys.executable, "-m", "pip", "--quiet", "install", "--no-deps"]
    subprocess.run([*pip, "--target", tmp_path / "site", package], check=True)

    def run(*arguments, installed=True, code=0):
        path = [samples.ROOT, *([tmp_path / "site"] if installed else [])]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, path))}
        command = [*samples.COMMAND, *map(str, arguments)]
        done = subprocess.run(
            command, env=environment, cwd=tmp_path, capture_output=True, text=True
        )
        assert done.returncode == code, done.stderr
        return done.stderr if code else list(map(json.loads, done.stdout.splitlines()))

    pretrain = samples.train_arguments("bert", corpus, "strided", **OBJECTIVE)
    run(*pretrain)
    run("export", "strided", "strided-model")
    (tmp_path / "texts.txt").write_text("The cat purrs all day.\nZq xj kv wq zz.\n")
    seen, unseen = run("score", "strided-model", "texts.txt")
    assert seen["pll"] > unseen["pll"]

    data = sets.write(tmp_path / "hours.jsonl", HOURS)
    keys = {"quantile__level": 0.8, "optimizer__head_rate": 0.05}
    run(*sets.arguments("quantile", "strided-model", data, "bound", **keys))
    bounds = [line["bound"] for line in run("predict", "bound", data)]
    assert (bounds[0], bounds[-1]) == pytest.approx((2, 5), abs=0.2)

    missing = "comes from a plug-in that is not installed"
    message = run("predict", "bound", data, installed=False, code=2)
    assert "the task 'quantile'" in message and missing in message
    message = run("--config", "strided/config.json", installed=False, code=2)
    assert "the objective 'strided'" in message and missing in message


@pytest.mark.long
def test_a_plug_ins_keys_are_checked_stored_and_kept_on_a_restart(
    entry_point, corpus, cli, refusal, tmp_path
):
    entry_point(MODULE)

    def command(**changes):
        keys = OBJECTIVE | {"train__steps": 2} | changes
        keys = {name: value for name, value in keys.items() if value is not None}
        return samples.train_arguments("bert", corpus, tmp_path / "run", **keys)

    assert "strided.stride must be at least 2" in refusal(*command(strided__stride=1))
    assert "Did you mean strided.stride?" in refusal(*command(strided__stried=3))
    assert "quantile.level is for quantile" in refusal(*command(quantile__level=0.5))
    cli(*command())
    assert "strided.stride=3, not 5" in refusal(*command(strided__stride=5))
    cli(*command(strided__stride=None, train__steps=3))
    assert json.loads((tmp_path / "run/config.json").read_text())["strided"] == {"stride": 3}

    further = clozejax.train(
        "adapt", tmp_path / "run", corpus, None, tmp_path / "more", {"train.steps": 1}
    )
    assert "objective=strided" in repr(further)
    assert json.loads((tmp_path / "more/config.json").read_text())["strided"] == {"stride": 3}
    assert cli("plan", "--config", tmp_path / "run/config.json", "--json")[0]["parameters"]
    cli("report", tmp_path / "run", tmp_path / "more", "--out", tmp_path / "both.html")


@pytest.mark.long
def test_a_family_and_a_task_train_together_and_load_again(entry_point, corpus, cli, tmp_path):
    entry_point(MODULE)
    keys = {"model__encoder": "scaled", "model__positions": "sinusoidal", "scaled__gain": 3}
    cli(*samples.train_arguments("bert", corpus, tmp_path / "run", train__steps=40, **keys))
    model = clozejax.load(tmp_path / "run")
    seen, unseen = model.score(["The cat purrs all day.", "Zq xj kv wq zz."])
    assert seen.pll > unseen.pll

    keys = {"train.steps": 120, "train.eval_every": 0, "train.batch_size": 20}
    keys |= {"optimizer.learning_rate": 0.005, "optimizer.head_rate": 0.05, "quantile.level": 0.2}
    clozejax.train("finetune:quantile", model, HOURS, HOURS, overrides=keys).save(tmp_path / "low")
    low = clozejax.load(tmp_path / "low")
    bounds = [line["bound"] for line in low.predict(["The cat", "The dog"])]
    assert bounds == pytest.approx([1, 4], abs=0.2)
    assert low.module.architecture.gain == 3
    with pytest.raises(clozejax.InputError, match="transformers"):
        low.save(tmp_path / "hf", format="huggingface")


def test_a_broken_plug_in_is_named_only_where_it_may_be_the_cause(entry_point, cli, refusal):
    entry_point("import a_missing_library")
    cli("plan", "--config", "bert:tiny", "--json")
    message = refusal("plan", "--config", "bert:tiny", "--config.objective.name=strided")
    assert "The plug-in my_ideas" in message and "a_missing_library" in message


@pytest.mark.usefixtures("own_registry")
def test_a_name_that_is_taken_or_unusable_is_refused():
    class Mine(extend.Masked):
        pass

    for name, cause in (
        ("masked", "taken"),
        ("tag", "taken"),
        ("data", "cannot"),
        ("a.b", "cannot"),
    ):
        with pytest.raises(clozejax.InputError, match=cause):
            clozejax.register_objective(name, Mine)
    with pytest.raises(clozejax.InputError, match="takes a subclass of Task"):
        clozejax.register_task("mine", Mine)
    with pytest.raises(clozejax.InputError, match=r"mine\.sizes needs"):
        clozejax.register_objective("mine", Mine, keys={"sizes": extend.Key([1], "a list")})
    with pytest.raises(clozejax.InputError, match="outside its range"):
        clozejax.register_objective("mine", Mine, keys={"shift": extend.Key(-1.0, "below 0")})
    with pytest.raises(clozejax.InputError, match="must be a Key"):
        clozejax.register_objective("mine", Mine, keys={"shift": 1.0})
    with pytest.raises(clozejax.InputError, match="taken"):
        clozejax.register_family("bert", FAMILIES["bert"])
    assert "mine" not in OBJECTIVES | FAMILIES and not plugins.PLUGIN_KEYS
    # A notebook's cell may run twice.
    clozejax.register_objective("mine", Mine)
    clozejax.register_objective("mine", Mine)
    assert OBJECTIVES["mine"] is Mine
