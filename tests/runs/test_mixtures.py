"""Runs on several sources."""

import json
import os
import subprocess

import numpy as np
import pytest

import clozejax
from clozejax.runs.setup import set_up
from clozejax.spec.resolve import resolve
from tests import samples
from tests.runs.test_runs import assert_same_run, cut_back
from tests.samples import logged, train_arguments


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """Long paragraphs in letters, and short ones in digits, which pack differently."""
    folder = tmp_path_factory.mktemp("sources")
    (folder / "stories.txt").write_text(samples.prose(400))
    (folder / "numbers").mkdir()
    numbers = np.random.default_rng(0).integers(0, 99, (600, 2))
    (folder / "numbers/a.txt").write_text("\n\n".join(f"{a} {b}" for a, b in numbers))
    return folder / "stories.txt", folder / "numbers"


def keys_for(sources, weights="0.7,0.3", **changes):
    return {"data__train": ",".join(map(str, sources)), "data__weights": weights} | changes


def overrides(arguments):
    return dict(word.removeprefix("--config.").split("=") for word in arguments[4:])


@pytest.mark.long
@pytest.mark.parametrize("preset", ["cloze", "xlnet"])
@pytest.mark.parametrize("weights", [(0.7, 0.3), (0.1, 0.9)])
def test_each_source_has_its_share_of_the_tokens(sources, preset, weights, tmp_path):
    keys = keys_for(sources, ",".join(map(str, weights)))
    arguments = train_arguments(preset, None, tmp_path, **keys)
    batches = set_up(
        resolve(arguments[1], overrides(arguments)), tmp_path, on_devices=False
    ).batches
    tokens, rows = [0, 0], range(batches.order.batch_size)
    for step in range(0, 2000, 4) if preset == "xlnet" else range(200):
        counts = batches.at(step, rows)["real"].sum(1)
        for row in rows:
            tokens[batches.source_of(step, row)[0]] += counts[row]
    assert tokens[0] / sum(tokens) == pytest.approx(weights[0], abs=0.01)


@pytest.mark.long
def test_a_mixture_validates_each_source_resumes_exactly_and_is_tokenised_once(
    sources, cli, tmp_path
):
    keys = keys_for(sources, data__cache=tmp_path / "cache", train__steps=50)
    cli(*train_arguments("cloze", None, tmp_path / "run", **keys))
    assert cli.stderr.count("Tokenising") == 2
    last = logged(tmp_path / "run")[-1]
    stories, numbers = last["valid_loss/stories.txt"], last["valid_loss/numbers"]
    assert last["valid_loss"] == pytest.approx(0.7 * stories + 0.3 * numbers) != stories

    cut_back(tmp_path / "run", tmp_path / "killed", 20)
    cli(*train_arguments("cloze", None, tmp_path / "killed", **keys))
    assert_same_run(tmp_path / "killed", tmp_path / "run")

    other = train_arguments("cloze", None, tmp_path / "other", **keys | {"data__weights": "1,3"})
    (prepared,) = cli("prepare", *other)
    assert "Tokenising" not in cli.stderr and "tokenizer" not in cli.stderr
    (previewed,) = cli("preview", *other, "--json")
    assert [source["share"] for source in prepared["sources"]] == pytest.approx([0.25, 0.75])
    for exact, estimate in zip(prepared["sources"], previewed["sources"], strict=True):
        assert estimate.pop("name") == exact.pop("name")
        assert estimate["epochs"] == pytest.approx(exact["epochs"], rel=0.1)
        assert estimate["share"] == pytest.approx(exact["share"])
        # `prepare` counts them after a tenth is held out.
        assert 0.9 * estimate["tokens"] == pytest.approx(exact["tokens"], rel=0.02)


def test_a_mixture_that_cannot_be_what_was_meant_is_refused(sources, refusal, tmp_path):
    stories, numbers = sources
    (tmp_path / "copy.txt").write_text(stories.read_text())
    for entries, weights, cause in [
        ([stories, numbers], "0.7", "has 1 number(s), but data.train has 2"),
        ([stories, numbers], "0.7,-0.3", "must be numbers"),
        ([stories, numbers], "nan,1", "must be numbers"),
        ([stories, stories], "", "twice"),
        ([numbers, numbers / "a.txt"], "1,1", "a.txt twice"),
        ([stories, tmp_path / "copy.txt"], "1,1", "has the same text as"),
    ]:
        arguments = train_arguments("cloze", None, tmp_path / "run", **keys_for(entries, weights))
        assert cause in refusal(*arguments)


def test_a_length_in_tokens_is_met_to_within_a_step(sources, tmp_path):
    keys = overrides(train_arguments("cloze", None, tmp_path, **keys_for(sources)))
    del keys["train.steps"]
    keys |= {"train.tokens": "6e3", "data.weights": [0.5, 0.5]}
    history = clozejax.train("cloze:tiny", overrides=keys).history
    assert history[-1]["tokens"] == pytest.approx(6000, abs=1.5 * history[0]["tokens"])


@pytest.mark.ci
def test_the_batches_and_the_evaluations_are_the_same_on_four_devices(sources, cli, tmp_path):
    (tmp_path / "text.txt").write_text(samples.prose(3, seed=1))
    keys = keys_for(sources, train__steps=6, train__evaluate=tmp_path / "text.txt")
    keys["train__average"] = 0.5
    cli(*train_arguments("cloze", None, tmp_path / "one", **keys))
    command = train_arguments("cloze", None, tmp_path / "four", mesh__fsdp=2, **keys)
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "4"}
    subprocess.run([*samples.COMMAND, *command], env=environment, check=True)
    for one, four in zip(logged(tmp_path / "one"), logged(tmp_path / "four"), strict=True):
        assert four == pytest.approx(one, abs=1e-4, rel=1e-5) and four["tokens"] == one["tokens"]
    assert "eval/text.txt" in four
    orders = (json.loads((tmp_path / x / "run.json").read_text()) for x in ("one", "four"))
    assert len({json.dumps(record["data_order"]) for record in orders}) == 1
