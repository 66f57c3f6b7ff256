import datetime
import json

import numpy as np
import pandas as pd
import pyarrow
import pytest

from clozejax.corpus.corpus import Corpus
from clozejax.errors import InputError
from clozejax.io.memory import MemorySource, rows_in
from clozejax.io.options import ReadOptions
from clozejax.model.texts import as_texts, read_texts

TEXTS = ["text", "NA"]
COLUMNS = {"text": TEXTS, "label": [0, 1]}


def texts_of(records):
    return [x.text for x in read_texts(as_texts(records, "texts"), ReadOptions())]


@pytest.mark.parametrize(
    "records",
    [
        TEXTS,
        iter(TEXTS),
        np.array(TEXTS),
        [{"text": text} for text in TEXTS],
        COLUMNS,
        {name: np.array(column) for name, column in COLUMNS.items()},
        pd.DataFrame(COLUMNS, index=["text", "label"]),
        pd.Series(TEXTS, name="review", dtype="category"),
        pyarrow.table(COLUMNS),
    ],
)
def test_every_form_gives_its_texts_and_never_its_column_names(records):
    found = texts_of(records)
    assert found == TEXTS
    assert set(map(type, found)) == {str}


def test_a_data_frames_values_become_those_of_json():
    frame = pd.DataFrame(
        {
            "text": ["a", None],
            "count": pd.array([1, None], dtype="Int64"),
            "share": np.float32([0.5, np.nan]),
            "kind": pd.Categorical(["x", None]),
            "when": pd.to_datetime(["2020-01-02", None]),
            "day": [datetime.date(2020, 1, 2), pd.NaT],
            "flags": [np.array([1, 0]), None],
            7: [np.bool_(True), pd.NA],
        }
    )
    first, second = json.loads(json.dumps(rows_in(frame, "train"), allow_nan=False))
    values = ["a", 1, 0.5, "x", "2020-01-02T00:00:00", "2020-01-02", [1, 0], True]
    assert first == dict(zip(map(str, frame), values, strict=True))
    assert second == dict.fromkeys(first)
    assert texts_of(frame) == texts_of(frame.text) == ["a", ""]


def test_a_dict_is_one_record_unless_it_holds_only_columns():
    choice, sentence = {"text": "t", "options": ["x", "y"]}, {"words": ["a", "b"]}
    assert rows_in(choice, "records") == [choice]
    assert rows_in(sentence, "records", has_lists=True) == [sentence]
    assert rows_in({"words": [["a", "b"]]}, "records", has_lists=True) == [sentence]
    assert rows_in(sentence, "records") == [{"words": "a"}, {"words": "b"}]


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ({"text": ["a"], "label": [0, 1]}, "unequal lengths"),
        (["a", 3], r"texts\[1\] is not a string or a dict: 3"),
        ([{"body": "a"}], r"texts\[0\]: has no field 'text', only \['body'\]"),
        ([{"text": b"a"}], "must be a string"),
        (pd.DataFrame([["a", "b"]], columns=["text", "text"]), "two columns of the same name"),
        ({"train": pd.DataFrame(COLUMNS)}, r"several splits.*data\['train'\]"),
    ],
)
def test_what_is_not_records_is_refused(records, message):
    with pytest.raises(InputError, match=message):
        texts_of(records)


def test_a_corpus_may_be_in_memory_with_columns_that_json_cannot_hold():
    records = [{"text": "One.\n\nTwo.", "image": object()}]
    assert [passage.text for passage in Corpus.of(MemorySource.of(records, "train"))] == [
        "One.",
        "Two.",
    ]
