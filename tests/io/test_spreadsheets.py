"""Workbooks give every visible row, and the CSV that we write reads back as its records."""

import csv

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clozejax.corpus.corpus import Corpus
from clozejax.corpus.digests import Digests
from clozejax.disk.cache import Cache
from clozejax.errors import InputError
from clozejax.io.csv_output import csv_lines
from clozejax.io.options import ReadOptions
from tests.io.reading import read_records

HEADER = ["Text", "topic"]


def workbook(path, sheets, hidden=(), merged=()):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
        if name in hidden:
            sheet.sheet_state = hidden[name]
        for cells in merged:
            sheet.merge_cells(cells)
    book.save(path)
    return path


def cells(path, **options):
    return [(x.get("text"), x.get("topic")) for x in read_records(path, **options)]


MONTHS = {
    "Old": [HEADER, ["stale", "x"]],
    "May": [HEADER, ["a", "x"]],
    "Key": [["x", "means yes"]],
    "Secret": [HEADER, ["hidden", "x"]],
    "Empty": [],
    "June": [["Tickets"], [], ["topic", "TEXT", "remark"], ["y", "b", "late"]],
}
HIDDEN = {"Old": "hidden", "Secret": "veryHidden"}


def test_every_visible_sheet_with_the_header_is_read(tmp_path):
    path = workbook(tmp_path / "a.xlsx", MONTHS, HIDDEN)
    assert cells(path) == [("a", "x"), ("b", "y")]
    assert list(read_records(path))[1].where == f"{path}, sheet 'June', row 4"


def test_a_corpus_has_every_sheet_unless_its_run_began_with_one(tmp_path):
    path, digests = str(workbook(tmp_path / "a.xlsx", MONTHS, HIDDEN)), Digests(Cache(tmp_path))
    now, before = Corpus.of(path), Corpus.of(path, ReadOptions(legacy=True))
    assert ([x.text for x in now], [x.text for x in before]) == (["a", "b"], ["stale"])
    assert now.identity(digests.of(now)) != before.identity(digests.of(before))


def test_a_merged_cell_belongs_to_each_row_that_it_covers(tmp_path):
    rows = [
        ["Tickets"],
        [],
        HEADER,
        ["a", "x"],
        ["b"],
        ["c"],
        ["d"],
        ["Part two"],
        ["e", "y"],
        ["f"],
    ]
    path = workbook(tmp_path / "a.xlsx", {"S": rows}, merged=["A1:B2", "B4:B6", "A8:B8", "B9:B99"])
    texts = ["a", "b", "c", "d", "Part two", "e", "f"]
    assert cells(path) == list(zip(texts, ["x", "x", "x", "", "", "y", "y"], strict=True))


@pytest.mark.parametrize(
    ("sheets", "column", "message"),
    [
        ({"Train": [HEADER], "Test set": [HEADER]}, "text", "are different splits"),
        ({"A": [HEADER], "B": [["text", "theme"]]}, "text", "have different columns"),
        ({"A": [["a", "x"]], "B": [["b", "y"]]}, "1", "no header shows which"),
    ],
)
def test_sheets_that_may_not_be_one_table_are_refused(tmp_path, sheets, column, message):
    with pytest.raises(InputError, match=f"{message}.*Hide the sheets"):
        list(read_records(workbook(tmp_path / "a.xlsx", sheets), [column]))


def written(path, rows):
    path.write_text("".join(f"{line}\n" for line in csv_lines(rows)), "utf-8")
    return path


signs = st.text("'=+-@＝ \t\n\",1a", min_size=1, max_size=5).filter(str.strip)


@given(st.lists(st.tuples(signs, signs), min_size=1, max_size=4))
def test_our_csv_reads_back_as_its_records_and_holds_no_formula(tmp_path_factory, rows):
    results = [({"text": text, "-n": "1"}, {"topic": topic}) for text, topic in rows]
    path = written(tmp_path_factory.getbasetemp() / "ours.csv", results)
    assert [x.fields for x in read_records(path)] == [a | b for a, b in results]
    with path.open(encoding="utf-8-sig", newline="") as file:
        starts = {cell.strip()[0] for row in csv.reader(file) for cell in row}
    assert not starts & set("=+@＝")


def test_predictions_that_a_spreadsheet_saved_again_lose_their_guards_too(tmp_path):
    ours = written(tmp_path / "a.csv", [({"text": "=2"}, {"topic": "+", "probability": 1})])
    plain = tmp_path / "b.csv"
    plain.write_text(ours.read_text("utf-8-sig").replace(",", ";"))
    book = workbook(tmp_path / "a.xlsx", {"S": [x.split(";") for x in plain.read_text().split()]})
    assert cells(plain) == cells(book) == [("=2", "+")]
    assert cells(ours, legacy=True) == [("'=2", "'+")]


def test_an_apostrophe_in_anyone_elses_table_is_text(tmp_path):
    (tmp_path / "a.csv").write_text("text,topic\n'@al hi',x\n")
    assert cells(tmp_path / "a.csv") == [("'@al hi'", "x")]


def test_a_sheet_that_may_go_on_with_the_table_is_refused_and_one_of_notes_is_not(tmp_path):
    table = [["text", "label"], ["a cat", "pet"]]
    notes = workbook(tmp_path / "notes.xlsx", {"Data": table, "About": [["Collected in May"]]})
    assert [record.fields["text"] for record in read_records(notes)] == ["a cat"]
    more = workbook(tmp_path / "more.xlsx", {"Data": table, "More": [["a dog", "pet"]]})
    with pytest.raises(
        InputError, match="'More' has rows like those of 'Data', but not its header"
    ):
        list(read_records(more))


@pytest.mark.parametrize(("number", "style"), [(-1e20, "yyyy-mm-dd"), (1e10, "[h]:mm:ss")])
def test_a_number_that_no_date_can_hold_is_read_or_refused_with_the_cause(tmp_path, number, style):
    book = openpyxl.Workbook()
    book.active.append(["text", "when"])
    book.active.append(["a", number])
    book.active["B2"].number_format = style
    book.save(path := tmp_path / "a.xlsx")
    try:
        assert [record.text("text") for record in read_records(path)] == ["a"]
    except InputError as error:
        assert "formatted as a date or a time" in str(error)
