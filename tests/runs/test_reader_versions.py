"""A run that began under reader version 1 keeps the examples and the split that it had.

The expected values are what release 0.2.0 gave for these files. It spelt one of embed's classes
both `01` and `1`.
"""

import json

import pytest

from clozejax.io.options import ReadOptions
from clozejax.main import main
from clozejax.tasks import TASKS
from clozejax.tasks.data import read_task_data
from clozejax.tasks.hold_out import hold_out
from tests.tasks import sets
from tests.tasks.test_other_tools import labelled, lines

COLLECTION = {"d.tsv": "a\towl\n", "queries.tsv": "2\tq\n3\tr\n", "j": "1 0 a 1\n2 0 a 1\n"}
RANKED = "query_id,query,text,label\n1,q,d,1\n2,q,e,0\n2,q,f,1\n"


@pytest.mark.parametrize(
    ("task", "files", "train", "valid"),
    [
        ("classify", {"a.csv": "text,label\nt,A\nt,a\nt,N/A\n"}, ["t:A", "t:a"], ["t:N/A"]),
        ("several", {"a.csv": "text,label\nt,x;y\nu,\n"}, ["u:[]"], ["t:['x', 'y']"]),
        ("classify", {"a.csv": "text,class,target\nt,a,x\nu,b,y\n"}, ["u:b"], ["t:a"]),
        ("classify", {"a.csv": "\ufefftext,label\n'=t,'+\nu,b\n"}, ["u:b"], ["'=t:'+"]),
        (
            "classify",
            {"test.csv": "text,label\nt,a\n", "train.csv": "text,label\nu,b\n"},
            ["u:b"],
            ["t:a"],
        ),
        ("qa", {"a.csv": "question,context,answer\nq,c,\nr,C,\n"}, ["r C:[]"], ["q c:[]"]),
        ("rank", {"a.csv": RANKED}, ["q e:0", "q f:1"], ["q d:1"]),
        ("embed", COLLECTION, ["r owl:None"], ["q owl:None"]),
        (
            "embed",
            {"a.jsonl": lines(*({"query": x, "text": "d", "labels": len(x)} for x in ("q", "rr")))},
            ["rr d:None"],
            ["q d:None"],
        ),
        (
            "embed",
            {"a.jsonl": labelled("01", "1", "b", "b")},
            ["text 2:b", "text 3:b"],
            ["text 0:1", "text 1:1"],
        ),
    ],
)
def test_version_1_reads_and_splits_as_it_did(tmp_path, task, files, train, valid):
    for name, content in files.items():
        (tmp_path / name).write_text(content, "utf-8")
    kind = TASKS["classify" if task == "several" else task]
    reader = kind.reader(ReadOptions(legacy=True), multi_label=task == "several")
    data = read_task_data(reader, str(tmp_path), "")
    field = {"qa": "answers", "rank": "grade"}.get(task, "label")
    sides = hold_out(data.reader, data.train, 0.02)
    assert [[f"{' '.join(x.texts)}:{getattr(x, field)}" for x in side] for side in sides] == [
        train,
        valid,
    ]


@pytest.mark.long
def test_a_run_that_joins_an_earlier_sweep_gets_its_split(trained, capsys, tmp_path):
    data = sets.write(tmp_path / "data.jsonl", sets.records("classify") * 2)
    keys = {"data__valid": None, "train__steps": 1}
    command = ["sweep", *sets.arguments("classify", trained("bert"), data, tmp_path / "s", **keys)]
    assert main([*command, "--rates=0.01", "--seeds=0"]) == 0
    first = tmp_path / "s/rate-0.01-seed-0/run.json"
    record = json.loads(first.read_text())
    assert record.pop("reader_version") == 2
    first.write_text(json.dumps(record | {"format_version": 3}))
    assert main([*command, "--rates=0.01", "--seeds=1"]) == 0
    assert capsys.readouterr().err.count("keeps its examples and their split") == 2
    assert json.loads((tmp_path / "s/rate-0.01-seed-1/run.json").read_text())["reader_version"] == 1
