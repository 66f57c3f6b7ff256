import bz2
import gzip
import io
import json
import lzma
import textwrap

import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clozejax.corpus.corpus import Corpus
from clozejax.corpus.examples import LONGEST_EXAMPLE, split_examples
from clozejax.corpus.python_docs import write_python_docs
from clozejax.errors import InputError
from clozejax.io import files, limits
from clozejax.io.notes import Notes
from clozejax.io.options import ReadOptions
from clozejax.model.texts import as_texts, read_texts
from tests import samples

CLEAN = "First paragraph, with an é.\n\nSecond one. It goes on.\n"
EXAMPLES = ["First paragraph, with an é.", "Second one. It goes on."]
RECORD = json.dumps({"id": "7", "title": "First", "text": CLEAN}) + "\n"


def zstd(text):
    return pyarrow.compress(text.encode(), "zstd", asbytes=True)


def examples(source, **options):
    return [passage.text for passage in Corpus.of(str(source), ReadOptions(**options))]


def split(text, by_line=False):
    return list(split_examples(io.StringIO(text), by_line, "text"))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("bom.txt", b"\xef\xbb\xbf" + CLEAN.encode()),
        ("crlf.txt", CLEAN.replace("\n", "\r\n").encode()),
        ("unended", CLEAN.rstrip().encode()),
        ("wrapped.md", CLEAN.replace(", ", ",\n").replace(". ", ".\n  ").encode()),
        ("spaces.txt", CLEAN.replace("\n\n", "\n \t\n\n").encode()),
        ("separators.txt", CLEAN.replace(" with ", "\u2028\u2028with\x85\x0c").encode()),
        ("packed.txt.gz", gzip.compress(CLEAN.encode(), mtime=0)),
        ("records.jsonl", json.dumps({"id": 1, "text": CLEAN}).encode() + b"\n\n"),
        ("records.JSON.gz", gzip.compress(json.dumps({" Text": CLEAN}).encode(), mtime=0)),
        ("packed.BZ2", bz2.compress(CLEAN[:9].encode()) + bz2.compress(CLEAN[9:].encode())),
        ("packed.txt.xz", lzma.compress(CLEAN.encode())),
        ("packed.txt.zst", zstd(CLEAN[:9]) + zstd(CLEAN[9:])),
        ("records.jsonl.zst", zstd(RECORD)),
        ("wiki_00", RECORD.encode()),
        ("wiki_00.bz2", bz2.compress(RECORD.encode())),
        ("part-1.txt", b"\xef\xbb\xbf" + RECORD.encode() + b'{"text": null}\n'),
        ("array.json", json.dumps([{"text": CLEAN}], indent=1).encode()),
        ("array", json.dumps([{"text": CLEAN}, {"text": float("nan")}]).encode()),
        ("packed.lzma", lzma.compress(CLEAN.encode(), lzma.FORMAT_ALONE)),
        ("table.csv", f'id,text\n1,"{CLEAN}"\n'.encode()),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert examples(tmp_path / name) == EXAMPLES


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("latin.txt", b"fine\ncaf\xe9\n", r"latin.txt, line 2: not utf-8.*data.encoding"),
        ("wide.txt", "text".encode("utf-16-le"), r"wide.txt, line 1: .*NUL.*encoding"),
        ("empty.txt", b" \n\n", "holds no text"),
        ("cut.txt.gz", gzip.compress(CLEAN.encode(), mtime=0)[:-9], "cut.txt.gz: cannot be read"),
        (
            "packed",
            gzip.compress(CLEAN.encode(), mtime=0),
            "packed, line 1: not utf-8.*file is compressed.*that extension",
        ),
        ("a.csv.zip", b"PK\3\4\x14\0\xeb\xeb", r"a.csv.zip: a \.zip file is not text"),
        ("cut.zst", zstd(CLEAN)[:-9], "cut.zst: cannot be read"),
        ("cut.bz2", bz2.compress(CLEAN.encode())[:-9], "cut.bz2: cannot be read"),
        ("plain.xz", CLEAN.encode(), "plain.xz: cannot be read"),
        ("plain.parquet", CLEAN.encode(), "plain.parquet: cannot be read as Parquet"),
        ("plain.xlsx", CLEAN.encode(), "plain.xlsx: cannot be read as a spreadsheet"),
        ("number.jsonl", b'{"text": 1}\n', "line 1: 'text' must be a string"),
        ("part-0", b'{"body": "a"}\n', r"line 1: has no field 'text', only \['body'\]"),
        ("bad.jsonl", b'{"text": "a"}\n{"text": \n', "bad.jsonl, line 2: not one JSON object"),
        ("other.jsonl", b'{"body": "a"}\n', r"line 1: has no field 'text', only \['body'\]"),
        ("half.jsonl", b'{"text": "\\ud83d"}\n', "line 1: .*half of a character"),
    ],
)
def test_a_bad_file_is_refused_with_its_name_line_and_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        examples(tmp_path / name)


def test_another_encoding_can_be_named(tmp_path):
    (tmp_path / "a.txt").write_text(CLEAN, encoding="cp1252")
    assert examples(tmp_path / "a.txt", encoding="cp1252") == EXAMPLES


def test_folders_globs_and_lists_give_each_file_once_in_order(tmp_path):
    for name in ("b.txt", "a, [1].txt", "sub/c.txt", ".hidden", ".git/d.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    assert examples(tmp_path) == ["a, [1].txt", "b.txt", "sub/c.txt"]
    assert examples(tmp_path / "a, [1].txt") == ["a, [1].txt"]
    assert examples(f"{tmp_path}/**/c.*, {tmp_path}/b.txt,{tmp_path}/sub") == ["sub/c.txt", "b.txt"]
    with pytest.raises(InputError, match="nothing matches"):
        examples(tmp_path / "*.jsonl")
    (tmp_path / "void").mkdir()
    with pytest.raises(InputError, match="holds no files"):
        examples(tmp_path / "void")


def test_wikiextractors_tags_get_a_warning(tmp_path):
    (tmp_path / "wiki_00").write_text('<doc id="1" title="Owl">\nOwl\n\nIt hoots.\n</doc>\n')
    examples(tmp_path / "wiki_00", notes=(notes := Notes()))
    assert "--json" in "".join(notes.messages)


def test_prose_that_quotes_json_is_prose(tmp_path):
    (tmp_path / "notes").write_text('{"text": "a"}\nis a record.\n')
    assert examples(tmp_path) == ['{"text": "a"} is a record.']


def test_null_texts_are_empty_and_counted(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"text": null}\n{"text": "a"}\n' * 2)
    notes = Notes()
    assert examples(tmp_path, notes=notes) == ["a", "a"]
    assert "null in 2 record(s)" in "".join(notes.messages)
    texts = read_texts(str(tmp_path), ReadOptions()).checked()
    assert [x.text for x in texts] == ["", "a", "", "a"]


@pytest.mark.parametrize("pattern", ["", "/**", "/**/*.txt", "/*"])
def test_a_loop_of_links_is_read_once_and_a_workdir_never(tmp_path, pattern):
    ours = {"format_version": 2, "description": {}, "data": {}, "steps": 1, "finished": True}
    for folder, record in (("run", ours), ("sub", {"text": "theirs"})):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "run.json").write_text(json.dumps(record))
        (tmp_path / folder / "log.txt").write_text(folder)
    (tmp_path / "top.txt").write_text("top")
    for link, target in (("a", "."), ("b", "."), ("sub/up", "..")):
        (tmp_path / link).symlink_to(target)
    found = sorted(examples(f"{tmp_path}{pattern}"))
    assert found == ["sub", *["theirs"] * ("txt" not in pattern), "top"]


@pytest.mark.parametrize("pattern", ["run", "*/*", "*/*.txt,*/*/*"])
def test_a_runs_own_files_are_no_text_however_they_are_reached(tmp_path, monkeypatch, pattern):
    ours = {"format_version": 2, "description": {}, "data": {}, "steps": 1, "finished": True}
    (tmp_path / "run/model").mkdir(parents=True)
    for name in ("run.json", "report.html", "model/tokenizer.json", "mine.txt"):
        (tmp_path / "run" / name).write_text(json.dumps(ours) if name == "run.json" else name)
    monkeypatch.chdir(tmp_path)
    assert examples(pattern) == ["mine.txt"]


def test_a_line_or_a_text_past_its_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "LONGEST_LINE", 40)
    monkeypatch.setattr(limits, "LONGEST_TEXT", 20)
    for length, message in ((21, "limit for one text is 20"), (41, "longer than 40 characters")):
        (tmp_path / "a.txt").write_text("short\n" + "x" * length)
        with pytest.raises(InputError, match=f"a.txt, line 2: .*{message}"):
            read_texts(str(tmp_path), ReadOptions()).checked()
    with pytest.raises(InputError, match=r"texts\[1\]: .*limit for one text"):
        read_texts(as_texts(["short", "x" * 21], "texts"), ReadOptions()).checked()
    assert examples(tmp_path) == ["short " + "x" * 41]


def test_a_key_selects_one_example_per_line():
    assert split("one\ntwo\u2028still two\n\nthree", True) == ["one", "two still two", "three"]


@pytest.mark.parametrize("wrapping", ["one line", "wrapped", "line per paragraph"])
def test_prose_without_blank_lines_is_cut_at_sentence_ends(wrapping):
    paragraphs = samples.prose(600).strip().split("\n\n")
    line = " ".join(paragraphs)
    text = {
        "one line": line,
        "wrapped": textwrap.fill(line),
        "line per paragraph": "\n".join(paragraphs),
    }
    found = split(text[wrapping])
    assert " ".join(found) == line
    assert len(found) > 2
    assert all(part.endswith(".") and len(part) <= 2 * LONGEST_EXAMPLE for part in found)


def test_a_word_of_a_megabyte_comes_through_whole_in_bounded_pieces():
    found = split("x" * 2**20)
    assert "".join(found) == "x" * 2**20
    assert max(map(len, found)) <= 2 * LONGEST_EXAMPLE


@given(
    st.lists(st.sampled_from(["a", "B. ", " ", "\n", "\n\n", "。", "y" * 3000, " " * 5000])),
    st.booleans(),
)
def test_no_character_is_lost_or_moved(parts, by_line):
    text = "".join(parts)
    assert "".join("".join(split(text, by_line)).split()) == "".join(text.split())


@pytest.mark.long
def test_the_demo_holds_out_whole_documents_and_repeats_no_paragraph(tmp_path):
    write_python_docs(tmp_path)
    train, valid = (examples(tmp_path / f"{part}.jsonl") for part in ("train", "valid"))
    assert len(set(train + valid)) == len(train) + len(valid)
    assert 200 < len(valid) < len(train) / 5
    names = [json.loads(line)["name"] for path in tmp_path.iterdir() for line in path.open()]
    assert len(set(names)) == len(names)
    assert {"assert", "argparse.py"} <= set(names)
