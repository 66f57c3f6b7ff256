"""Stray white space changes no score."""

import numpy as np
import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import pre_tokenizers

from clozejax.model.model import Model
from clozejax.text.spaces import collapse_spaces, original_offsets
from clozejax.text.tokenizer import Tokenizer
from tests.model.random_models import saved_model

CLEAN = "The owl hoots all day."
STRAY = [
    "The owl   hoots all day.",
    "\t The owl hoots all day. \r",
    "The\u00a0owl\thoots\r\nall\u3000\u2003day.\n",
]


@given(st.text(" \t\n\u00a0\x1cab猫", max_size=30))
def test_each_character_is_found_again_in_the_text_as_it_was_written(text):
    collapsed = collapse_spaces(text)
    assert collapsed == " ".join(text.split())
    last_of_run = [
        at
        for at, character in enumerate(text)
        if not character.isspace() or (text[:at].strip() and text[at + 1 : at + 2].strip())
    ]
    spans = np.arange(len(collapsed))[:, None] + [0, 1]
    assert original_offsets(text, spans).tolist() == [[at, at + 1] for at in last_of_run]


@pytest.fixture(scope="module", params=["gpt2", "bert"])
def model(request, tokenizer):
    """As GPT-2's and RoBERTa's do, its tokenizer keeps every space."""
    backend = tokenizers.Tokenizer.from_str(tokenizer.definition)
    backend.normalizer, backend.pre_tokenizer = None, pre_tokenizers.ByteLevel(False)
    return Model(saved_model(Tokenizer(backend.to_str()), request.param))


def test_a_words_surprisal_is_the_same_with_any_white_space(model):
    (clean,) = model.score(CLEAN)
    for text in STRAY:
        (score,) = model.score(text)
        assert (score.text, score.tokens, score.pll) == (text, clean.tokens, clean.pll)
        assert score.per_character == clean.pll / len(CLEAN)
        assert [text[word.start : word.end] for word in score.words] == CLEAN.split()
        assert [x.surprisal for x in score.words] == [x.surprisal for x in clean.words]


def test_white_space_between_a_context_and_its_text_is_one_space(model):
    records = [
        {"before": before, "text": text}
        for before in ("The cat.", " The  cat. \n")
        for text in (CLEAN, *STRAY)
    ]
    (whole,) = model.score(f"The cat. {CLEAN}")
    expected = [word.surprisal for word in whole.words[2:]]
    for score in model.score(records, context_column="before"):
        assert [score.text[word.start : word.end] for word in score.words] == CLEAN.split()
        assert [word.surprisal for word in score.words] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("model", ["bert"], indirect=True)
def test_a_blanks_fillers_are_the_same_with_any_white_space(model):
    assert model.fill(" The  owl [MASK]\t\tall day. ") == model.fill("The owl [MASK] all day.")
