"""Which files are read, and in which format."""

import os
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from clozejax.errors import InputError
from clozejax.io.detect import Guess, detect
from clozejax.io.find import find_sources
from clozejax.io.formats import Format
from clozejax.io.options import ReadOptions
from clozejax.retrieval.entries import read_entries


def source_of(path, contents):
    path.write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    return find_sources(str(path))[0]


@pytest.mark.parametrize(
    ("name", "contents", "input_format", "expected"),
    [
        ("a.txt", "a,b\n", "", Format.LINES),
        ("a.CSV", "text\n", "", Format.CSV),
        ("a.csv", "text\n", "lines", Format.LINES),
        ("a.txt", "text\n", "tsv", Format.TSV),
        ("wiki_00", '{"text": "a"}\n{"text": "b"}\n', "", Format.JSON_LINES),
        ("notes", '{"text": "a"}\nis JSON\n', "", Format.LINES),
        ("a.jsonl", '[{"text": "a"}]', "", Format.JSON),
        ("a.json", '{"text": "a"}\n{"text": "b"}\n', "", Format.JSON_LINES),
        ("a.json", '{"data": []}\n', "", Format.JSON),
        ("a.parquet", b"PAR1\xff", "", Format.PARQUET),
    ],
)
def test_the_format_comes_from_the_options_the_name_or_the_first_lines(
    tmp_path, name, contents, input_format, expected
):
    source = source_of(tmp_path / name, contents)
    assert detect(source, ReadOptions(input_format=input_format)) == expected


def test_a_guess_is_tried_only_in_place_of_the_formats_that_it_names(tmp_path):
    guesses = [Guess(Format.BRACKETS, lambda head: head.first_line.startswith("("))]
    formats = [
        detect(source_of(tmp_path / name, text), ReadOptions(), guesses)
        for name, text in [("a.txt", "\n(S a)"), ("b.txt", "S a"), ("c.csv", "(S a)")]
    ]
    assert formats == [Format.BRACKETS, Format.LINES, Format.CSV]


@given(st.lists(st.text("aé(", min_size=1, max_size=3).map(lambda x: x * 3000), min_size=1))
def test_looking_into_a_pipe_loses_nothing(tmp_path_factory, lines):
    os.mkfifo(path := tmp_path_factory.mktemp("pipe") / "fifo")
    writer = threading.Thread(target=path.write_bytes, args=["\n".join(lines).encode()])
    writer.start()
    (source,), options, seen = find_sources(str(path)), ReadOptions(), []
    for _ in range(2):
        detect(source, options, [Guess(Format.CONLL, lambda head: seen.append(head.first_line))])
    assert [record.fields["text"] for record in source.records(options)] == lines
    assert [line.rstrip("\n") for line in seen] == lines[:1] * 2
    writer.join()


@pytest.mark.parametrize("lines_before", [0, 3, 5000])
def test_a_byte_that_does_not_decode_is_refused_with_its_line(tmp_path, lines_before):
    source = source_of(tmp_path / "a.txt", "é ok\r\n".encode() * lines_before + b"caf\xe9\nmore\n")
    with pytest.raises(InputError, match=f"a.txt, line {lines_before + 1}: not utf-8"):
        list(source.records(ReadOptions()))


def test_a_picture_or_a_document_in_a_folder_is_skipped_and_counted(tmp_path):
    for name in ("a.txt", "logo.PNG", "report.docx", "train.pt"):
        (tmp_path / name).write_bytes(b"\x89text")
    for data in (tmp_path, tmp_path / "*"):
        options = ReadOptions()
        assert [x.path.name for x in find_sources(str(data), options)] == ["a.txt", "train.pt"]
        assert "2 file(s), such as" in "".join(options.notes.messages)
    with pytest.raises(InputError, match=r"report\.docx: a \.docx file is not text"):
        list(find_sources(str(tmp_path / "report.docx"))[0].records(ReadOptions()))
    with pytest.raises(InputError, match=r"no files to read\. 1 file"):
        find_sources(str(tmp_path / "*.PNG"))


def documents(path, contents, **options):
    path.write_text(contents)
    return [(x.id, x.text) for x in read_entries(str(path), "documents", ReadOptions(**options))]


def test_a_search_takes_no_header_for_a_document(tmp_path):
    path, table = tmp_path / "a.tsv", "sku\tdescription\nA1\tthe lamp broke\nA2\tnice fan\n"
    with pytest.raises(InputError, match=r"no header names.*'sku', 'description'"):
        documents(path, table)
    expected = [("A1", "the lamp broke"), ("A2", "nice fan")]
    assert documents(path, table, id_column="sku", text_column="description") == expected
    assert documents(path, table.replace("sku", "id")) == expected
    assert documents(path, "lamp\tit broke\nfan\tit is nice\n")[0] == ("lamp", "it broke")


@pytest.mark.parametrize(
    ("name", "contents", "text"),
    [
        ("a.tsv", '1\t"a ""big"" lamp"\n2\tnice fan\n', 'a "big" lamp'),
        ("a.tsv", '1\ta 12" lamp\n2\t"so nice\n', 'a 12" lamp'),
        ("a.jsonl", '{"title": NaN, "text": "lamp"}\n', "lamp"),
        ("a.jsonl", '{"title": "Red", "text": "lamp"}\n', "Red lamp"),
    ],
)
def test_a_document_has_its_text_without_quoting_or_a_missing_title(tmp_path, name, contents, text):
    assert documents(tmp_path / name, contents)[0][1] == text
