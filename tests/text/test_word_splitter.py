import dataclasses
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Regex, pre_tokenizers

from clozejax.migrations import upgrade_task
from clozejax.tasks.settings import TaskSettings
from clozejax.text.word_splitter import DEFAULT_SPLITTER, WordSplitter

TEXTS = st.text("ab'’nts1.,-# \t\x1c\u0301\u200b\u00a0猫トあ🙂", max_size=30)


@pytest.mark.parametrize(
    ("training", "text", "expected"),
    [
        (
            "We saw Henley-on-Thames .|It cost 1,500.25 - too much , I said .",
            "The train left Stoke-on-Trent today, at 9.30.",
            "The train left Stoke-on-Trent today , at 9.30 .",
        ),
        (
            "a well - known e-mail|ill - fated , half - hearted",
            "Stoke-on-Trent",
            "Stoke - on - Trent",
        ),
        ("き ょ う 東 京 の ホ テ ル 。", "あしたトルコにJRで。", "あ し た ト ル コ に JR で 。"),
        (
            "Mr. Li 's dog|Mr. O'Neil is n't in .",
            "Mr. O'Hara’s cat won't.",
            "Mr. O'Hara ’s cat wo n't .",
        ),
        ("@ann it's #fun !", "(@bo: #rain's back!)", "( @bo : #rain's back ! )"),
        ("Plan A B 1 2 of 2024 , 1999", "Plan 66", "Plan 66"),
    ],
)
def test_raw_text_is_parted_as_the_training_words_were(training, text, expected):
    parting = WordSplitter.learnt_from([sentence.split() for sentence in training.split("|")])
    assert parting.sentence(text).words == tuple(expected.split())


@given(TEXTS)
def test_a_model_that_remembers_no_parting_parts_at_spaces_punctuation_and_han(text):
    han = pre_tokenizers.Split(Regex(r"\p{Han}"), "isolated")
    splitter = pre_tokenizers.Sequence([pre_tokenizers.BertPreTokenizer(), han])
    stored = TaskSettings.from_json(upgrade_task({"name": "tag", "max_length": 8, "columns": {}}))
    assert stored.parting.sentence(text).spans == [at for _, at in splitter.pre_tokenize_str(text)]


@given(
    st.lists(st.text("ab_1.-\u0301", min_size=2, max_size=4), max_size=4), st.text("ab_1.- \u0301")
)
def test_the_words_that_version_3_stored_stay_whole_where_they_did(stored, text):
    stored = [word for word in stored if not word.isalnum()]
    longest_first = sorted(stored, key=len, reverse=True)
    bounded = (rf"\b{re.escape(x)}" if x[0].isalnum() else re.escape(x) for x in longest_first)
    expression = "|".join(x + r"\b" if x[-1].isalnum() else x for x in bounded)
    expected = [found.span() for found in re.finditer(expression, text) if found[0]]
    splitter = WordSplitter.from_json(upgrade_task({"parting": {"whole": stored}})["parting"])
    assert list(splitter._hashed_words(text)) == expected


@given(st.lists(st.lists(TEXTS, max_size=4), max_size=4), TEXTS)
def test_any_parting_keeps_every_character_in_order_and_can_be_stored(sentences, text):
    settings = TaskSettings("tag", 8, parting=WordSplitter.learnt_from(sentences * 2))
    assert TaskSettings.from_json(json.loads(json.dumps(dataclasses.asdict(settings)))) == settings
    for parting in (settings.parting, DEFAULT_SPLITTER):
        words = parting.sentence(text).words
        assert all(words)
        assert "".join(words) == text.translate(dict.fromkeys(map(ord, " \t\u00a0")))
