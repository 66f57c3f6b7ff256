import csv
import datetime

import pandas as pd
import pyarrow
import pyarrow.csv
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clozejax.errors import InputError
from clozejax.io.memory import MemorySource
from clozejax.io.notes import Notes
from clozejax.io.options import ReadOptions
from tests.io.reading import read_records


def read(folder, name, content):
    (folder / name).write_text(content, encoding="utf-8", newline="")
    return [(record.get("id"), record.text("text")) for record in read_records(folder / name)]


@pytest.mark.parametrize(
    "content",
    [
        'id,text\n1.0,NA\n2,"a, b"\n',
        '\ufeff ID , Text \r\n1.0,NA\r\n2,"a, b"',
        "id;text\n1.0;NA\n;\n\n2;a, b\n",
        'My survey, 2024\n\nid,text,\n1.0,NA,\n2,"a, b",\n',
        "text\tid\nNA\t1.0\na, b\t2\n",
    ],
)
def test_a_table_as_people_save_it_reads_like_a_clean_one(tmp_path, content):
    assert read(tmp_path, "t.csv", content) == [("1.0", "NA"), ("2", "a, b")]


def test_an_empty_text_in_a_table_of_one_column_keeps_its_place(tmp_path):
    (tmp_path / "t.csv").write_text("\n" * 12 + 'text\na\n""\n\nb\n')
    assert [record.text("text") for record in read_records(tmp_path / "t.csv")] == ["a", "", "b"]


def test_quotes_in_a_tsv_are_text(tmp_path):
    content = 'id\ttext\n1\t"open\n2\tnull\n3\tshut"\n'
    assert read(tmp_path, "t.tsv", content) == [("1", '"open'), ("2", "null"), ("3", 'shut"')]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,body\n1,a\n", r"no header names a column 'text'.*id.*body.*`text_column`"),
        ("id,type\n1,image\n2,text\n3,text\n", "no header names a column 'text'"),
        ("id,text\n1,a\n2,b,c\n", "line 3: has 3 fields, but the header has 2"),
        ('id,text\n1,"open\n2,b\n', "line 2: a quote is out of place"),
        ("id,text,Text\n1,a,b\n", "line 1: two columns have the same name"),
    ],
)
def test_an_ambiguous_table_is_refused_with_its_line(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, "t.csv", content)


@given(st.lists(st.text('ab ,;"\n\t\u2028é', max_size=12), max_size=15), st.sampled_from(",;"))
def test_whatever_a_spreadsheet_writes_is_read_back(tmp_path_factory, texts, delimiter):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([("id", "text"), *enumerate(texts)])
    assert [record.text("text") for record in read_records(path)] == texts


def with_csv(**dialect):
    def write(frame, path):
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, **dialect).writerows([frame.columns, *frame.values])

    return write


def with_arrow(write):
    return lambda frame, path: write(pyarrow.Table.from_pandas(frame), path)


def arrow_stream(table, path):
    with pyarrow.ipc.new_stream(path, table.schema) as stream:
        stream.write(table)


def with_pandas(method, **options):
    return lambda frame, path: getattr(frame, method)(path, **options)


WRITERS = {
    "excel.csv": with_csv(),
    "unix.csv": with_csv(dialect="unix"),
    "bars.csv": with_csv(delimiter="|", quoting=csv.QUOTE_NONNUMERIC),
    "excel.tsv": with_csv(dialect="excel-tab"),
    "all.tsv": with_csv(delimiter="\t", quoting=csv.QUOTE_ALL),
    "indexed.csv": with_pandas("to_csv"),
    "marked.csv": with_pandas("to_csv", sep=";", encoding="utf-8-sig", index=False),
    "pandas.tsv.xz": with_pandas("to_csv", sep="\t"),
    "lines.jsonl.bz2": with_pandas("to_json", orient="records", lines=True),
    "indented.json": with_pandas("to_json", orient="records", indent=2, force_ascii=False),
    **{
        f"{orient}.json": with_pandas("to_json", orient=orient)
        for orient in ("records", "columns", "index", "split", "table")
    },
    "pandas.parquet": with_pandas("to_parquet"),
    "pandas.feather": with_pandas("to_feather"),
    "pandas.xlsx": with_pandas("to_excel", startrow=2, startcol=1),
    "arrow.csv": with_arrow(pyarrow.csv.write_csv),
    "arrow.parquet": with_arrow(pyarrow.parquet.write_table),
    "stream.arrow": with_arrow(arrow_stream),
}
PIECES = [
    "a",
    "é",
    "猫",
    " ",
    ",",
    ";",
    "|",
    '"',
    "'",
    "\\",
    "\t",
    "\n",
    "\u2028",
    "NA",
    "1.0",
    "[",
]
CELLS = st.lists(st.sampled_from(PIECES), max_size=6).map("".join)
# A spreadsheet keeps no cell that is only white space.
CELLS = CELLS.filter(lambda cell: not cell.isspace())


@pytest.mark.parametrize("name", WRITERS)
@settings(max_examples=15)
@given(st.lists(st.tuples(CELLS, st.integers(-1, 3)), min_size=1, max_size=6))
def test_records_come_back_the_same_from_every_container(tmp_path_factory, name, rows):
    frame = pd.DataFrame(rows, columns=["text", "label"]).assign(id="x")
    path = tmp_path_factory.getbasetemp() / name
    WRITERS[name](frame, path)
    for records in (read_records(path), MemorySource.of(frame, "frame").records(ReadOptions())):
        found = [(record.text("text"), int(record.get("label"))) for record in records]
        assert found == rows


def test_a_spreadsheet_reads_as_its_csv_and_says_which_sheet(tmp_path):
    rows = {"text": [42, "a"], "label": [1.0, None], "ok": True, "day": datetime.date(2020, 1, 2)}
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame({"About": ["notes"]}).to_excel(book, sheet_name="Read me")
        pd.DataFrame(rows).to_excel(book, sheet_name="Data", index=False)
    notes = Notes()
    first, second = read_records(tmp_path / "a.xlsx", notes=notes)
    assert first.fields == {"text": "42", "label": "1", "ok": "TRUE", "day": "2020-01-02"}
    assert (second.fields["label"], second.where) == ("", f"{tmp_path}/a.xlsx, row 3")
    assert "['Read me'] in" in "".join(notes.messages)


def test_a_long_cell_is_read_and_the_processs_own_limit_stays(tmp_path):
    before = csv.field_size_limit()
    assert read(tmp_path, "t.csv", f"id,text\n1,{'x' * 2**18}\n") == [("1", "x" * 2**18)]
    assert csv.field_size_limit() == before
