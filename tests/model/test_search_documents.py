"""Searching whole files of prose by their passages, and by their words too."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import clozejax
from clozejax.io.options import ReadOptions
from clozejax.layers.pooling import normalize
from clozejax.retrieval import blocks
from clozejax.retrieval.bm25 import words_and_codes
from clozejax.retrieval.entries import read_entries
from clozejax.retrieval.passages import cut
from tests import samples

ANSWER = "The owl hoots by the river."
FILLER = "The cat purrs\nin the barn. " * 40
PAGES = {
    "a.md": "---\nkey: value\n---\n# The *dog*\n\nIt barks.\n\nThe owl hoots by\nthe river.\n",
    "b.html": "<title>Cats</title><style>p {}</style><p>The cat &amp; the <b>d</b>og.</p>",
    "c.txt": FILLER,
}


@pytest.fixture(scope="module")
def model(trained):
    return clozejax.load(trained("bert"))


@pytest.fixture
def pages(tmp_path):
    for name, contents in PAGES.items():
        (tmp_path / name).write_text(contents)
    return tmp_path


def texts(data, **options):
    return [x.text for x in read_entries(str(data), "documents", ReadOptions(**options))]


@pytest.mark.parametrize(
    ("name", "contents", "expected"),
    [
        ("a.txt", "One\ntwo  three.\n \n\nXK-\n40\n", "One two three.\n\nXK-40"),
        ("a.txt", "\ufeffOne\r\ntwo.\r\n\r\nThree.", "One two.\n\nThree."),
        ("README", "One\ntwo.", "One two."),
        ("a.md", "# A\n[b](c.html) *d*\ne\n\n- f\n- g", "A\n\nb d e\n\nf\n\ng"),
        ("a.md", "```sh\nsh -c x\n```\n\n    y\n\n<pre>z</pre>", "sh -c x\n\ny\n\nz"),
        ("a.md", "<!-- a -->\n\n|b|c|\n|-|-|\n|d|e|", "b\n\nc\n\nd\n\ne"),
        (
            "a.html",
            "<nav><a>Home</a></nav><h1>A</h1>\n\n    b<br>c<script>1<2</script>",
            "A\n\nb c",
        ),
        ("a.html", "<div role=navigation><div>a</div>b</div>c<footer>d</footer>", "c"),
        ("a.html", "<nav><nav>a</nav>b</nav><h1>c<a class=headerlink>¶</a></h1>", "c"),
        ("a.html", "<nav>a<main>b<![x]>c</main>", "bc"),
        ("a.md", "<Note kind={1 + 1}>\nText.\n\nMore.", "<Note kind={1 + 1}> Text.\n\nMore."),
        ("a.HTM", "<p>AT&T &lt;p&gt; caf&eacute;&nbsp;&#x41; 1 < 2", "AT&T <p> café A 1 < 2"),
        ("a.html", "<!DOCTYPE html><td title='>'>a<td>b<!-- c --><svg/>d", "a\n\nbd"),
    ],
)
def test_a_file_of_prose_is_one_document_as_it_reads(name, contents, expected, tmp_path):
    (tmp_path / name).write_bytes(contents.encode())
    assert texts(tmp_path) == [expected]


PARTS = ["a", "b-", "é", " ", "\t", "\n", "\r\n", "\n\n", "    ", "# ", "- ", "> ", "*", "`", "|"]
PARTS += [
    "```\n",
    "~~~",
    "<p>",
    "</p>",
    "<pre>",
    "</pre>",
    "<br>",
    "<b>",
    "<",
    "&",
    "&#233;",
    "&#0;",
]


@given(st.lists(st.sampled_from(PARTS), max_size=25), st.sampled_from(["text", "markdown", "html"]))
def test_every_letter_is_where_its_offsets_say(tmp_path_factory, parts, format):
    contents, path = "".join(parts), tmp_path_factory.getbasetemp() / "offsets"
    path.write_bytes(contents.encode())
    (document,) = read_entries(str(path), "documents", ReadOptions(input_format=format))
    for letter, start, end in zip(*document.prose, strict=True):
        if letter.isalpha():
            assert contents[start:end].replace("&#233;", "é") == letter


def test_a_txt_that_is_named_has_a_document_on_each_line_unless_the_format_is_given(tmp_path):
    (file := tmp_path / "a.txt").write_text("One\ntwo")
    assert texts(file) == texts(tmp_path, input_format="lines") == ["One", "two"]
    assert texts(file, input_format="text") == texts(tmp_path / "*.txt") == ["One two"]
    assert texts(file.rename(tmp_path / "a.md")) == ["One two"]


def test_a_format_of_prose_is_not_that_of_the_queries(model, pages, tmp_path_factory):
    (queries := tmp_path_factory.mktemp("queries") / "a.csv").write_text("id,query\nq,owl\n")
    (line,) = model.search(pages, queries, input_format="text")
    assert (line["query_id"], line["query"]) == ("q", "owl")


@pytest.mark.parametrize(
    "extra",
    [
        {"package.json": b'{"name": "site"}', "prices.csv": b"item,price\ncat,3\n"},
        {"Makefile": b"all:\n\ttrue\n", "logo": b"\x89PNG\xff\0", "font.ttf": b"\xff\0"},
    ],
)
def test_a_sites_settings_and_binary_files_are_no_documents(pages, extra):
    expected = texts(pages)
    for name, contents in extra.items():
        (pages / name).write_bytes(contents)
    assert texts(pages) == expected


def test_notes_that_look_like_judgments_are_documents(tmp_path):
    (tmp_path / "a.txt").write_text("Monday 3 March 2025\n")
    (tmp_path / "b.txt").write_text("Open\tevery day\n")
    assert texts(tmp_path) == ["Monday 3 March 2025", "Open every day"]


def test_other_kinds_of_file_in_a_folder_are_skipped_and_counted(pages):
    for name in ("site.css", "sitemap.xml"):
        (pages / name).write_text("<url>cat</url>")
    (pages / "index.wasm").write_bytes(b"\xff\0")
    (pages / "more.csv").write_text("text\nThe dog.\n")
    options = ReadOptions()
    assert len(list(read_entries(str(pages), "documents", options))) == len(PAGES) + 1
    (note,) = options.notes.messages
    assert note.startswith(f"3 file(s), such as {pages / 'index.wasm'}, are neither prose nor")
    with pytest.raises(clozejax.InputError, match=r"no documents: 1 file.*input_format='text'"):
        texts(pages / "*.css")


WORDS = ["The", "cat", "hippopotamus", "purrs.", "barn?", "night.\n\n", "dog\n\n", "我看。"]


@given(st.lists(st.sampled_from(WORDS), min_size=1, max_size=60), st.integers(1, 20))
def test_passages_fit_and_leave_no_word_out(tokenizer, words, size):
    text = " ".join(words)
    (tokens,), is_covered = tokenizer.encode([text]), np.array([x.isspace() for x in text])
    for start, end in cut(text, tokens, size):
        is_covered[start:end] = True
        # The bytes of one character count once.
        assert 0 < len({x for x in tokens.offsets[:, 1] if start < x <= end}) <= size
    assert is_covered.all()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("cat\n\nThe cat.\n\nThe dog?\n\ndog.", ["cat\n\nThe cat.", "The dog?\n\ndog."]),
        (
            "The cat in the barn. The dog. The owl at night. The cat.",
            ["The cat in the barn. The dog.", "The owl at night. The cat."],
        ),
        (
            "The cat. The dog. The owl. The barn.",
            ["The cat. The dog. The owl.", "The dog. The owl. The barn."],
        ),
    ],
    ids=["a heading goes with its paragraph", "between sentences", "no scrap at the end"],
)
def test_where_a_text_is_cut(tokenizer, text, expected):
    assert [text[a:b] for a, b in cut(text, tokenizer.encode([text])[0], 10)] == expected


def test_a_hit_gives_its_file_and_where_its_best_passage_is(trained, pages, cli):
    owl, cat = cli("search", trained("bert"), pages, "--query", ANSWER, "--query", "The cat")
    assert sorted(hit["doc_id"] for hit in cat["hits"]) == [str(pages / name) for name in PAGES]
    start = PAGES["a.md"].index("The owl")
    assert owl["hits"][0] == {
        "doc_id": str(pages / "a.md"),
        "score": pytest.approx(1, abs=1e-5),
        "text": ANSWER,
        "file": str(pages / "a.md"),
        "start": start,
        "end": start + len(ANSWER),
        "passage": ANSWER,
        "fields": {},
    }


def test_the_end_of_a_long_record_is_found_and_its_other_fields_come_back(model):
    long = {"id": "long", "text": f"{FILLER}\n\n{ANSWER}", "url": "/owls"}
    (line,) = model.search([{"id": "short", "text": "The owl hoots."}, long], ANSWER)
    hit = line["hits"][0]
    assert (hit["doc_id"], hit["file"], hit["fields"]) == ("long", None, {"url": "/owls"})
    assert hit["text"] == long["text"]
    assert hit["text"][hit["start"] : hit["end"]] == hit["passage"] == ANSWER


def test_queries_come_from_a_file_or_the_flag(trained, pages, refusal):
    search = "search", trained("bert"), pages
    assert "either QUERIES or --query" in refusal(*search)
    assert "either QUERIES or --query" in refusal(*search, pages / "c.txt", "--query", "a")


def test_a_code_is_a_word_as_well_as_its_parts():
    words = words_and_codes("The ＸＫ-40.1, a well-known 猫咪.")
    assert sorted(words) == sorted(["xk", "40", "1", "known", "猫", "咪", "xk-40.1"])


def test_a_hybrid_score_is_the_weighted_mean_of_two_standard_scores(model, monkeypatch):
    documents = ["cat cat barn", "dog barn", "owl", "cat river night owl", "hill"]
    cosines = normalize(model.embed(documents)) @ normalize(model.embed("cat"))[0]
    # Two of five documents have the word, and their mean length is 2.2.
    idf = math.log(1 + 3.5 / 2.5)
    bm25 = np.zeros(5)
    for at, count, length in [(0, 2, 3), (3, 1, 4)]:
        bm25[at] = idf * count * 2.2 / (count + 1.2 * (0.25 + 0.75 * length / 2.2))
    expected = sum(w * (x - x.mean()) / x.std() for w, x in [(0.7, cosines), (0.3, bm25)])
    for block_size in (2**20, 200):
        monkeypatch.setattr(blocks, "_MOST", block_size)
        line, blank, unmatched = model.search(documents, ["cat", "", "the"], hybrid=True)
        assert [hit["doc_id"] - 1 for hit in line["hits"]] == np.argsort(-expected).tolist()
        assert [hit["score"] for hit in line["hits"]] == pytest.approx(
            -np.sort(-expected), abs=1e-3
        )
    (by_meaning,) = model.search(documents, "the")
    assert [x["doc_id"] for x in unmatched["hits"]] == [x["doc_id"] for x in by_meaning["hits"]]
    assert not blank["hits"]


def test_hybrid_search_puts_an_exact_part_number_first(model):
    numbers = [f"{a}-{b}-{c}" for a in "AB" for b in range(10, 16) for c in range(10, 16)]
    records = [{"id": number, "text": f"The cat {number}"} for number in numbers]
    lines = model.search(records, numbers, 1, hybrid=True)
    assert [line["hits"][0]["doc_id"] for line in lines] == numbers


@pytest.mark.slow
@samples.needs_real_data
def test_a_published_model_finds_answers_in_help_pages(tmp_path):
    model = clozejax.load("hf:sentence-transformers/all-MiniLM-L6-v2")
    (tmp_path / "long.txt").write_text(FILLER * 20 + "Spare keys are kept\nat the front desk.")
    folders = f"{samples.REAL_DATA.parent / 'cases/search/help-pages'},{tmp_path}"
    questions = ["Can I get a refund on a gift card?", "Where do I get a spare key?"]
    gift, key = (line["hits"][0] for line in model.search(folders, questions))
    assert gift["passage"] == "Exceptions\n\nGift cards are not refundable."
    assert key["passage"].endswith("Spare keys are kept at the front desk.")
