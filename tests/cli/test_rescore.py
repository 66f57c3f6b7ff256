import jiwer
import pytest

import clozejax
from clozejax.errors import in_a_shell
from clozejax.model.nbest import read_nbest
from clozejax.model.rescoring import as_sentence
from tests.samples import SOUNDS
from tests.tasks import sets


@pytest.fixture
def lists():
    def nbest(animal, place):
        other = "barks" if animal == "cat" else "purrs"
        wrong, right = (f"the {animal} {s} {place}".upper() for s in (other, SOUNDS[animal]))
        hypotheses = [{"text": wrong, "score": -1}, {"text": right, "score": -1.5}]
        return {"id": animal, "hypotheses": hypotheses, "reference": right, "speaker": 3}

    return [nbest(*case) for case in sets.CASES]


def test_tuned_weights_mend_the_first_pass(lists, trained, cli, tmp_path):
    lists[-1]["hypotheses"].pop()
    dev, test = (
        sets.write(tmp_path / "d.jsonl", lists[::2]),
        sets.write(tmp_path / "t", lists[1::2]),
    )
    (summary,) = cli("rescore", trained("cloze"), test, "--tune", dev, "--summary")
    lines = cli("rescore", trained("cloze"), test, "--tune", dev)
    references = [nbest["reference"] for nbest in lists[1::2]]
    first = [nbest["hypotheses"][0]["text"] for nbest in lists[1::2]]
    assert summary["first_pass_wer"] == pytest.approx(jiwer.wer(references, first))
    assert summary["rescored_wer"] == pytest.approx(
        jiwer.wer(references, [x["text"] for x in lines])
    )
    assert 0 < summary["oracle_wer"] <= summary["rescored_wer"] < summary["first_pass_wer"] / 2


def test_a_total_adds_the_weighted_score_and_the_length(lists, trained, cli, tmp_path):
    path = sets.write(tmp_path / "t.jsonl", lists[:1])
    (line,) = cli("rescore", trained("cloze"), path, "--weight", 2, "--length-bonus", 0.5)
    (score,) = clozejax.load(trained("cloze")).score("The cat purrs in the barn.")
    assert (line["index"], line["speaker"]) == (1, 3)
    assert line["score"] == pytest.approx(-1.5 + 2 * score.pll + 3, abs=1e-4)


def test_tuning_needs_references(lists, trained, refusal, tmp_path):
    path = sets.write(tmp_path / "t.jsonl", [{"hypotheses": lists[0]["hypotheses"]}])
    assert "has no references" in refusal("rescore", trained("cloze"), path, "--tune", path)


def test_shouting_becomes_a_sentence():
    assert list(map(as_sentence, ["SO I SAID I'D GO", ""])) == ["So I said I'd go.", ""]


def test_costs_are_refused_until_they_are_named(lists, trained, cli, refusal, tmp_path):
    expected = cli("rescore", trained("cloze"), sets.write(tmp_path / "t.jsonl", lists))
    assert clozejax.load(trained("cloze")).rescore(lists).best == expected
    for hypothesis in (one for nbest in lists for one in nbest["hypotheses"]):
        hypothesis["score"] *= -1
    path = sets.write(tmp_path / "costs.jsonl", lists)
    assert "Add --costs" in refusal("rescore", trained("cloze"), path)
    assert cli("rescore", trained("cloze"), path, "--costs") == expected
    as_given = cli("rescore", trained("cloze"), path, "--no-costs", "--weight", 0)
    assert {line["first_pass"] for line in as_given} == {1.5}


def test_an_empty_hypothesis_wins_only_if_the_first_pass_prefers_it(trained):
    lists = [
        {"hypotheses": [{"text": "The cat barks.", "score": -1}, {"text": " ", "score": score}]}
        for score in (-1.1, -0.9)
    ]
    best = clozejax.load(trained("cloze")).rescore(lists, weight=5).best
    assert [line["index"] for line in best] == [0, 1]


@pytest.mark.parametrize("scores", [(-812.5, -809, -790), (-0.5, 0, 2), (3, 4, 4)])
def test_scores_that_rise_down_the_list_are_refused_whatever_their_sign(scores, tmp_path):
    def nbest(values):
        return {"hypotheses": [{"text": "a", "score": value} for value in values]}

    sets.write(tmp_path / "falling.jsonl", [nbest(scores[::-1])] * 9)
    sets.write(tmp_path / "rising.jsonl", [nbest(scores)])
    with pytest.raises(
        clozejax.InputError, match=r"rising.jsonl: .* Add costs=True .* costs=False"
    ):
        read_nbest(str(tmp_path))
    for rank, score in enumerate(scores, 1):
        (folder := tmp_path / "espnet" / f"{rank}best_recog").mkdir(parents=True)
        (folder / "text").write_text("u1 A\n")
        (folder / "score").write_text(f"u1 {score}\n")
    with in_a_shell(), pytest.raises(clozejax.InputError, match=r"Add --costs .* --no-costs"):
        read_nbest(str(folder.parent))
    assert read_nbest(str(folder.parent), costs=False)[0].scores == list(scores)
    assert read_nbest(str(folder.parent), costs=True)[0].scores == [-score for score in scores]
