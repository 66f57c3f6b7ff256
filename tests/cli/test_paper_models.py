"""The character CNN and the other objectives, through the commands."""

import json
import re

import jax
import numpy as np
import pytest

import clozejax
from clozejax.runs.setup import set_up
from clozejax.spec.resolve import resolve
from clozejax.text.spelling import spell_words
from tests.samples import logged, train_arguments
from tests.tasks import sets


def test_an_unknown_word_keeps_its_bytes_as_input_and_is_unknown_as_a_target(trained):
    model = clozejax.load(trained("cnn"))
    yak, gnu = model.score(["The Yak purrs at night.", "The gnü purrs at night."])
    assert (yak.tokens[1], gnu.tokens[1], yak.unknown) == ("Yak", "gnü", 1)
    # The second takes one byte more to spell.
    assert yak.token_logprobs[1] - gnu.token_logprobs[1] == pytest.approx(np.log(256))
    assert yak.token_logprobs[2] != gnu.token_logprobs[2]
    batch = model.tokenize(["The gnu\u0308 <s>"])
    assert batch["tokens"][0, 2:6].tolist() == [1] * 4
    expected = spell_words([word.encode() for word in ("gnü", "<", "s", ">")])
    np.testing.assert_array_equal(batch["bytes"][0, 2:6], expected)
    assert jax.jit(model.module.apply)({"params": model.params}, batch).tokens.shape == (1, 7, 32)


def test_training_rows_spell_every_word_of_the_corpus(tmp_path):
    words = [f"wörd{number}" for number in range(300)]
    (tmp_path / "text.txt").write_text(
        "\n\n".join(" ".join(words[at::30]) for at in range(30)), "utf-8"
    )
    keys = dict.fromkeys(("data.train", "data.valid"), tmp_path / "text.txt")
    config = resolve("cloze_paper:cnn_tiny", keys | {"tokenizer.vocab_size": 100})
    batches = set_up(config, tmp_path / "run").batches
    batch = batches.at(0, range(len(batches)))
    spelt = [bytes(codes[codes > 0] - 1).decode() for codes in batch["bytes"][batch["real"]]]
    assert sorted(spelt) == sorted(words)
    assert (batch["tokens"] == 1).sum() == 205


@pytest.mark.long
def test_a_character_model_works_with_every_command(trained, corpus, cli, refusal, tmp_path):
    workdir, text = trained("cnn"), tmp_path / "text.txt"
    text.write_text("The dog barks at night.\n\nThe yak barks all day. " + "The cat purrs. " * 12)
    assert logged(workdir)[-1]["valid_loss"] < 0.5
    assert cli("fill", workdir, "The owl [MASK] at [MASK].")[0]["fillers"][0]["token"] == "hoots"
    assert "not in this model's" in refusal("fill", workdir, "The [MASK].", "--candidates", "yak")
    scores = cli("score", workdir, text, "--words")
    assert [line["unknown"] for line in scores] == [0, 0, 1]
    (measured,) = cli("evaluate", workdir, text)
    assert measured["loss"] * measured["tokens"] == pytest.approx(-sum(x["pll"] for x in scores))
    cli("embed", workdir, text, "--out", tmp_path / "vectors.npy")
    assert np.load(tmp_path / "vectors.npy").any(1).tolist() == [True, False, True]
    cli("export", workdir, tmp_path / "moved")
    assert cli("score", tmp_path / "moved", text, "--words") == scores
    hypotheses = [{"text": f"The cow {sound} all day.", "score": 0} for sound in ("purrs", "moos")]
    lists = sets.write(tmp_path / "lists.jsonl", [{"id": "a", "hypotheses": hypotheses}])
    assert cli("rescore", workdir, lists)[0]["index"] == 1


def test_a_page_marks_the_words_that_the_model_does_not_know(trained, cli, tmp_path):
    (tmp_path / "text.txt").write_text("The dog brks at night.")
    cli("score", trained("cnn"), tmp_path / "text.txt", "--html", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert re.findall(r'preferred="(\w+)"><span[^>]*"unknown">(\w+)<', page) == [("barks", "brks")]


@pytest.mark.long
def test_bilm_has_no_combination_scores_from_the_left_and_can_be_fine_tuned(corpus, cli, tmp_path):
    keys = {"objective__name": "bilm", "data__examples": "block", "data__max_tokens": 3000}
    cli(*train_arguments("cloze", corpus, tmp_path / "run", **keys))
    assert "3,000 tokens to train on" in cli.stderr
    model = clozejax.load(tmp_path / "run")
    assert "combination" not in model.params
    first, second = model.score(["The cat purrs at night.", "The cat purrs all day."])
    assert first.conditioning == "left"
    assert first.token_logprobs[:3] == second.token_logprobs[:3]

    start = {"init_from": tmp_path / "run", "data.train": corpus, "objective.name": "triplet"}
    further = set_up(resolve("adapt", start), tmp_path / "further")
    assert "combination" in jax.eval_shape(further.problem.init, jax.random.key(0))

    data = sets.write(tmp_path / "data.jsonl", sets.records("classify"))
    cli(*sets.arguments("classify", tmp_path / "run", data, tmp_path / "tuned"))
    assert json.loads((tmp_path / "tuned/run.json").read_text())["best"]["accuracy"] == 1
