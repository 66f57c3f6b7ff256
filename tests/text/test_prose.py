import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from clozejax.text.prose import sentences_in
from tests import samples

MARKDOWN = """\
---
title: Cats
---
# The *cat*
It **purrs** at [night](http://a.org/b_(c) "d"), says `cat.say(x)`.
<!-- not this -->
> A dog
> barks<br/>.

- One item
  goes on
2. _Two_ is 2 * 1

```python
print("Not this.")

Nor this.
```
| An owl | A cow |
|---|:-:|

[night]: http://a.org
"""


def texts(prose):
    return [sentence.text for sentence in sentences_in(prose)]


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_markdown_gives_its_words_alone(line_end):
    assert texts("\ufeff" + MARKDOWN.replace("\n", line_end)) == [
        "The cat",
        "It purrs at night, says cat.say(x).",
        "A dog barks.",
        "One item goes on",
        "Two is 2 * 1",
        "An owl",
        "A cow",
    ]


def test_quotes_are_made_straight_and_a_corpus_is_spaced_as_prose():
    assert texts("“I don’t,” he said. We do n't , it 's so .") == [
        '"I don\'t," he said.',
        "We don't, it's so.",
    ]


def test_code_addresses_and_cut_words_are_not_prose():
    (sentence,) = sentences_in("See `the code`, www.a.org (or a_b) for ex-\nam two.")
    kept = "".join(
        x if own else "~" for x, own in zip(sentence.text, sentence.is_prose, strict=True)
    )
    assert kept == "See ~~~~~~~~, ~~~~~~~~~ (or ~~~) for ~~~~~ two."


@given(st.integers(0, 50), st.integers(8, 80), st.sampled_from(["\n", "\r\n", " \n   "]))
def test_wrapping_changes_no_sentence(seed, width, line_end):
    prose = samples.prose(3, seed)
    wrapped = "\n\n".join(textwrap.fill(part, width) for part in prose.split("\n\n"))
    assert texts(wrapped.replace("\n", line_end)) == texts(prose)


@given(st.text("ab.A 1\n\r\t#*_`[]()<>|-~'\ufeff\u0301猫。", max_size=60))
def test_every_character_is_the_one_at_its_place_and_places_rise(prose):
    last = -1
    for sentence in sentences_in(prose):
        assert sentence.text == sentence.text.strip() != ""
        for character, place in zip(sentence.text, sentence.places, strict=True):
            assert character == prose[place] or (character == " " and prose[place].isspace())
            assert place > last
            last = place
