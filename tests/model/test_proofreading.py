import dataclasses

import pytest

import clozejax
from clozejax.main import main
from clozejax.model.proofreading import judge
from clozejax.model.word_odds import WordOdds
from tests.report.test_pages import Page

PROSE = "# The cat\r\n\r\nThe owl hoots all day. The **cat**\r\nbarks at night. <b>&</b>\r\n"


def suggestions(*words, uncased=True, **options):
    """Each is a word, its log-probability, its rivals, and any other fields."""
    odds = [
        dataclasses.replace(WordOdds(0, 1, word, False, True, False, own, others), **dict(changes))
        for word, own, others, *changes in words
    ]
    return [x and (x.suggestion, x.log_odds) for _, x in judge("x", odds, 5, uncased, **options)]


RARE, OPENS = ("is_rare", True), ("opens_sentence", True)


@pytest.mark.parametrize(
    ("word", "found"),
    [
        (("gives", -7, {"give": -1, "has": -0.5}), ("give", 6)),
        (("gives", -7, {"has": -0.5}), None),
        (("gives", -12, {"has": -0.5}), ("has", 6.5)),
        (("knoledge", -22, {"areas": -1, "knowledge": -9}, RARE), ("knowledge", 13)),
        (("Becouse", -20, {"because": -2}, RARE, OPENS), ("Because", 18)),
        (("Marianna", -20, {"she": -1, "marianne": -10}, RARE, OPENS), None),
        (("Smyth", -20, {"smith": -1}, RARE), None),
        (("I", -12, {"me": -1}), ("me", 6)),
        (("me", -12, {"i": -1}), ("I", 6)),
        (("2nd", -20, {"second": -1}), None),
        (("gives", -20, {"give": -1}, ("is_prose", False)), None),
    ],
)
def test_a_look_alike_needs_lower_odds_and_names_are_spared(word, found):
    assert suggestions(word) == [found]


def test_a_word_is_not_a_mistake_for_being_rare_when_it_has_its_whole_probability():
    rare, misspelt = ("tortillas", -15, {"beans": -2}), ("beacause", -35, {"because": -1})
    assert suggestions((*rare, RARE)) == suggestions(rare, within_word=True) == [("beans", 8)]
    assert suggestions((*rare, RARE), within_word=True) == [None]
    assert suggestions((*misspelt, RARE), within_word=True) == [("because", 29)]


def test_of_two_neighbours_the_likelier_mistake_is_reported_unless_both_are_misspelt():
    words = [("these", -7, {"theses": -1}), ("cat", -9, {"cats": -1})]
    assert suggestions(*words) == [None, ("cats", 8)]
    assert None not in suggestions((*words[0], RARE), words[1])


def test_a_finding_has_the_files_own_place_in_every_form(trained, cli, capsys, tmp_path):
    (path := tmp_path / "prose.md").write_text(PROSE, "utf-8-sig", newline="")
    command = ["proof", str(trained("cloze")), str(path), "--threshold", "0"]
    findings, model = cli(*command), clozejax.load(trained("cloze"))
    in_python = model.proof(PROSE, threshold=0)
    assert findings == [finding.to_dict() for finding in in_python]
    assert [line | {"file": None} for line in findings] == list(map(vars, in_python))
    (found,) = findings
    assert PROSE[found["start"] : found["end"]] == found["word"]
    assert PROSE.split("\r\n")[found["line"] - 1][found["column"] - 1 :].startswith(found["word"])
    assert (found["word"], found["suggestion"]) in [("barks", "purrs"), ("cat", "dog")]
    assert model.proof(path, threshold=found["log_odds"] + 0.01) == model.proof("") == []

    assert main([*command, "--format", "text"]) == 0
    assert (
        "prose.md:{line}:{column}: {word} → {suggestion}".format(**found) in capsys.readouterr().out
    )
    assert main([*command, "--html"]) == 0
    page = Page(capsys.readouterr().out)
    page.assert_stands_alone()
    assert "\r\n\r\n".join(page.paragraphs) == PROSE.rstrip()
    assert [own["data-preferred"] for name, own in page.tags if name == "ruby"] == [
        found["suggestion"]
    ]


def test_a_files_extension_says_whether_marks_hide_anything(trained, cli, tmp_path):
    text = "~~~\nThe cat purrz at night.\n~~~\n\n    The dog barkz at night.\n\n"
    text += "The owl hootz at night.\n"
    model = clozejax.load(trained("cloze"))
    assert [finding.word for finding in model.proof(text)] == ["barkz", "hootz"]
    everything = ["purrz", "barkz", "hootz"]
    for name, expected in (("a.MD", ["hootz"]), ("a.rst", everything), ("README", everything)):
        (tmp_path / name).write_text(text)
        assert [x["word"] for x in cli("proof", trained("cloze"), tmp_path / name)] == expected
        assert [finding.word for finding in model.proof(tmp_path / name)] == expected


def test_a_misspelt_word_is_one_finding_with_the_word_that_it_looks_like(trained):
    findings = clozejax.load(trained("bert")).proof("The dog barkz at night.", passes=3)
    assert [(finding.word, finding.suggestion) for finding in findings] == [("barkz", "barks")]


def test_records_and_odd_thresholds_are_refused(trained, refusal, tmp_path):
    (tmp_path / "a.jsonl").write_text('{"text": "a"}\n')
    (tmp_path / "a.txt").write_text("a\n")
    assert "not prose" in refusal("proof", trained("cloze"), tmp_path / "a.jsonl")
    assert "0 or more" in refusal("proof", trained("cloze"), tmp_path / "a.txt", "--threshold=nan")
