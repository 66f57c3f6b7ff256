"""The tasks' readers, on files as people save them."""

import json
import re

import numpy as np
import pytest

from clozejax.errors import InputError
from clozejax.io.find import find_sources
from clozejax.io.options import ReadOptions
from clozejax.model.nbest import read_nbest
from clozejax.retrieval.bm25 import bm25_scores
from clozejax.tasks import TASKS
from clozejax.tasks.classify.labels import several_labels
from clozejax.tasks.settings import Columns
from tests.samples import REAL_DATA, needs_real_data


def read(task, source, **settings):
    parts = TASKS[task].reader(**settings).read(find_sources(str(source)))
    return [example for examples in parts.values() for example in examples]


@pytest.fixture
def saved(tmp_path):
    def save(name, text):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return save


WORDS, TAGS = ("#", "New\u00a0York", "#tag"), ["O", "B-LOC", "O"]
SWAG = ",sent1,sent2,ending1,ending0,label\n7,It rains.,She,stays.,runs.,1\n"
RACE = {"article": "A.", "questions": ["He  _  ."], "options": [["x", "y"]], "answers": ["B"]}
SQUAD = {
    "context": "a b a",
    "qas": [{"question": "q", "answers": [{"text": "a", "answer_start": 3}]}],
}


@pytest.mark.parametrize(
    ("task", "name", "text", "texts", "label"),
    [
        (
            "classify",
            "a.csv",
            "\ufeffMy data\r\n\r\n Label ;TEXT\r\nNA;null\r\n;\r\n",
            ("null",),
            "NA",
        ),
        ("classify", "a.tsv", 'label\tsentence\tquestion\n1\t"so\tq', ("q", '"so'), "1"),
        (
            "classify",
            "cola.tsv",
            "gj04\t0\t*\tThey drank the pub.\n",
            ("They drank the pub.",),
            "0",
        ),
        ("classify", "a.jsonl", '{"premise": "a", "hypothesis": "b", "label": 0}', ("a", "b"), 0),
        ("regress", "a.csv", "text;score\na;-1,5\n", ("a",), -1.5),
        ("regress", "a.tsv", "text\tlabel\na\t5.000\n", ("a",), 5.0),
        (
            "tag",
            "a.txt",
            "-DOCSTART- O\n\n# x O\nNew\u00a0York x B-LOC\n#tag  x O\n \t\n",
            WORDS,
            TAGS,
        ),
        ("tag", "a.conll", "# id = 1\r\n#\tO\r\nNew\u00a0York\tB-LOC \r\n#tag\tO", WORDS, TAGS),
        ("tag", "a.jsonl", json.dumps({"tokens": WORDS, "ner_tags": TAGS}), WORDS, TAGS),
        ("choice", "a.csv", SWAG, ("It rains.", "She runs.", "She stays."), 1),
        ("choice", "1.txt", json.dumps(RACE, indent=2), ("A.", "He x .", "He y ."), 1),
        (
            "choice",
            "a.jsonl",
            '{"text": "t", "options": ["x", "y"], "label": "y"}',
            tuple("txy"),
            1,
        ),
        (
            "qa",
            "a.json",
            json.dumps({"data": [{"paragraphs": [SQUAD]}]}),
            ("q", "a b a"),
            [("a", 4)],
        ),
        ("qa", "a.csv", "question,context,answer\nq,a b,b\n", ("q", "a b"), [("b", 2)]),
        (
            "qa",
            "b.csv",
            "question,context,answer,answer_start\nq,a a,a,2\n",
            ("q", "a a"),
            [("a", 2)],
        ),
        ("rank", "a.tsv", "query\ttext\tlabel\nq\td\t2.0\n", ("q", "d"), 2),
    ],
)
def test_a_file_as_people_save_it_is_read(task, name, text, texts, label, saved):
    (example,) = read(task, saved(name, text))
    field = {"tag": "tags", "qa": "answers", "rank": "grade"}.get(task, "label")
    assert (example.texts, getattr(example, field)) == (texts, label)


@pytest.mark.parametrize(
    ("task", "name", "text", "message"),
    [
        ("classify", "a.csv", "text,label\n", "a.csv holds no examples"),
        ("classify", "a.csv", "text,kind\na,b\n", "line 2: has no field 'label'"),
        ("classify", "a.jsonl", '{"body": "a"}', "line 1: has no 'text', only"),
        ("regress", "a.csv", "text,label\na,nan\n", "line 2: expected a plain number"),
        ("regress", "a.csv", 'text,label\na,3\nb,"1,234"\n', "line 3: it is not clear"),
        ("regress", "a.csv", "text;label\na;12.500\nb;950\n", "line 2: it is not clear"),
        ("rank", "a.csv", "Query ID,query,text,label\n,q,d,1\n", "line 2: its query, query_id"),
        ("tag", "a.conll", "a O\nb\n", "line 2: has 1 column(s), the lines above 2"),
        ("tag", "a.jsonl", '{"words": ["a", "b"], "tags": ["O"]}', "has 2 words"),
        ("choice", "a.jsonl", '{"text": "t", "options": ["x", "y"], "label": 2}', "none of its 2"),
        ("parse", "a.ptb", "(S (N a))\n(S\n (N a)\n", "line 2: the tree that starts here lacks 1"),
        ("parse", "a.ptb", "(S (N a)))\n", "line 1: ')' stands outside"),
        ("qa", "a.csv", "question,context,answer\nq,a,b\n", "line 2: the answer 'b' is not in"),
        ("qa", "a.json", '{\n"data": [,]}', "line 2: not JSON"),
        ("rank", "a.csv", "query,text,label\nq,d,1\nq,d,0\n", "line 3: has the same query and"),
        ("rank", "a.qrels", "1 0 d 1\n", "There are no documents"),
    ],
)
def test_a_bad_file_is_refused_with_its_place_and_cause(task, name, text, message, saved):
    with pytest.raises(InputError, match=re.escape(message)):
        read(task, saved(name, text))


def test_a_named_column_must_exist_but_a_saved_one_is_only_tried_first(saved):
    path, mine = saved("a.csv", "text,label\na,1\n"), Columns("body", "", "", 1)
    assert read("classify", path, columns=mine)[0].texts == ("a",)
    with pytest.raises(InputError, match="no header names a column 'body'"):
        read("classify", path, options=ReadOptions(text_column="body"))


@pytest.mark.parametrize(
    ("task", "text", "words"),
    [
        ("tag", "Go  home, 小猫.\n\n", [("Go", "home", ",", "小", "猫", "."), ()]),
        ("tag", "Go O\nhome B-LOC\n\n", [("Go", "home")]),
        ("parse", "(See) it's so\n", [("(", "See", ")", "it", "'s", "so")]),
        ("parse", "(S (N a)\n (N b))\n", [("a", "b")]),
    ],
)
def test_raw_text_is_told_from_an_annotated_file(task, text, words, saved):
    assert [example.texts for example in read(task, saved("a.txt", text), labelled=False)] == words


TREC = {
    "all.xml": "<DOC><DOCNO> a </DOCNO><TEXT>red &amp; fox</TEXT></DOC>\n"
    "<DOC><DOCNO>b</DOCNO>owl</DOC>",
    "asked": "<top>\n<num> Number: 051\n<title> Topic: owl\n<desc> more\n</top>",
    "judged": "51 0 b 1\r\n51 0 gone 2\r\n",
}
BEIR = {
    "corpus.jsonl": '{"_id": "a", "title": "red", "text": "& fox"}\n{"_id": "b", "text": "owl"}',
    "queries.jsonl": '{"_id": "51", "text": "owl"}\n{"_id": "52", "text": "unjudged"}',
    "qrels/test.tsv": "query-id\tcorpus-id\tscore\n51\tb\t1\n51\tgone\t2\n",
}
MARCO = {
    "collection.tsv": "a\tred & fox\nb\towl\n",
    "queries.tsv": "qid\ttext\n51\towl\n",
    "j": TREC["judged"],
}


@pytest.mark.parametrize("files", [TREC, BEIR, MARCO])
def test_a_collection_gives_candidates_from_bm25_or_from_a_run(files, saved, tmp_path):
    for name, text in files.items():
        saved(name, text)
    examples = read("rank", tmp_path)
    assert [(example.texts, example.grade) for example in examples] == [
        (("owl", "owl"), 1),
        (("owl", "red & fox"), 0),
    ]
    first = examples[0]
    assert (first.query_id, first.doc_id, first.judgments) == ("51", "b", {"b": 1, "gone": 2})
    saved("first", "51 Q0 b 1 0.5 x\n51 Q0 a 2 0.7 x\n")
    assert [example.doc_id for example in read("rank", tmp_path, options=ReadOptions(depth=1))] == [
        "a"
    ]


def test_bm25_equals_its_formula():
    (scores,) = bm25_scores(["owl owl fox", "fox", ""], ["the Owl"])
    expected = np.log(1 + 2.5 / 1.5) * 2 * 2.2 / (2 + 1.2 * (0.25 + 0.75 * 3 / (4 / 3)))
    np.testing.assert_allclose(scores, [expected, 0, 0])


def test_an_espnet_folder_is_read_in_order_of_rank_with_its_references(saved, tmp_path):
    for rank, text in ((10, "u-1 C\n"), (1, "u-1 A B\nu-2\n"), (2, "u-1 B\r\n")):
        saved(f"{rank}best_recog/text", text)
        ids = [line.split()[0] for line in text.splitlines()]
        saved(
            f"{rank}best_recog/score", "".join(f"{i} tensor(-{rank}., device='x')\n" for i in ids)
        )
    saved("ref.trn", "A (NOISE)\t(s-u-1)\n (s-u-2)\n")
    first, second = read_nbest(str(tmp_path))
    assert (first.texts, first.scores) == (["A B", "B", "C"], [-1, -2, -10])
    assert (first.reference, second.texts, second.reference) == ("A (NOISE)", [""], "")


@needs_real_data
@pytest.mark.parametrize(
    ("task", "source", "count", "texts"),
    [
        ("classify", "glue/CoLA/dev.tsv", 1043, 1),
        ("classify", "glue/SST-2/dev.tsv", 872, 1),
        ("classify", "glue/MRPC/train.tsv", 3668, 2),
        ("regress", "glue/STS-B/train.tsv", 5749, 2),
        ("classify", "glue/QQP/dev.tsv", 160, 2),
        ("classify", "glue/MNLI/train.tsv", 480, 2),
        ("classify", "glue/MNLI/dev_*.tsv", 2, 2),
        ("classify", "glue/QNLI/dev.tsv", 1000, 2),
        ("classify", "glue/RTE/train.tsv", 2490, 2),
        ("classify", "glue/WNLI/train.tsv", 635, 2),
        ("tag", "ner/wnut17/wnut17train.conll", 3394, 27),
        ("tag", "ner/wikigold", 1696, 15),
        ("choice", "multiple-choice/race/dev", 369, 5),
        ("choice", "multiple-choice/swag", 91, 5),
        ("parse", "trees/gum/dev.ptb", 1575, 1),
        ("qa", "qa/squad2/train.json", 4199, 2),
        ("qa", "qa/xquad", 3033, 2),
        ("rank", "ranking/cranfield", 18000, 2),
    ],
)
def test_the_published_files_are_read_whole(task, source, count, texts):
    examples = read(task, REAL_DATA / source)
    assert (len(examples), len(examples[0].texts)) == (count, texts)


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("She made a U-turn\n", 1),
        ("Take I-95\nSend E-mail\n", 2),
        ("-DOCSTART- O\n\nGo O\n", 1),
        ("# id = 1\nThe DT\ncat NN\nsat VBD\nup RP\n. .\n", 1),
    ],
)
def test_a_sentence_that_ends_like_a_tag_is_still_a_sentence(text, count, saved):
    examples = read("tag", saved("a.txt", text), labelled=False)
    assert (len(examples), "tags" in examples[0].record.fields) == (count, text[0] in "-#")


def test_an_answer_with_two_readings_is_refused_unless_its_form_settles_it(saved):
    race = RACE | {"options": [["B", "A"]], "answers": ["A"]}
    numbers = {"text": "t", "options": ["1", "2"], "label": 1}
    assert [read("choice", saved("a.json", json.dumps(x)))[0].label for x in (race, numbers)] == [
        0,
        1,
    ]
    with pytest.raises(InputError, match="one option's text, and another's index"):
        read("choice", saved("a.csv", "text,option_a,option_b,label\nt,1,2,1\n"))


def test_lists_of_labels_in_a_cell():
    cells = ["a; b c", """['a', "b c"]""", "[1, 2]", "[]", ""]
    assert [several_labels(cell, "") for cell in cells] == [["a", "b c"]] * 2 + [["1", "2"], [], []]


def test_predicting_takes_unjudged_queries_too_and_a_models_own_columns(saved, tmp_path):
    for name, text in BEIR.items():
        saved(name, text)
    assert {example.query_id for example in read("rank", tmp_path, labelled=False)} == {"51", "52"}
    flat = saved("flat.jsonl", '{"asked": "q", "body": "d", "label": 1}')
    assert read("rank", flat, columns=Columns("asked", "body"))[0].texts == ("q", "d")


def test_n_best_lists_may_be_a_json_array(tmp_path):
    (tmp_path / "a.json").write_text('[\n{"hyps": [{"text": "a", "score": -1}]}\n]')
    assert [(x.texts, x.scores) for x in read_nbest(str(tmp_path / "a.json"))] == [(["a"], [-1])]
