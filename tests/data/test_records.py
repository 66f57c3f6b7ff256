import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st

from clozejax.data.records import read_records
from clozejax.errors import InputError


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
        ("id,body\n1,a\n", r"no header names a column 'text'.*id.*body.*--text-column"),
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
