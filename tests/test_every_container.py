"""The same records give the same result in every container, whichever command reads them."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow
import pytest

import clozejax
from clozejax.store.saved import write_model
from tests import samples
from tests.model.random_models import saved_model

TEXTS = ['The cat, "Tom", purrs.', "The dog barks; é", "NA", "The owl hoots at night."]
ROWS = [
    {
        "id": f"r{index}",
        "text": text,
        "label": ["pet", "owl"][index % 2],
        "sentence_good": text,
        "sentence_bad": text[::-1],
        "hyps": json.dumps([{"text": text, "score": -1}, {"text": "The cow.", "score": -2}]),
    }
    for index, text in enumerate(TEXTS)
]
FRAME = pd.DataFrame(ROWS)
WRITERS = {
    "csv": lambda path: FRAME.to_csv(path, index=False),
    "csv.gz": lambda path: FRAME.to_csv(path, index=False, sep=";"),
    "tsv": lambda path: FRAME.to_csv(path, index=False, sep="\t"),
    "json": lambda path: FRAME.to_json(path, orient="records", indent=2),
    "jsonl.xz": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "unnamed": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "parquet": FRAME.to_parquet,
    "feather": FRAME.to_feather,
    "xlsx": lambda path: FRAME.to_excel(path, index=False),
}
IN_MEMORY = {
    "dicts": ROWS,
    "columns": FRAME.to_dict("list"),
    "DataFrame": FRAME,
    "Arrow table": pyarrow.Table.from_pylist(ROWS),
}
COMMANDS = {
    "score": "score {lm} {data}",
    "evaluate text": "evaluate {lm} {data}",
    "evaluate pairs": "evaluate {lm} {data} --pairs",
    "evaluate a task": "evaluate {classifier} {data}",
    "predict": "predict {classifier} {data}",
    "embed": "embed {lm} {data} --out {out}",
    "search documents": "search {lm} {data} {reference}",
    "search queries": "search {lm} {reference} {data}",
    "rescore": "rescore {lm} {data}",
    "preview a task": "preview --json --config finetune:classify --config.data.train={data}",
    "preview a corpus": "preview --json --config cloze:tiny --config.data.train={data}",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory, tokenizer):
    folder = tmp_path_factory.mktemp("containers")
    write_model(folder / "lm", saved_model(tokenizer, "two_tower"))
    write_model(folder / "classifier", saved_model(tokenizer, task="classify"))
    (folder / "reference.jsonl").write_text("".join(json.dumps(row) + "\n" for row in ROWS))
    for extension, write in WRITERS.items():
        write(folder / f"data.{extension}")
    return folder


@pytest.fixture
def result(cli, folder, tmp_path):
    """Runs a command on some data. It leaves out of the result what only names the container."""

    def run(command, data, *flags):
        paths = {name: folder / name for name in ("lm", "classifier")}
        paths |= {"reference": folder / "reference.jsonl", "out": tmp_path / "out.npy"}
        lines = cli(*(x.format(**paths, data=data) for x in COMMANDS[command].split()), *flags)
        if command == "embed":
            return np.load(paths["out"]).tolist()
        return list(map(without_names, lines))

    return run


def without_names(line):
    for source in line.get("sources", ()):
        del source["name"]
    for hit in line.get("hits", ()):
        del hit["file"]
    return {k: v for k, v in line.items() if k not in ("notes", "formats", "by_phenomenon")}


@pytest.mark.parametrize("command", COMMANDS)
def test_every_file_gives_the_same_result(command, result, folder):
    expected = result(command, folder / "reference.jsonl")
    assert expected
    for extension in WRITERS:
        assert result(command, folder / f"data.{extension}") == expected, extension


@pytest.mark.parametrize("format", ["csv", "parquet", "xlsx", "json"])
@pytest.mark.parametrize("command", ["score", "evaluate a task", "predict"])
def test_a_pipe_gives_the_same_result(command, format, result, folder, monkeypatch):
    expected = result(command, folder / "reference.jsonl")
    reading, writing = os.pipe()
    with open(writing, "wb") as pipe:
        pipe.write((folder / f"data.{format}").read_bytes())
    with open(reading) as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        flags = "--input-format", "jsonl" if format == "json" else format
        assert result(command, "-", *flags) == expected


@pytest.mark.parametrize("name", [*IN_MEMORY, "Path"])
def test_python_gives_what_the_commands_print(name, result, folder):
    reference = folder / "reference.jsonl"
    data = IN_MEMORY.get(name, folder / "data.parquet")
    lm, classifier = clozejax.load(folder / "lm"), clozejax.load(folder / "classifier")
    in_python = {
        "score": [score.to_dict() for score in lm.score(data)],
        "evaluate text": [lm.evaluate(data)],
        "evaluate pairs": [without_names(lm.evaluate(data, pairs=True))],
        "evaluate a task": [classifier.evaluate(data)],
        "predict": classifier.predict(data),
        "embed": lm.embed(data).tolist(),
        "search documents": list(map(without_names, lm.search(data, reference))),
        "search queries": list(map(without_names, lm.search(reference, data))),
        "rescore": lm.rescore(data).best,
    }
    assert in_python == {command: result(command, reference) for command in in_python}


@pytest.mark.long
def test_training_gives_the_same_losses(folder, tmp_path):
    def losses(name, data):
        overrides = {"train.steps": 2, "train.log_every": 1, "train.batch_size": 4}
        workdir = tmp_path / name
        clozejax.train("finetune:classify", folder / "lm", data, data, workdir, overrides)
        return samples.logged(workdir)

    expected = losses("jsonl", folder / "reference.jsonl")
    for name, data in {"xlsx": Path(folder, "data.xlsx"), "frame": FRAME}.items():
        assert losses(name, data) == expected, name
