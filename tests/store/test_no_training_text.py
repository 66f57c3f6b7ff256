"""No model folder and no export holds any of the text that the model was trained on."""

import re

import pytest

import clozejax
from clozejax.tasks import TASKS
from tests.store.test_released import unpacked
from tests.tasks import sets

# Each is one word to a tagger, and is in every example.
PLANTED = ["quuxmire", "ann.zyxwold@vexmail.example", "ftp://h.example/?k=Jq7Xv", "Plugzorp."]
PLANTED += ["731-55-9082"]
PARTS = re.compile(rb"(?i)quuxmire|zyxwold|vexmail|Jq7Xv|Plugzorp|55-9082")
FORMATS = ["orbax", "huggingface", "onnx"]


def planted(task, record):
    text = " ".join(PLANTED)
    if task == "tag":
        return {"words": record["words"] + PLANTED, "tags": record["tags"] + ["O"] * len(PLANTED)}
    if task == "parse":
        leaves = " ".join(f"(N {word})" for word in PLANTED)
        return {"tree": f"{record['tree'][:-2]} {leaves}))"}
    if task == "embed":
        return {"anchor": f"{record['text']} {text}", "positive": f"{text} {record['text']}"}
    names = ("text", "text_pair", "context", "question", "query", "id", "query_id", "doc_id")
    record = record | {name: f"{record[name]} {text}" for name in names if name in record}
    if task == "choice":
        record["options"] = [f"{option} {text}" for option in record["options"]]
    return record


def holding_text(*folders):
    files = [file for folder in folders for file in folder.rglob("*") if file.is_file()]
    assert len(files) > 3
    return [file for file in files if PARTS.search(file.read_bytes())]


def exported(model, folder, formats=FORMATS):
    for kind in formats:
        clozejax.load(model).save(folder / kind, format=kind)
    return folder


@pytest.mark.long
@pytest.mark.parametrize(
    "task", [pytest.param(x, marks=[] if x == "tag" else [pytest.mark.ci]) for x in TASKS]
)
def test_a_rare_string_in_every_example_is_in_no_model_and_no_export(
    task, cli, tmp_path, monkeypatch
):
    unpacked(3, tmp_path, monkeypatch)
    records = [planted(task, x) for x in sets.records("classify" if task == "embed" else task)]
    if task == "tag":
        # So that no general rule keeps the addresses whole.
        apart = [*"a@b.c:", "//", *"d/?e=f1-2."] * 4
        records += [{"words": apart, "tags": ["O"] * len(apart)}] * 40
    data = sets.write(tmp_path / "data.jsonl", records)
    keys = {"train__steps": 2, "train__batch_size": 4, "data__max_length": 256}
    cli(*sets.arguments(task, "finished", data, tmp_path / "run", **keys))
    # `transformers` has no parser.
    formats = ["orbax", "onnx"] if task == "parse" else FORMATS
    exports = exported("run", tmp_path / "exports", formats)
    assert holding_text(tmp_path / "run/model", exports) == []
    if task == "tag":
        others = ["bo.li@other.org", "123-45-6789", "Plugzorp.", "Then", "."]
        for model in ("run", "exports/orbax", "exports/huggingface"):
            found = clozejax.load(model).predict([" ".join(PLANTED), " ".join(others[:-1]) + "."])
            assert [line["words"] for line in found] == [PLANTED, others]


def test_a_tagger_of_version_3_loses_its_words_when_it_is_exported(tmp_path, monkeypatch):
    unpacked(3, tmp_path, monkeypatch)
    assert "jo.bloggs" in (tmp_path / "tagger/model/model.json").read_text()
    files = [x for x in exported("tagger", tmp_path / "exports").rglob("*") if x.is_file()]
    assert [file for file in files if b"jo.bloggs" in file.read_bytes()] == []
