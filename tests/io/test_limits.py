"""A small file that expands is read in little memory, or refused before it fills it."""

import datetime
import gzip
import subprocess
import sys
import tracemalloc

import openpyxl
import pyarrow
import pyarrow.feather
import pyarrow.parquet
import pytest

from clozejax.errors import InputError
from clozejax.io import limits
from clozejax.io.file_source import FileSource
from clozejax.io.options import ReadOptions

TABLE = [["text", "label"], ["good kettle", "pos"], ["bad kettle", "neg"]]


def rows(path):
    return [record.fields for record in FileSource.at(path).records(ReadOptions())]


@pytest.fixture
def low_limit(monkeypatch):
    """Lets a compressed file expand to 1 MiB, so that the tests' own files can be small."""
    monkeypatch.setattr(limits, "_ALWAYS_ALLOWED", 2**20)


def workbook(path, strays, other_sheet=False):
    book = openpyxl.Workbook()
    for row in TABLE:
        book.active.append(row)
    sheet = book.create_sheet("Notes") if other_sheet else book.active
    for address in strays:
        sheet[address] = "x"
    book.save(path)
    return path


@pytest.mark.parametrize("address", ["XFD5000", "Z1048576", "XFD1048576"])
def test_a_stray_cell_is_read_without_the_empty_space_before_it(tmp_path, address):
    *table, stray = rows(workbook(tmp_path / "a.xlsx", [address]))
    assert table == [dict(zip(TABLE[0], row, strict=True)) for row in TABLE[1:]]
    assert list(stray.values()) == ["", "", "x"]


def test_a_stray_cell_on_a_sheet_that_is_not_read_changes_nothing(tmp_path):
    path = workbook(tmp_path / "a.xlsx", ["A1", "XFD1048576"], other_sheet=True)
    assert [row["text"] for row in rows(path)] == ["good kettle", "bad kettle"]


def test_cells_scattered_over_a_whole_sheet_are_refused(tmp_path):
    strays = [f"{openpyxl.utils.get_column_letter(30 * n)}{30 * n}" for n in range(1, 300)]
    with pytest.raises(InputError, match="scattered as far as MFZ8970"):
        rows(workbook(tmp_path / "a.xlsx", strays))


@pytest.mark.parametrize("as_dictionary", [False, True])
@pytest.mark.parametrize("name", ["a.parquet", "a.feather"])
def test_a_value_that_a_small_file_repeats_is_refused(tmp_path, low_limit, name, as_dictionary):
    column = pyarrow.DictionaryArray.from_arrays([0] * 256, ["a " * 2**17])
    table = pyarrow.table({"text": column if as_dictionary else column.dictionary_decode()})
    write = pyarrow.parquet.write_table if name == "a.parquet" else pyarrow.feather.write_feather
    write(table, tmp_path / name, compression="zstd")
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=r"expand to more than .* the limit"):
            rows(tmp_path / name)
        assert tracemalloc.get_traced_memory()[1] < 2**23
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("a.json.gz", b"[" + b'{"text":""},' * 10**6 + b"{}]"),
        ("a.json.gz", b'{"data":[' + b"{}," * 10**6 + b"{}]}"),
        ("a.jsonl.gz", b'{"text":""}\n' * 10**6),
        ("a.csv.gz", b"text\n" + b"a\n" * 10**6),
    ],
    ids=["array", "object", "lines", "table"],
)
def test_compressed_text_that_expands_hugely_is_refused(tmp_path, low_limit, name, contents):
    (tmp_path / name).write_bytes(gzip.compress(contents))
    with pytest.raises(InputError, match="expand to more than"):
        rows(tmp_path / name)


def test_ordinary_text_may_expand_past_what_is_always_allowed(tmp_path, low_limit):
    lines = "".join(f'{{"text": "The cat purrs {n * n} times."}}\n' for n in range(40_000))
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(lines.encode()))
    assert len(rows(tmp_path / "a.jsonl.gz")) == 40_000


def test_nanoseconds_in_an_unused_column_need_no_pandas(tmp_path):
    times = pyarrow.array([1_000_000_001], pyarrow.timestamp("ns"))
    table = {
        "text": ["a"],
        "at": times,
        "all": pyarrow.ListArray.from_arrays([0, 1], times),
        "about": pyarrow.StructArray.from_arrays([times], ["at"]),
        "took": pyarrow.array([5], pyarrow.duration("ns")),
    }
    pyarrow.parquet.write_table(pyarrow.table(table), tmp_path / "a.parquet")
    program = (
        "import sys\n"
        "class NoPandas:\n"
        "    def find_spec(self, name, *rest):\n"
        "        if name == 'pandas': raise ImportError(name)\n"
        "sys.meta_path.insert(0, NoPandas())\n"
        "from clozejax.io.find import find_sources\n"
        "from clozejax.io.options import ReadOptions\n"
        "(record,) = find_sources(sys.argv[1])[0].records(ReadOptions())\n"
        "print(record.get('at'), record.get('all')[0], record.get('about')['at'])"
    )
    printed = subprocess.check_output([sys.executable, "-c", program, tmp_path / "a.parquet"])
    assert printed.decode().split() == [datetime.datetime(1970, 1, 1, 0, 0, 1).isoformat()] * 3
