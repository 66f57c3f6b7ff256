import json

import pytest

import clozejax
from clozejax.main import main
from tests.tasks import sets


@pytest.fixture(scope="module")
def tuned(trained, tmp_path_factory):
    root = tmp_path_factory.mktemp("tuned")

    def workdir(task):
        if not (root / task).exists():
            data = sets.write(root / f"{task}.jsonl", sets.records(task))
            assert main(sets.arguments(task, trained("bert"), data, root / task)) == 0
        return root / task

    return workdir


@pytest.fixture
def formatted(tuned, capsys):
    def lines(task, path, name):
        model = tuned(task)
        capsys.readouterr()
        assert main(["predict", str(model), str(path), "--format", name]) == 0
        return capsys.readouterr().out.split("\n")[:-1]

    return lines


@pytest.mark.ci
def test_labels_come_back_as_written_with_the_other_fields(trained, cli, tmp_path):
    rows = [
        f"{r['text']};{'1.0' if r['label'] == 'pet' else ' 0 '}" for r in sets.records("classify")
    ]
    (data := tmp_path / "a.csv").write_text("\n".join(["Body;Kind", *rows, "The cat purrs.;1"]))
    columns = {"data__text_column": "body", "data__label_column": "kind"}
    cli(*sets.arguments("classify", trained("bert"), data, tmp_path / "run", **columns))
    first = cli("predict", tmp_path / "run", data)[0]
    assert (first["Kind"], first["label"], list(first["probabilities"])) == (
        "1.0",
        "1.0",
        ["0", "1.0"],
    )
    assert clozejax.load(tmp_path / "run").predict("The owl hoots all day.")[0]["label"] == "0"


@pytest.mark.long
def test_metrics_are_the_same_at_any_batch_size_and_pooled_over_files(tuned, cli, tmp_path):
    records = [r | {"label": "pet"} for r in sets.records("classify")]
    files = [
        sets.write(tmp_path / f"{n}.jsonl", rows)
        for n, rows in enumerate([records[:7], records[7:]])
    ]
    (measured,) = cli("evaluate", tuned("classify"), *files)
    assert [measured] == cli("evaluate", tuned("classify"), *files, "--batch-size", 3)
    assert (measured["examples"], measured["accuracy"]) == (20, 0.5)
    assert [part["accuracy"] for part in measured["by_file"].values()] == [1, 3 / 13]
    assert measured["confusion"] == {"pet": {"cow": 5, "owl": 5, "pet": 10}}


def test_python_takes_the_commands_options_and_gives_its_results(tuned, cli, tmp_path):
    records = [{"body": r["text"], "kind": r["label"]} for r in sets.records("classify")]
    model, path = clozejax.load(tuned("classify")), sets.write(tmp_path / "a.jsonl", records)
    printed = cli("evaluate", tuned("classify"), path, "--text-column=body", "--label-column=kind")
    assert [model.evaluate(records, text_column="body", label_column="kind")] == printed
    found = [own["label"] for own in model.predict(records, text_column="body")]
    assert found == [record["kind"] for record in records]
    assert list(model.labels) == ["cow", "owl", "pet"]
    for options in ({"task": "rank"}, {"max_length": 4}, {"depth": 0}):
        with pytest.raises(clozejax.InputError, match=next(iter(options))[:3]):
            model.predict(records, **options)


@pytest.mark.long
def test_a_regression_cuts_a_long_text_and_says_so_and_a_classifier_does_not(tuned, cli, tmp_path):
    (path := tmp_path / "a.txt").write_text("The cat purrs.\n\n" + "all day " * 50)
    assert len(cli("predict", tuned("classify"), path)) == 3
    assert "cut" not in cli.stderr
    pairs = [{"text": "The cat", "text_pair": x} for x in ("at night", "all", "all day " * 50)]
    assert len(cli("predict", tuned("regress"), sets.write(tmp_path / "a.jsonl", pairs))) == 3
    assert "1 of 3 examples were cut to 24 tokens" in cli.stderr


def test_mistakes_are_refused(tuned, trained, refusal, tmp_path):
    path = sets.write(tmp_path / "a.jsonl", [{"text": "The", "label": "fish"}])
    assert "no trained head for a task" in refusal("predict", trained("bert"), path)
    assert "no trained head that predicts words" in refusal("score", tuned("classify"), path)
    assert "line 1: has the label 'fish'" in refusal("evaluate", tuned("classify"), path)
    assert "must be json or glue" in refusal("predict", tuned("classify"), path, "--format=conll")
    sets.write(path, [{"text": "The", "text_pair": "cat"}])
    assert "trained on single texts" in refusal("predict", tuned("classify"), path)
    sets.write(path, [{"words": ["a", "b"], "tags": ["O", "B-FISH"]}])
    assert "the label 'B-FISH'" in refusal("evaluate", tuned("tag"), path)


def test_every_word_gets_a_tag_and_entities_point_at_the_original_characters(tuned):
    model = clozejax.load(tuned("tag"))
    words = ["The", "\u200b", "cat", "", "\u00ad", "猫🙂", *["all", "day"] * 40, "x" * 500]
    long, empty, raw = model.predict([{"words": words}, "", "The   cow moos at\tnight."])
    assert (long["words"], len(long["tags"]), empty["tags"]) == (words, len(words), [])
    places = [(e["type"], e["text"], e["start"], e["end"]) for e in raw["entities"]]
    assert places == [("WHO", "cow", 6, 9), ("AT", "at\tnight", 15, 23)]


def test_glues_and_conlls_formats(formatted, tmp_path):
    (path := tmp_path / "test.tsv").write_text("index\tsentence\n7\tThe owl hoots at night.\n")
    assert formatted("classify", path, "glue") == ["index\tprediction", "7\towl"]
    (path := tmp_path / "a.conll").write_text("The O\ncow I-WHO\nmoos O\nall O\nday O\n. O\n")
    lines = formatted("tag", path, "conll")
    assert (lines[1], lines[3], lines[6:]) == ("cow\tI-WHO\tB-WHO", "all\tO\tB-AT", [""])


@pytest.mark.ci
def test_brackets_squads_and_trecs_formats(formatted, tmp_path):
    (path := tmp_path / "a.txt").write_text("The cow moos all day.\n\n" + "(all day) " * 20)
    tree, empty, long = formatted("parse", path, "brackets")
    inner = "(X (VP (V moos) (PP (P all) (NP (N day)))))"
    assert (tree, empty) == (f"(ROOT (S (NP (D The) (N cow)) {inner} (. .)))", "(ROOT)")
    assert long.count(" -LRB-)") == long.count(" day)") == 20

    path = sets.write(tmp_path / "a.jsonl", sets.records("qa")[:2])
    expected = {"cat/in the barn": "", "cat/at night": "cat purrs"}
    assert json.loads("".join(formatted("qa", path, "squad"))) == expected

    rows = [record | {"query_id": 7} for record in sets.records("rank")[::-5]]
    cells = [line.split() for line in formatted("rank", sets.write(path, rows), "trec")]
    assert (cells[0][:4], [row[3] for row in cells]) == (["7", "Q0", "cat", "1"], list("1234"))


def test_a_half_labelled_sheet_comes_back_with_labels_and_probabilities(formatted, tmp_path):
    lines = ["text,label,=note", "The owl hoots at night.,owl,café", "The cat purrs all day.,, +1"]
    (path := tmp_path / "a.csv").write_text("\n".join(lines), encoding="utf-8")
    header, *rows = (line.split(",") for line in formatted("classify", path, "csv"))
    assert header == ["\ufefftext", "input_label", "'=note", "label", "probability"]
    assert [row[1:4] for row in rows] == [["owl", "café", "owl"], ["", "' +1", "pet"]]
    assert all(0.5 < float(row[4]) <= 1 for row in rows)
