import dataclasses
import itertools
import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

import clozejax
from clozejax.main import main
from clozejax.model.proofreading import Usage, judge
from clozejax.model.word_odds import WordOdds, word_odds
from clozejax.text.misspellings import one_edit_away
from clozejax.text.prose import Syntax, sentences_in
from tests.report.test_pages import Page

PROSE = "# The cat\r\n\r\nThe owl hoots all day. The **cat**\r\nbarks at night. <b>&</b>\r\n"


def suggestions(*words, text="", known=()):
    """Each is a word, its log-probability, its rivals, and any other fields."""
    odds = [
        dataclasses.replace(WordOdds(0, 1, word, False, True, False, own, others), **dict(changes))
        for word, own, others, *changes in words
    ]
    judged = judge("x", odds, 5, True, Usage.of(text, known))
    return [x and (x.suggestion, x.log_odds) for _, x in judged]


RARE, OPENS = ("is_rare", True), ("opens_sentence", True)


@pytest.mark.parametrize(
    ("word", "found"),
    [
        (("gives", -7, {"give": -1, "has": -0.5}), ("give", 6)),
        (("gives", -7, {"has": -0.5}), None),
        (("gives", -12, {"has": -0.5}), None),
        (("gives", -17, {"has": -0.5}), ("has", 6.5)),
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


def test_a_rare_word_is_a_mistake_only_if_it_looks_like_another():
    assert suggestions(("kubectl", -35, {"java": -2, "subject": -9}, RARE)) == [None]
    assert suggestions(("beacause", -35, {"because": -1}, RARE)) == [("because", 34)]


def test_a_spelling_of_several_tokens_is_suggested_if_it_is_likely_enough_to_be_a_word():
    word = "photosynthsis", -25, {"diameter": -2}, RARE
    assert suggestions((*word, ("spellings", {"photosynthesis": -13}))) == [("photosynthesis", 12)]
    assert suggestions((*word, ("spellings", {"photosyntsis": -21}))) == [None]


@pytest.mark.parametrize(
    ("text", "known", "is_found"),
    [
        ("sharded shared", [], True),
        ("Sharded, `sharded` shared", [], False),
        ("sharded sharded shared shared shared", [], True),
        ("sharded", ["re-SHARDED"], False),
    ],
)
def test_a_rare_word_is_spared_if_it_is_known_or_the_texts_usual_spelling(text, known, is_found):
    (found,) = suggestions(("sharded", -15, {"shared": -2}, RARE), text=text, known=known)
    assert bool(found) == is_found


def test_a_common_word_is_not_spared_for_being_repeated():
    assert suggestions(("then", -9, {"than": -1}), text="then then") != [None]
    assert suggestions(("then", -9, {"than": -1}), known=["then"]) == [None]


@given(st.text("abc", min_size=1, max_size=4))
def test_the_words_one_edit_away_are_those_of_brute_force(word):
    def is_one_edit(other):
        start = max(n for n in range(len(word) + 1) if other.startswith(word[:n]))
        a, b = word[start:], other[start:]
        return a[1:] == b[1:] or a[1:] == b or a == b[1:] or a[:2][::-1] + a[2:] == b

    others = ("".join(x) for n in range(1, 6) for x in itertools.product("abc", repeat=n))
    assert one_edit_away(word, set("abc")) == {x for x in others if x != word and is_one_edit(x)}


@pytest.mark.parametrize("preset", ["bert", "cloze"])
def test_a_spelling_has_the_probability_that_scoring_gives_it(trained, preset):
    model, text = clozejax.load(trained(preset)), "The {} purrs at night."
    sentences = sentences_in(text.format("nighhts"), Syntax.PLAIN)
    word = list(word_odds(model._backend.scorer(), sentences, lambda word: True))[1]
    assert word.spellings
    for spelling, logprob in word.spellings.items():
        bits = model.score(text.format(spelling))[0].words[1].surprisal
        assert logprob == pytest.approx(-bits * math.log(2), abs=1e-3)


def test_the_second_of_a_doubled_word_is_to_go_also_across_a_line_end(trained):
    model, text = clozejax.load(trained("cloze")), "The\nthe cat purrs at night."
    (finding,) = [x for x in model.proof(text) if not x.suggestion]
    assert (finding.word, finding.line, finding.column) == ("the", 2, 1)
    for text in ("`The the` cat purrs at night.", "The\n\nthe cat purrs at night."):
        assert all(finding.suggestion for finding in model.proof(text, threshold=0))


def test_check_exits_with_1_unless_the_words_of_all_files_are_known(trained, capsys, tmp_path):
    texts = {"a.md": "The cat purrz at night.", "b.txt": "The dog barkz at night."}
    texts["known"] = "Purrz  # and not barkz\n"
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    first, second, known = (str(tmp_path / name) for name in texts)

    def check(*arguments):
        capsys.readouterr()
        code = main(["proof", str(trained("cloze")), *arguments, "--check"])
        return code, [json.loads(line)["file"] for line in capsys.readouterr().out.splitlines()]

    assert check(first, second) == (1, [first, second])
    assert check(first, second, "--known-words", known) == (1, [second])
    assert check(first, "--known-words", known) == (0, [])
    assert check(first, "--html", str(tmp_path / "page.html")) == (1, [])
    assert not clozejax.load(trained("cloze")).proof(texts["b.txt"], known_words=["barkz"])


@pytest.mark.slow
def test_a_published_model_finds_slips_and_spares_terms():
    model = clozejax.load("hf:distilbert/distilbert-base-uncased")
    text = "I put the the book down. He had had enough. Use kubectl to list the pods. "
    text += "Plants make food by photosynthsis. It is larger then the other."
    found = [(finding.word, finding.suggestion) for finding in model.proof(text)]
    assert found == [("the", ""), ("photosynthsis", "photosynthesis"), ("then", "than")]


def test_of_two_neighbours_the_likelier_mistake_is_reported_unless_both_are_misspelt():
    words = [("these", -7, {"theses": -1}), ("cat", -9, {"cats": -1})]
    assert suggestions(*words) == [None, ("cats", 8)]
    assert None not in suggestions((*words[0], RARE), words[1])


def test_a_finding_has_the_files_own_place_in_every_form(trained, cli, capsys, tmp_path):
    (path := tmp_path / "prose.md").write_text(PROSE, "utf-8-sig", newline="")
    command = ["proof", str(trained("cloze")), str(path), "--threshold", "0"]
    findings, model = cli(*command), clozejax.load(trained("cloze"))
    in_python = model.proof(PROSE, threshold=0)
    assert findings == [{"file": str(path)} | finding.to_dict() for finding in in_python]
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


def test_a_finding_is_shown_with_words_of_its_own_paragraph_only(trained, capsys, tmp_path):
    (path := tmp_path / "a.md").write_text("```\nls\n```\n\nThe owl hootz at night.\n\n# Next\n")
    assert main(["proof", str(trained("cloze")), str(path), "--format", "text"]) == 0
    assert capsys.readouterr().out.splitlines()[1] == "    The owl hootz at night."


def test_a_list_of_texts_is_refused_with_what_to_give(trained):
    with pytest.raises(clozejax.InputError, match="one text, as a string, or a Path"):
        clozejax.load(trained("cloze")).proof(["The cat purrs.", "The dog barks."])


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
