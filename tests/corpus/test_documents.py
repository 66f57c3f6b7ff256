import io
import json
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from clozejax.corpus import examples
from clozejax.corpus.corpus import Corpus
from clozejax.io.options import ReadOptions
from clozejax.runs.setup import set_up
from clozejax.spec.resolve import resolve
from tests import samples

CODE = "def purr(cat):\n    if cat:\n\t\treturn  1\n\n\nclass Dog:\n    pass\n"
PAGE = "\n".join(f"This is line {number} of the page." for number in range(1000))


@given(st.text("ab \n\t", max_size=200))
def test_the_chunks_of_a_document_join_to_it(text):
    with mock.patch.object(examples, "DOCUMENT_CHUNK", 16):
        chunks = list(examples.document_chunks(io.StringIO(text), "text"))
    assert "".join(chunks) == text or not text.strip()
    assert all(0 < len(chunk) <= 32 for chunk in chunks)


def training_text(tmp_path, documents, **keys):
    """Returns the text of each example in an epoch's batches."""
    path = tmp_path / "documents.jsonl"
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in documents))
    keys |= {"data.train": path, "data.valid": path, "tokenizer.vocab_size": 300}
    setup = set_up(resolve("cloze:tiny", keys), tmp_path / "run", on_devices=False)
    backend, texts = setup.model.tokenizer._backend, []
    for draw in range(len(setup.batches)):
        row = setup.batches.sources[0].sequences([draw], 0)
        for segment in set(row["segment_ids"][0].tolist()) - {0}:
            ids = row["tokens"][(row["segment_ids"] == segment) & row["real"]]
            texts.append(backend.decode(ids.tolist()).removeprefix(" "))
    return texts


def test_the_model_sees_a_whole_document_with_its_white_space(tmp_path, monkeypatch):
    monkeypatch.setattr(examples, "DOCUMENT_CHUNK", 64)
    documents = [CODE * 3, samples.prose(5), CODE.replace("\n", "\r\n"), " \n"]
    keys = {"data.examples": "document", "data.max_length": 1024}
    expected = [CODE * 3, samples.prose(5), CODE]
    assert sorted(training_text(tmp_path, documents, **keys)) == sorted(expected)


def test_long_sequences_hold_documents_unless_the_user_says_otherwise():
    def unit(preset, **keys):
        return resolve(preset, {"data.train": "unread"} | keys).data.examples

    assert unit("modernbert:base") == unit("cloze:base_long") == "document"
    assert unit("cloze:tiny", **{"data.max_length": 8192}) == "document"
    assert (
        unit("cloze:tiny", **{"data.max_length": 8192, "data.examples": "paragraph"}) == "paragraph"
    )
    assert unit("cloze:tiny") == "paragraph"


# Release 0.2.0 gave 823.
@pytest.mark.parametrize(("legacy", "count"), [(False, 4), (True, 823)])
def test_a_long_page_is_cut_into_long_examples_except_in_an_earlier_run(tmp_path, legacy, count):
    (tmp_path / "page.txt").write_text(PAGE)
    texts = [x.text for x in Corpus.of(str(tmp_path / "page.txt"), ReadOptions(legacy=legacy))]
    assert " ".join(texts) == PAGE.replace("\n", " ")
    assert len(texts) == count
    assert legacy or all(8000 < len(text) < 8300 for text in texts[:-1])
