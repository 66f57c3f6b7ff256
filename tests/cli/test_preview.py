import logging

import pandas as pd
import pytest

import clozejax
from clozejax.io.find import as_data
from clozejax.main import main
from clozejax.tasks import TASKS
from clozejax.tasks.data import read_task_data
from clozejax.tools import corpus_preview

SHEET = "id,Review,Sentiment\n1,Très bon.,up\n2,No.,down\n3,Not read yet.,\n4,Yes and yes.,up\n"


@pytest.fixture
def command(tmp_path):
    def arguments(config, name, content):
        (tmp_path / name).write_text(content, encoding="utf-8")
        return ["preview", "--config", config, f"--config.data.train={tmp_path / name}"]

    return arguments


def test_a_half_labelled_sheet_is_shown_without_a_model(command, cli, capsys):
    arguments = command("finetune:classify", "a.csv", SHEET)
    (found,) = cli(*arguments, "--json")
    assert (found["examples"], found["skipped"], found["labels"]) == (3, 1, {"down": 1, "up": 2})
    assert found["columns"] == {"text": "Review", "label": "Sentiment"}
    assert found["records"][0] == {"text": "Très bon.", "label": "up"}
    assert found["lengths"]["words"] == {"min": 1, "median": 2, "p95": 3, "max": 3}
    assert "1 that have no label" in found["notes"][0]
    assert clozejax.preview("finetune:classify", arguments[-1].partition("=")[2]) == found
    assert main(arguments) == 0
    assert "Skipped   1 that have no label\nColumns   text: 'Review'" in capsys.readouterr().out


def test_tags_are_shown_and_counted_as_bio(command, cli):
    (found,) = cli(*command("finetune:tag", "a.conll", "Li I-PER\nWei I-PER\nran O\n"), "--json")
    assert found["labels"] == {"B-PER": 1, "I-PER": 1, "O": 1}
    assert found["records"] == [{"words": ["Li", "Wei", "ran"], "tags": ["B-PER", "I-PER", "O"]}]


def test_a_missing_column_is_refused_with_those_that_are_there(command, refusal):
    message = refusal(*command("finetune:regress", "a.csv", SHEET), "--config.data.label_column=y")
    assert "has no field 'y', only ['id', 'Review', 'Sentiment']" in message


def test_only_the_start_of_a_large_corpus_is_read(command, cli, monkeypatch):
    arguments = command("cloze:tiny", "wiki_00", '{"text": "A.\\n\\nB."}\n{"text": null}\n' * 50)
    (found,) = cli(*arguments, "--json")
    assert (found["examples"], found["skipped"], found["complete"]) == (100, 50, True)
    assert [record["text"] for record in found["records"]] == ["A.", "B.", "A.", "B.", "A."]
    monkeypatch.setattr(corpus_preview, "CORPUS_CHARACTERS", 400)
    (found,) = cli(*arguments, "--json")
    assert (found["examples"], found["complete"]) == (10, False)
    assert found["sources"][0]["tokens"] and found["sources"][0]["epochs"]


def test_training_reads_memory_as_it_reads_a_file_and_says_what_it_read(
    tmp_path, caplog, monkeypatch
):
    (tmp_path / "a.csv").write_text(SHEET, encoding="utf-8")
    monkeypatch.setattr(logging.getLogger("clozejax"), "propagate", True)
    caplog.set_level(logging.INFO, "clozejax")
    from_file, from_memory = (
        read_task_data(TASKS["classify"].reader(), as_data(given, "train"), "")
        for given in (tmp_path / "a.csv", pd.read_csv(tmp_path / "a.csv"))
    )
    for data in (from_file, from_memory):
        assert [example.label for example in data.train] == ["up", "down", "up"]
    assert [x.texts for x in from_file.train] == [x.texts for x in from_memory.train]
    from_memory.log_summary()
    assert from_file.columns == from_memory.columns
    assert "3 examples from the columns 'Review', 'Sentiment'. Labels: up 2, down 1" in caplog.text


@pytest.mark.parametrize(("epochs", "count"), [(3, 0), (30, 1)])
def test_a_run_that_would_often_repeat_its_corpus_gets_a_note(corpus, epochs, count):
    preview = clozejax.preview(
        "cloze:tiny", overrides={"data.train": str(corpus), "train.epochs": epochs}
    )
    assert (
        sum(f"about {epochs} times, and may overfit" in note for note in preview["notes"]) == count
    )


@pytest.mark.parametrize("row", ["Can I pay?,Yes", '"Hello, can I pay?","Yes, by card."'])
def test_a_whole_header_is_not_the_name_of_one_column(command, refusal, row):
    arguments = command("cloze:tiny", "faq.csv", f"question,answer\n{row}\n")
    message = refusal(*arguments, "--config.data.text_column=question,answer")
    assert "its columns begin ['question', 'answer']" in message
