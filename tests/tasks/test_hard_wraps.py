"""What a tagger is given of plain text: lines, or the paragraphs of hard-wrapped prose."""

import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from clozejax.errors import InputError
from clozejax.io.find import find_sources
from clozejax.io.options import ReadOptions
from clozejax.tasks import TASKS
from clozejax.text.hard_wraps import is_hard_wrapped, paragraphs
from tests import samples

WRAPPED = "After the war, the whole family moved from Oslo to New\nYork, and stayed there.\n"


def words_in(path, task="tag", **options):
    options = ReadOptions(**options)
    reader = TASKS[task].reader(options, labelled=False)
    return [" ".join(x.texts) for x in reader.examples(find_sources(str(path), options))]


def test_a_name_across_a_hard_wrap_is_in_one_example(tmp_path):
    (path := tmp_path / "a.txt").write_text(f"A heading\n\n{WRAPPED}", newline="\r\n")
    heading, paragraph = words_in(path)
    assert heading == "A heading" and "to New York , and" in paragraph
    assert len(words_in(path, input_format="lines")) == 4
    path.write_text("New\nYork\n")
    assert words_in(path, input_format="text") == ["New York"]
    with pytest.raises(InputError, match="cannot be read as text here"):
        words_in(path, "classify", input_format="text")


@pytest.mark.parametrize(
    "text",
    [
        "After the war, the whole family moved from Oslo to Rome.\nThey stayed there.",
        "Ann left.\nAfter the war, the whole family moved to Rome\nThey stayed.\nBob came.",
        "Storm closes the harbour of Oslo for a second day\nU.S. envoy lands in Rome",
        "Ann lives in Oslo\nBob lives in Rome.",
        "Storm closes the harbour of Oslo for a second day\nRome elects a mayor after a count",
        "off to Oslo\nwho else is watching the match in Rome tonight? so good\nlol\nmiss you Ann",
    ],
)
def test_sentences_headlines_and_posts_stay_one_to_a_line(text):
    assert not is_hard_wrapped(text.splitlines(keepends=True))


@given(st.integers(45, 100), st.integers(0, 99))
def test_wrapped_prose_is_recognised_and_joined_again(width, seed):
    texts = [textwrap.fill(" ".join(samples.prose(9, seed + at).split()), width) for at in range(3)]
    lines = "\n\n".join(texts).splitlines(keepends=True)
    assert is_hard_wrapped(lines[:20])
    assert [text for _, text in paragraphs(lines)] == texts
