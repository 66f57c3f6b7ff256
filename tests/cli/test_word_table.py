import csv
import io

import pytest

from clozejax.main import main


@pytest.fixture
def table(trained, capsys):
    def read(path, *flags):
        model = str(trained("cloze"))
        capsys.readouterr()
        assert main(["score", model, str(path), "--format", "csv", *flags]) == 0
        return list(csv.reader(io.StringIO(capsys.readouterr().out.removeprefix("\ufeff"))))

    return read


def test_each_word_has_a_row_with_its_items_columns(table, trained, cli, tmp_path):
    (path := tmp_path / "items.csv").write_text(
        'item,word,text\n1,cat,"The cat, too."\n2,none,\n3,owl,=owl hoots\n'
    )
    header, *rows = table(path, "--words")
    assert header == ["item", "input_word", "position", "word", "surprisal"]
    assert [row[:-1] for row in rows] == [
        ["1", "cat", "1", "The"],
        ["1", "cat", "2", "cat,"],
        ["1", "cat", "3", "too."],
        ["3", "owl", "1", "'=owl"],
        ["3", "owl", "2", "hoots"],
    ]
    lines = cli("score", trained("cloze"), path, "--words")
    assert [float(row[-1]) for row in rows] == [x["surprisal"] for y in lines for x in y["words"]]
    assert [row[3] for row in table(path, "--split-punctuation")[1:4]] == ["The", "cat", ","]


def test_texts_without_words_still_have_a_header(table, tmp_path):
    (path := tmp_path / "blank.txt").write_text("\n \n")
    assert table(path, "--words") == [["position", "word", "surprisal"]]


def test_csv_needs_words(trained, refusal, tmp_path):
    assert "Give --words" in refusal("score", trained("cloze"), tmp_path, "--format", "csv")
