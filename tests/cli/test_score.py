import json

import pytest

import clozejax

GOOD, BAD = "The cat purrs at night.", "The cat barks at night."


@pytest.fixture
def model(trained):
    return trained("cloze")


def test_paragraphs_are_scored_as_evaluate_reads_them(cli, model, tmp_path):
    prose = "The cat purrs\r\nat night.\r\n\r\n\r\n  The dog\r\nbarks."
    (path := tmp_path / "prose.txt").write_text(prose, newline="")
    scores = cli("score", model, path, "--paragraphs", "--split-punctuation")
    assert [score["text"] for score in scores] == [GOOD, "The dog barks."]
    assert [word["word"] for word in scores[1]["words"]] == ["The", "dog", "barks", "."]
    assert scores[1]["mean"] == scores[1]["pll"] / 4
    loaded = clozejax.load(model)
    assert [x.pll for x in loaded.score(prose, paragraphs=True)] == [x["pll"] for x in scores]
    (result,) = cli("evaluate", model, path, "--paragraphs")
    assert (
        result
        == loaded.evaluate([prose], paragraphs=True)
        == loaded.evaluate(path, paragraphs=True)
    )
    assert result["loss"] == pytest.approx(-sum(score["pll"] for score in scores) / 10)
    assert cli("score", model, path)[2]["mean"] is None


def test_a_context_comes_from_its_column(cli, refusal, model, tmp_path):
    (path := tmp_path / "in.csv").write_text("before,text\nThe cat,purrs at night.\n")
    (score,) = cli("score", model, path, "--context-column", "before")
    assert (score["before"], score["text"]) == ("The cat", "purrs at night.")
    assert score["token_logprobs"] == clozejax.load(model).score(GOOD)[0].token_logprobs[2:]
    assert cli("evaluate", model, path, "--context-column", "before")[0]["tokens"] == 4
    assert "no field 'other'" in refusal("score", model, path, "--context-column", "other")
    assert "plain text" in refusal(
        "score", model, path, "--context-column", "before", "--input-format", "lines"
    )


def test_pairs_take_other_columns_and_their_scores_replace_only_scores(
    cli, refusal, model, tmp_path
):
    (path := tmp_path / "pairs.csv").write_text(f"id,a,b\n1,{GOOD},{BAD}\n2,{BAD},{GOOD}\n")
    command = ["evaluate", model, path, "--good-column", "a", "--bad-column", "b", "--pair-scores"]
    for _ in range(2):
        assert cli(*command, tmp_path / "out.jsonl")[0]["accuracy"] == 0.5
    lines = list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines()))
    loaded = clozejax.load(model)
    good, bad = (score.pll for score in loaded.score([GOOD, BAD]))
    scores = {"pll_good": good, "pll_bad": bad, "correct": True}
    assert lines[0] == {"id": "1", "a": GOOD, "b": BAD} | scores
    assert not lines[1]["correct"]
    assert loaded.evaluate({"sentence_good": [GOOD], "sentence_bad": [BAD]})["accuracy"] == 1

    (tmp_path / "mine.jsonl").write_text('{"mine": 1}\n')
    assert "also an input" in refusal(*command, path)
    assert "nothing in it shows" in refusal(*command, tmp_path / "mine.jsonl")
    with pytest.raises(clozejax.InputError, match="a sentence is empty"):
        loaded.evaluate([{"sentence_good": "", "sentence_bad": BAD}])


def test_a_page_never_replaces_its_input(refusal, model, tmp_path):
    (path := tmp_path / "a.html").write_text(GOOD)
    for command in ("score", "proof"):
        assert "also an input" in refusal(command, model, path, "--html", path)
    assert path.read_text() == GOOD
