import json
import tracemalloc

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import clozejax
from clozejax.io.options import ReadOptions
from clozejax.layers.pooling import normalize
from clozejax.main import main
from clozejax.retrieval import blocks
from clozejax.retrieval.entries import Entry, read_entries
from clozejax.retrieval.neighbours import Best, similarities
from clozejax.retrieval.search import Searcher
from tests import samples
from tests.tasks import sets

DOCUMENTS = [x["text"] for x in sets.records("classify")]
QUERIES = ["The cat purrs", "by the river"]
CRANFIELD = samples.REAL_DATA / "ranking/cranfield"


@pytest.fixture(scope="module")
def model(trained):
    return clozejax.load(trained("bert"))


@pytest.fixture
def files(tmp_path):
    (tmp_path / "documents.txt").write_text("\n".join(["", *DOCUMENTS]))
    (tmp_path / "queries.txt").write_text("\n".join([QUERIES[0], " ", QUERIES[1]]))
    return tmp_path / "documents.txt", tmp_path / "queries.txt"


def ranked(lines, field="doc_id"):
    return [[hit[field] for hit in line["hits"]] for line in lines]


@given(
    st.lists(st.integers(1, 9), min_size=1, max_size=5),
    st.integers(1, 12),
    st.sampled_from(["dot", "euclidean"]),
    st.integers(0, 99),
)
def test_blocks_give_what_one_stable_sort_gives(sizes, top, similarity, seed):
    # Small whole numbers, so that there are ties and no rounding.
    vectors = np.random.default_rng(seed).integers(-2, 3, (3 + sum(sizes), 2)).astype(np.float32)
    queries, documents = vectors[:3], vectors[3:]
    best = Best.empty(3)
    for block in np.split(np.arange(len(documents)), np.cumsum(sizes)[:-1]):
        found = similarities(queries, documents[block], similarity)(slice(3))
        best = best.merged(found, np.tile(block, (3, 1)), top)
    distances = np.linalg.norm(queries[:, None] - documents, axis=-1)
    scores = queries @ documents.T if similarity == "dot" else -distances
    order = np.argsort(-scores, kind="stable")[:, :top]
    np.testing.assert_array_equal(best.indices_QK, order)
    np.testing.assert_allclose(best.scores_QK, np.take_along_axis(scores, order, 1))


def test_hits_are_the_highest_cosines_of_embed_s_vectors(model, trained, files, cli, capsys):
    arguments = ["search", trained("bert"), *files, "--top", "3", "--query-prompt", "The owl "]
    first, blank, last = lines = cli(*arguments)
    assert [line["query_id"] for line in lines] == [1, 2, 3]
    assert (first["query"], blank["hits"]) == (QUERIES[0], [])
    cosines = (
        normalize(model.embed([f"The owl {x}" for x in QUERIES]))
        @ normalize(model.embed(DOCUMENTS)).T
    )
    for line, own in zip([first, last], cosines, strict=True):
        assert line["hits"] == [
            {"doc_id": at + 2, "score": pytest.approx(own[at], abs=1e-5), "text": DOCUMENTS[at]}
            | {"file": str(files[0]), "start": 0, "end": len(DOCUMENTS[at])}
            | {"passage": DOCUMENTS[at], "fields": {}}
            for at in np.argsort(-own)[:3]
        ]
    assert model.search(*files, 3, query_prompt="The owl ") == lines
    assert model.search(DOCUMENTS, []) == []

    assert main([*map(str, arguments), "--format", "trec"]) == 0
    run, hit = capsys.readouterr().out.splitlines(), last["hits"][1]
    assert (len(run), run[4]) == (6, f"3 Q0 {hit['doc_id']} 2 {hit['score']:.9g} clozejax")


def test_embed_takes_a_prompt_and_normalises(model, trained, files, cli, refusal, tmp_path):
    arguments = ["embed", trained("bert"), files[1], "--out", tmp_path / "out.npy"]
    cli(*arguments, "--prompt", "The owl ", "--normalize")
    vectors = model.embed([f"The owl {x}" for x in QUERIES])
    expected = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    np.testing.assert_allclose(np.load(tmp_path / "out.npy")[::2], expected, atol=1e-5)
    assert "no prompt 'title'" in refusal(*arguments, "--prompt-name", "title")


def test_vectors_are_cached_by_model_and_prompt(model, tmp_path, monkeypatch):
    def entries(searcher, **options):
        assert len(ranked(searcher.search(DOCUMENTS, QUERIES, 99, **options))[0]) == len(DOCUMENTS)
        return len(list(tmp_path.glob("vectors/*/vectors.npy")))

    monkeypatch.setenv("CLOZEJAX_CACHE", str(tmp_path))
    assert [entries(model, cache=False), entries(model), entries(model)] == [0, 1, 1]
    assert entries(model, document_prompt="a ") == 2
    assert entries(model.with_params(jax.tree.map(lambda x: 2 * x, model.params))) == 3
    expected = model.search(DOCUMENTS, QUERIES)
    for file in tmp_path.glob("vectors/*/vectors.npy"):
        file.write_bytes(file.read_bytes()[:-4] + b"oops")
    assert model.search(DOCUMENTS, QUERIES) == expected


def test_memory_is_bounded_and_an_edit_costs_only_its_own_block(tmp_path, monkeypatch):
    def cut(documents):
        return [[(0, len(document.text))] for document in documents]

    def embed(texts):
        embedded.append(len(texts))
        return np.array([[float(text.split()[0])] + [1.0] * 63 for text in texts], np.float32)

    def search(numbers):
        embedded.clear()
        documents = (Entry(at, f"{at} {'word ' * 50}") for at in numbers)
        tracemalloc.start()
        (hits,) = searcher.hits(documents, len(numbers), ["1"], 2)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert [hit["doc_id"] for hit in hits] == [numbers[-1], numbers[-2]]
        return sum(embedded) - 1, peak

    for name, size in {"_LEAST": 2**14, "_GROWTH": 2**14, "_MOST": 2**16}.items():
        monkeypatch.setattr(blocks, name, size)
    embedded, searcher = [], Searcher(blocks.Indexer(cut, embed, ("", ""), tmp_path), embed, "dot")
    (count, small), (_, large) = search(range(500)), search(range(5000))
    assert count == 500 and large < 2 * small
    assert search(range(5000))[0] == 0
    assert 0 < search(range(7, 5000))[0] < 500


@pytest.mark.parametrize(
    ("name", "content", "options", "expected"),
    [
        ("a.txt", "x\ty\n\n<b> z", {}, [(1, "x\ty"), (2, ""), (3, "<b> z")]),
        ("a.txt", "<b>x</b>\ny", {}, [(1, "<b>x</b>"), (2, "y")]),
        ("a.tsv", "7\tx y\n9\tz\n", {}, [("7", "x y"), ("9", "z")]),
        ("a.tsv", "id\ttext\n7\tx\n", {}, [("7", "x")]),
        ("a.csv", "Title,Body\nt,x\n,y\n", {}, [(1, "t x"), (2, "y")]),
        ("a.csv", "url,title,a\nu,t,x\n", {"text_column": "a", "id_column": "url"}, [("u", "x")]),
        ("a.jsonl", '{"_id": 7, "title": "", "text": "x"}', {}, [(7, "x")]),
        ("a", "<DOC><DOCNO>7</DOCNO>\nx</DOC>\n<DOC><DOCNO>9</DOCNO>y</DOC>", {}, ["7x", "9y"]),
    ],
)
def test_documents_are_read_with_their_ids(name, content, options, expected, tmp_path):
    (tmp_path / name).write_text(content)
    found = read_entries(str(tmp_path / name), "documents", ReadOptions(**options))
    assert [(x.id, x.text) for x in found] == list(map(tuple, expected))


def test_mistakes_are_refused(model, trained, files, refusal, tmp_path):
    for records, fault in [
        ([{"id": 1, "text": "a"}, {"id": "1", "text": "b"}], r"documents\[1\]: its id '1'"),
        ([{"id": [1], "text": "a"}], "an id is text or a whole number"),
        ([{"answer": "a"}], "Name another with `text_column`"),
        ([" "], "holds no text"),
        ("The cat purrs.", "no such file"),
    ]:
        with pytest.raises(clozejax.InputError, match=fault):
            model.search(records, QUERIES)
    with pytest.raises(clozejax.InputError, match="above 0"):
        model.search(DOCUMENTS, QUERIES, 0)
    with pytest.raises(clozejax.InputError, match="takes a cross-encoder"):
        model.search(DOCUMENTS, QUERIES, rerank=model)
    spaced = sets.write(tmp_path / "spaced.jsonl", [{"id": "a b", "text": "The"}])
    assert "has a space" in refusal("search", trained("bert"), spaced, files[1], "--format", "trec")


def test_a_collection_is_measured_beside_bm25(model, trained, cli, tmp_path):
    (tmp_path / "corpus.tsv").write_text("".join(f"d{at}\t{x}\n" for at, x in enumerate(DOCUMENTS)))
    (tmp_path / "queries.tsv").write_text("q1\towl hill\nq2\tcat\nunjudged\tdog\n")
    (tmp_path / "qrels.txt").write_text("q1 0 d18 1\nq2 0 d5 1\n")
    (measured,) = cli("evaluate", trained("bert"), tmp_path, "--depth", "5")
    first, second, _ = ranked(model.search(tmp_path, tmp_path, 5))
    ranks = [hits.index(x) + 1 for hits, x in ((first, "d18"), (second, "d5")) if x in hits]
    assert (measured["documents"], measured["queries"]) == (20, 2)
    assert (measured["mrr"], measured["recall"]) == (sum(1 / x for x in ranks) / 2, len(ranks) / 2)
    # BM25 puts the one owl on a hill first, and the five cats before any dog.
    assert measured["bm25"] == dict.fromkeys(["ndcg@10", "ndcg@20", "map", "mrr", "recall"], 0.5)


@pytest.mark.ci
def test_a_folder_s_prompts_and_a_cross_encoder_give_sentence_transformers_order(tmp_path):
    from sentence_transformers import CrossEncoder, SentenceTransformer, util

    from tests.store import peers

    peers.save_peer(tmp_path / "bare", "bert", "AutoModel")
    peers.save_peer(tmp_path / "head", "bert", "AutoModelForSequenceClassification", num_labels=1)
    prompts = {"query": "the cat ", "document": "all day "}
    peer = SentenceTransformer(str(tmp_path / "bare"), prompts=prompts, similarity_fn_name="dot")
    peer.save(str(tmp_path / "saved"), create_model_card=False)
    vectors = peer.encode_query(QUERIES), peer.encode_document(DOCUMENTS)
    expected = util.semantic_search(*vectors, top_k=6, score_function=peer.similarity)
    model = clozejax.load(tmp_path / "saved")
    found = model.search(DOCUMENTS, QUERIES, 6)
    assert ranked(found) == [[hit["corpus_id"] + 1 for hit in hits] for hits in expected]

    reranked = model.search(DOCUMENTS, QUERIES, 2, rerank=tmp_path / "head", depth=6)
    for before, after in zip(found, reranked, strict=True):
        (texts,) = ranked([before], "text")
        order = CrossEncoder(str(tmp_path / "head")).rank(before["query"], texts, top_k=2)
        assert [(hit["text"], hit["first_stage"]) for hit in after["hits"]] == [
            (texts[x["corpus_id"]], before["hits"][x["corpus_id"]]["score"]) for x in order
        ]


@pytest.mark.slow
@samples.needs_real_data
def test_a_published_model_ranks_cranfield_as_sentence_transformers_does(cli, tmp_path):
    from sentence_transformers import SentenceTransformer, util

    name = "sentence-transformers/all-MiniLM-L6-v2"
    documents = read_entries(str(CRANFIELD), "documents", ReadOptions())
    # The peer reads only the start of a longer one.
    documents = [entry for entry in documents if len(entry.text) < 1000][:100]
    (file := tmp_path / "some.jsonl").write_text(
        "\n".join(json.dumps({"id": entry.id, "text": entry.text}) for entry in documents)
    )
    lines, peer = (
        cli("search", f"hf:{name}", file, CRANFIELD / "cran.qry.xml"),
        SentenceTransformer(name),
    )
    vectors = peer.encode([x["query"] for x in lines]), peer.encode([x.text for x in documents])
    expected = util.semantic_search(*vectors)
    assert ranked(lines) == [[documents[x["corpus_id"]].id for x in hits] for hits in expected]
