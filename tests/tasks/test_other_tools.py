"""Labelled data as other tools write it: each kind is read rightly, or refused with a way out."""

import json
import re

import numpy as np
import pandas as pd
import pytest

from clozejax.errors import InputError
from clozejax.io.cells import parse_cell
from clozejax.io.find import as_data, find_sources
from clozejax.io.notes import Notes
from clozejax.io.options import ReadOptions
from clozejax.spec.keys import DataSpec
from clozejax.tasks import TASKS
from clozejax.tasks.data import read_task_data


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def labelled(*labels):
    return lines(*({"text": f"text {at}", "label": label} for at, label in enumerate(labels)))


class Read:
    """What training reads from files, which are given as {name: content}, or from records."""

    def __init__(self, folder, task, train, multi_label=False, **keys):
        if type(train) is dict:
            for name, content in train.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(content.encode())
            train = folder / next(iter(train)) if len(train) == 1 else folder
        self.task, self.source, notes = TASKS[task], as_data(train, "train"), Notes(logged=False)
        spec = DataSpec(**keys)
        reader = self.task.reader(spec.read_options(notes), multi_label=multi_label)
        self.data = read_task_data(reader, self.source, spec.valid)
        self.records = json.loads(json.dumps(reader.describe(self.data.train)))
        self.skipped, self.notes = notes.skipped.total(), "\n".join(notes.messages)

    def column(self, name):
        return [record[name] for record in self.records]

    def again(self, labelled, source=None, **settings):
        """As `evaluate` or `predict` reads them, with what a model would remember."""
        reader = self.task.reader(labelled=labelled, columns=self.data.columns, **settings)
        return list(reader.examples(find_sources(source or self.source)))


@pytest.fixture
def read(tmp_path):
    return lambda *arguments, **keys: Read(tmp_path, *arguments, **keys)


TEXTS, PAIR = ['Tea, "please"', "No more"], ["yes", "no"]
ROWS = [{"text": text, "label": label} for text, label in zip(TEXTS, PAIR, strict=True)]


@pytest.mark.parametrize(
    ("files", "keys"),
    [
        ({"a.tsv": '"text"\t"label"\n"Tea, ""please"""\t"yes"\n"No more"\t"no"\n'}, {}),
        ({"a.tsv": 'text\tlabel\n"Tea, ""please"""\tyes\nNo more\tno\n'}, {}),
        ({"a.tsv": '"text"\t"label"\n"1"\t"Tea, \\"please\\""\t"yes"\n"2"\t"No more"\t"no"\n'}, {}),
        ({"a.csv": 'label,text\nyes, "Tea, ""please"""\nno, No more\n'}, {}),
        ({"a.txt": 'label\ttext\nyes\tTea, "please"\nno\tNo more\n'}, {}),
        ({"a.csv": 'label, text\nyes, "Tea, ""please"""\nno, No more\n'}, {}),
        ({"a.csv": 'text,label\n"Tea, ""please""",yes\n\ufeffText, label\nNo more,no\n'}, {}),
        (
            {"a.csv": 'yes;"Tea, ""please"""\nno;No more\n'},
            {"text_column": "2", "label_column": "1"},
        ),
        ({"a": 'Tea, "please"\tyes\nNo more\tno\n'}, {"text_column": "1", "label_column": "2"}),
        ({"a.json": json.dumps({"data": ROWS})}, {}),
        ({"a.json": json.dumps({"text": TEXTS, "label": PAIR})}, {}),
        ({"a.tsv": '__label__yes\tTea, "please"\n__label__no\tNo more\n'}, {}),
        ({"a.txt": json.dumps(ROWS, indent=1)}, {}),
        ({"a.json": json.dumps({"version": 2, "examples": ROWS})}, {}),
        ({"a.jsonl": "".join("\ufeff" + lines(row) for row in ROWS)}, {}),
        ({"part-0.json": lines(*ROWS), "_SUCCESS": "", "~$a.xlsx": "\0", "Thumbs.db": "\0"}, {}),
        ({"a.ft": '__label__yes Tea, "please"\n\nNo more __label__no\n'}, {}),
    ],
)
def test_a_table_in_any_dialect_gives_the_same_examples_to_training_and_predicting(
    read, files, keys
):
    found = read("classify", files, **keys)
    assert (found.column("text"), found.column("label")) == (TEXTS, PAIR)
    assert [example.label for example in found.again(True)] == PAIR
    assert [example.texts[0] for example in found.again(False) if example.texts[0]] == TEXTS


def test_quotes_round_a_whole_text_stay_where_no_writer_would_have_added_them(read):
    for other in ('a "b"', "plain"):
        found = read("classify", {"a.tsv": f'text\tlabel\n"Go"\t1\n{other}\t0\n'})
        assert found.column("text") == ['"Go"', other]


def test_excel_quotes_the_cells_with_a_comma_though_tabs_part_them(read):
    found = read("classify", {"a.txt": 'text\tlabel\n"a, b"\t1\nc\t0\n'})
    assert found.column("text") == ["a, b", "c"]


def test_a_number_is_a_columns_place_though_a_cell_holds_it(read):
    found = read("classify", {"a.csv": "2,b\n1,a\n"}, text_column="2", label_column="1")
    assert found.records == [{"text": "b", "label": "2"}, {"text": "a", "label": "1"}]


def test_a_folder_for_each_class(read, tmp_path):
    files = {"up/1.txt": "Good.\n\nVery.\n", "down/1": "Bad.", "unsup/1": "Hm.", "README": "x"}
    found = read("classify", files)
    assert found.records == [
        {"text": "Bad.", "label": "down"},
        {"text": "Good.\n\nVery.", "label": "up"},
    ]
    assert found.skipped == 2
    with pytest.raises(InputError, match="Give one of them"):
        read("classify", {"test/up/1.txt": "Fine.", "test/down/1.txt": "Poor."})


SEVERAL, NAMES = [["news", "sport"], [], ["sport"]], {"labels": "news,sport"}


@pytest.mark.parametrize(
    ("files", "keys"),
    [
        ({"a.jsonl": labelled([1, 1], [0, 0], [0, 1])}, NAMES),
        ({"a.jsonl": labelled([1.0, 1.0], [False, False], None, [0, 1])}, NAMES),
        ({"a.jsonl": labelled([0, 1], [], [1])}, NAMES),
        ({"a.jsonl": labelled([1, 1], [0, 0], [-1, -1], [0, 1])}, NAMES),
        ({"a.jsonl": labelled([1, 1], [-1, -1], [-1, 1])}, NAMES),
        ({"a.jsonl": labelled(["true", "True"], ["false", "false"], ["false", "true"])}, NAMES),
        ({"a.jsonl": labelled("1;1", "0.0,0.0", "0,1")}, NAMES | {"multi_label": True}),
        ({"a.jsonl": labelled({"news": 1, "sport": True}, {"news": 0.0}, {"sport": 1})}, {}),
        ({"a.csv": 'text,labels\na,[1 1]\nb,[0. 0.]\nc,"[0, 1]"\n'}, NAMES),
        ({"a.csv": "text,labels\na,['news' 'sport']\nb,[]\nx,\nc,\"('sport',)\"\n"}, {}),
        ({"a.jsonl": labelled("tensor([1., 1.])", "array([0, 0], dtype=int8)", "c(0, 1)")}, NAMES),
        ({"a.jsonl": labelled('c("news", "sport")', "character(0)", "sport")}, {}),
        ({"a.jsonl": labelled("frozenset({'news', 'sport'})", "set()", "{'sport'}")}, {}),
        ({"a.jsonl": labelled("[news, sport]", "[]", "[sport]")}, {}),
        ({"a.jsonl": labelled("{news,sport}", "{}", "{sport}")}, {}),
        ({"a.csv": "text,label\na,1 1\nb,0 0\nc,0 1\n"}, NAMES),
        ({"a.csv": "text,label\na,news;sport\nb,[]\nx,\nc,sport\n"}, {"multi_label": True}),
        (
            {"a.csv": "text,news,sport\na,1,TRUE\nb,0,0\nx,,\nc,,1\n"},
            {"label_column": "news, sport"},
        ),
        ({"a.csv": "text,news,sport\na,x,x\nb,0,\nx,,\nc,,x\n"}, {"label_column": "news,sport"}),
    ],
)
def test_several_labels_become_lists_of_names(read, files, keys):
    found = read("classify", files, **keys)
    assert found.column("label") == SEVERAL
    assert [example.label for example in found.again(True, multi_label=True)] == SEVERAL


def test_flags_without_names_are_named_by_position(read):
    found = read("classify", {"a.jsonl": labelled([0, 0, 1], [1, 0, 1])})
    assert (found.column("label"), found.data.columns.labels) == (
        [["2"], ["0", "2"]],
        tuple("012"),
    )


@pytest.mark.parametrize(
    ("labels", "keys", "kept"),
    [
        ([0, 1, 2, -1], {}, [0, 1, 2]),
        (["a", "-", "b", "-1", " ", None], {}, ["a", "b"]),
        ([1.0, float("nan"), 0.0], {}, [1.0, 0.0]),
        ([1, -1, 0], {"labels": "no,yes"}, ["yes", "no"]),
        ([-1, 1], {}, [-1, 1]),
        ([-1, 0, 1], {}, [-1, 0, 1]),
        ([-2, -1, 0, 2], {}, [-2, -1, 0, 2]),
        (["[a]", "[b c]", "c(1)", "set(x)"], {}, ["[a]", "[b c]", "c(1)", "set(x)"]),
        (["+", "-", "0"], {}, ["+", "-", "0"]),
        ([-1, 0, 1, 2], {"labels": "-1,0,1,2"}, [-1, 0, 1, 2]),
    ],
)
def test_rows_without_a_label_are_counted_and_still_predicted(read, labels, keys, kept):
    found = read("classify", {"a.jsonl": labelled(*labels)}, **keys)
    assert (found.column("label"), found.skipped) == (kept, len(labels) - len(kept))
    assert len(found.again(False)) == len(labels)


@pytest.mark.parametrize(
    ("task", "content"),
    [
        ("regress", "text,score\na,1.5\nb,\n"),
        ("choice", "text,A,B,answer\nt,x,y,B\nu,x,y,\n"),
        ("choice", "text,option1,option2,label\nt,x,y,1\nu,x,y,-1\n"),
        ("rank", "query,text,label\nq,a,1\nq,b,\n"),
        ("parse", "text,tree\na,(S (N a))\nb,\n"),
        ("tag", "text,label\nAl,\"[[0, 2, 'P']]\"\nBo,\nAl is,[]\n"),
    ],
)
def test_every_task_skips_a_blank_label(read, task, content):
    found = read(task, {"a.csv": content})
    with_tabs = pd.read_csv(found.source, dtype=str).to_csv(sep="\t", index=False)
    assert task == "parse" or read(task, {"a.txt": with_tabs}).records == found.records
    assert (found.skipped, len(found.again(False))) == (1, len(found.records) + 1)


def test_a_missing_label_is_not_taken_from_another_column(read):
    found = read("classify", {"a.jsonl": labelled("a", "b") + lines({"text": "c", "score": 3})})
    assert (found.column("label"), found.skipped) == (["a", "b"], 1)


def test_only_accepted_annotations_are_read(read):
    verdicts = [("a", "accept"), ("b", "reject"), ("c", "ignore"), ("d", "accept")]
    rows = lines(*({"text": "t", "label": label, "answer": answer} for label, answer in verdicts))
    assert read("classify", {"a.jsonl": rows}).column("label") == ["a", "d"]
    assert len(read("classify", {"a.jsonl": rows}, label_column="answer").records) == 4
    assert read("classify", {"a.jsonl": rows + labelled("e")}).column("label") == ["a", "d", "e"]
    sheet = "text,label,Answer\nt,a,Accepted\nt,b,REJECT \nt,c,accept\n"
    assert read("classify", {"a.csv": sheet}).column("label") == ["a", "c"]
    spans = [
        {"start": n, "end": n + 1, "label": x, "answer": x}
        for n, x in ((0, "accept"), (2, "reject"))
    ]
    assert read("tag", [{"text": "a b", "spans": spans}]).column("tags") == [["B-accept", "O"]]


@pytest.mark.parametrize(
    "record",
    [
        {"choices": {"text": ["x", "y"], "label": ["1", "2"]}, "answerKey": "2"},
        {"options": {"A": "x", "B": "y"}, "answer": "B"},
        {"options": {"b": "x", "a": "y"}, "answer_key": "A"},
        {"options": {"0": "x", "2": "y"}, "answer": 2.0},
        {"options": "['x' 'y']", "label": "1"},
        {
            "question": {
                "stem": "Which?",
                "choices": [{"text": "x", "label": "A"}, {"text": "y", "label": "B"}],
            },
            "answerKey": "B",
        },
    ],
)
def test_options_with_keys(read, record):
    found = read("choice", [{"question": "Which?"} | record])
    assert found.records == [{"text": "Which?", "options": ["x", "y"], "label": 1}]


@pytest.mark.parametrize("name", ["passage", "premise"])
def test_the_text_that_a_question_is_about_is_read(read, name):
    found = read("choice", [{name: "P.", "question": "Why?", "options": ["x", "y"], "label": 0}])
    assert found.records == [{"text": "P.", "options": ["Why? x", "Why? y"], "label": 0}]


def test_answers_that_numpy_spelt_in_a_cell(read):
    answers = {"text": np.array(["[1]"], object), "answer_start": np.int32([4])}
    frame = pd.DataFrame({"question": "q", "context": "[1] [1]", "answers": [answers, "[1]"]})
    found = read("qa", {"a.csv": frame.to_csv()})
    assert found.column("answers") == [[{"text": "[1]", "answer_start": at}] for at in (4, 0)]


@pytest.mark.parametrize("cell", ["[PAD]", "(1)", "(0, 5]", "[a b]", "{x}", "[" * 999 + "x]"])
def test_a_cell_that_spells_no_list_is_text(cell):
    assert parse_cell(cell) == cell


WORDS, TAGS = ["Li", "Wei", "saw", "Rome"], ["B-PER", "I-PER", "O", "B-LOC"]


def columns(form, tags=TAGS, top=""):
    rows = zip(range(1, 5), WORDS, tags, strict=True)
    return (top + "".join(form.format(n=n, w=w, t=t) + "\n" for n, w, t in rows) + "\n") * 2


def by_document(form):
    return "".join(columns(form.replace("{d}", name)).split("\n\n")[0] + "\n" for name in "ab")


CONLLU = "{n}\t{w}\t_\tX\t_\t_\t0\tdep\t_\t"
SPANS = [(0, 7, "PER"), (11, 15, "LOC")]


@pytest.mark.parametrize(
    ("name", "content", "keys"),
    [
        ("a.conll", columns("{n} {w} NN {t}", top="# a free remark\n"), {}),
        ("a.tsv", columns("{n}\t{w}\t{t}\tO", top="#\tsource\t[date]\n"), {}),
        ("a.conll", columns("{w} {t}", top="# newdoc\n# text: Li Wei\n"), {}),
        ("a.tsv", "Tag\tToken\n" + columns("{t}\t{w}"), {}),
        ("a.txt", "".join(columns(n + " {w} {t}").split("\n\n")[0] + "\n" for n in "78"), {}),
        ("a.bio", columns("{t} {w}"), {}),
        ("a.conll", columns("{n} {w} {t}").replace("\n\n", "\n"), {}),
        ("a.conll", columns("{n} {w} {t}", top="\ufeff"), {}),
        ("a.conll", columns("{n}. {w} {t}"), {}),
        ("a.conll", columns("7_{n}\t0-{n}\t{w}\t{t}"), {}),
        ("a.conll", columns("{w} {t} 0.9{n}"), {}),
        ("a.conll", columns("zh_CN:{w} {t}"), {}),
        ("a.tsv", columns('"{w}"\t"{t}"', top='"word"\t"tag"\n'), {}),
        ("a.conll", columns("{w}\t{t}", ["B PER", "I PER", "_", "B/LOC"]), {}),
        ("a.conll", columns("{w}\t{t}", ["PER_B", "PER_I", "-", "LOC_B"]), {}),
        ("a.csv", "doc_id,sentence-id,word,tag\n" + by_document("{d},1,{w},{t}"), {}),
        ("a.csv", "Document,token,label\n" + by_document("{d},{w},{t}"), {}),
        ("a.conll", columns("zh-yue:{w}\t{t}"), {}),
        ("a.conllu", columns(CONLLU + "SpaceAfter=No|NE={t}"), {"label_column": "MISC"}),
        ("a.conllu", columns(CONLLU + "NE={t}").replace("NE=O", "_"), {"label_column": "ne"}),
        ("a.conllup", "# global.columns = ID NER FORM\n" + columns("{n}\t{t}\t{w}"), {}),
        ("a.txt", columns("{w} {t}", ["B_PER", "I_PER", "O", "B_LOC"]), {}),
        ("a.txt", columns("{w} {t}", ["PER-B", "PER-E", "O", "LOC-S"]), {}),
        ("a.txt", columns("{w} {t}", ["b-PER", "m-PER", "o", "w-LOC"]), {}),
        ("a.conll", columns("{w} {t}", "1203"), {"labels": "O,B-PER,I-PER,B-LOC"}),
        (
            "a.jsonl",
            lines({"tokens": WORDS, "ner_tags": [3, 1, 2, 0]}) * 2,
            {"labels": "B_LOC,I_PER,O,B_PER"},
        ),
        ("a.csv", pd.DataFrame({"tokens": [np.array(WORDS)] * 2, "tags": [TAGS] * 2}).to_csv(), {}),
        ("a.tsv", "text\ttags\n" + f"{' '.join(WORDS)}\t{' '.join(TAGS)}\n" * 2, {}),
        (
            "a.csv",
            "Sentence #,Word,Tag\n"
            + "".join(f"{n},Li,B-PER\n,Wei,I-PER\n,saw,O\n,Rome,B-LOC\n" for n in "12"),
            {},
        ),
        (
            "a.tsv",
            "text\tner\tSentenceID\n"
            + "".join(f"{w}\t{t}\t{n}\n" for n in "12" for w, t in zip(WORDS, TAGS, strict=True)),
            {},
        ),
        ("a.jsonl", lines({"text": "Li Wei saw Rome", "label": SPANS}) * 2, {}),
        (
            "a.jsonl",
            2
            * lines(
                {
                    "text": "Li Wei saw Rome",
                    "tokens": [{"text": word} for word in WORDS],
                    "spans": [{"start": a, "end": b, "label": kind} for a, b, kind in SPANS],
                    "answer": "accept",
                }
            ),
            {},
        ),
    ],
)
def test_tagged_sentences_in_any_layout_and_spelling(read, name, content, keys):
    found = read("tag", {name: content}, **keys)
    assert (found.column("words"), found.column("tags")) == ([WORDS] * 2, [TAGS] * 2)
    assert [x.tags for x in found.again(True)] == [x.tags for x in found.data.train]
    assert [list(example.texts) for example in found.again(False)] == [WORDS] * 2


@pytest.mark.parametrize("gap", ["\t", " "])
def test_a_type_may_hold_a_space(read, gap):
    tags = ["B-Film title", "I-Film title", "O", "B-LOC"]
    assert read("tag", {"a.conll": columns(f"{{w}}{gap}{{t}}", tags)}).column("tags")[0] == tags


def test_a_quote_is_a_word_whether_or_not_pandas_quoted_it(read):
    found = read("tag", {"a.tsv": '"\tO\n""""\tO\n"Al"\tB-X\n\ufeff\tO\nis\tPER\n"\tI-X\n'})
    assert found.column("words") == [['"', '"', '"Al"', "\ufeff", "is", '"']]
    assert "no prefix are read as entities too: ['PER']" in found.notes


def test_columns_with_a_models_own_tags_are_predicted_as_columns(read):
    found = read("tag", {"a.tsv": "Me\ti\ngo\tc\n"})
    assert [example.texts for example in found.again(False, known_labels=("c", "i"))] == [
        ("Me", "go")
    ]


def test_sentences_with_ids_are_not_taken_for_words(read):
    found, rows = read("tag", {"a.conll": columns("{w} {t}")}), [["7", "Li ran", "x"]] * 2
    source = as_data(pd.DataFrame(rows, columns=["sentence_id", "text", "label"]), "new")
    assert [example.texts for example in found.again(False, source)] == [("Li", "ran")] * 2


def test_conllu_gives_forms_and_parts_of_speech_without_ranges(read):
    rows = [("1-2", "al", "_"), ("1", "a", "ADP"), ("2", "el", "DET"), ("2.1", "_", "X")]
    rows += [("3", "10 000", "NUM"), ("4", "#", "SYM")]
    content = "".join(f"{n}\t{word}\t_\t{tag}" + "\t_" * 6 + "\n" for n, word, tag in rows)
    found = read("tag", {"a.conllu": "# checked twice\n" + content})
    assert found.records == [
        {"words": ["a", "el", "10 000", "#"], "tags": ["ADP", "DET", "NUM", "SYM"]}
    ]
    assert "column 2 and the tags column 4" in found.notes


def test_spans_keep_the_original_text_and_their_faults_are_reported(read):
    spans = [[0, 3, "A"], [8, 17, "B"], [13, 17, "C"]]
    found = read("tag", [{"text": "Rome’s,  New York", "entities": spans}])
    (example,) = found.data.train
    assert (example.sentence.text, example.tags) == (
        "Rome’s,  New York",
        ["B-A", *"OOO", "B-B", "I-B"],
    )
    assert example.spans == ((0, 3, "A"), (9, 17, "B"), (13, 17, "C"))
    assert "1 span(s) cut a word, such as 'Rom'" in found.notes
    assert "1 span(s) overlap another, such as 'York'" in found.notes


MANY = range(12)
ADA = {"words": ["Ada", "left"], "tags": ["N", "V"]}


@pytest.mark.parametrize(
    ("task", "files", "keys", "message"),
    [
        ("classify", {"a.csv": "1,Good\n2,Bad\n"}, {}, r"\['1', 'Good'\].*by number from 1"),
        ("classify", {"a.csv": "text,y\na,0\n"}, {"text_column": "1"}, "is a header, so name"),
        ("classify", {"a.csv": "text,a,b\nt,1,0\n"}, {}, r"label_column.*list them: a,b"),
        (
            "classify",
            {"a.csv": "text,a\nt,1\n"},
            {"label_column": "a,b"},
            r"'b', only \['text', 'a'\]",
        ),
        ("classify", {"a.csv": "text,a,b\nt,1,2\n"}, {"label_column": "a,b"}, "'b' must be 0 or 1"),
        ("classify", {"a.jsonl": labelled([2, 0, 0], [0, 1, 0])}, {}, "only 0s and 1s"),
        ("classify", {"d/train/a.txt": "a", "d/test/a.txt": "b"}, {}, "splits, not classes"),
        ("classify", {"a.jsonl": labelled([1, 0, 0], [0, 1])}, {}, "line 2: has 2 flags, for 3"),
        ("classify", {"a.jsonl": labelled([0.3, 0.7])}, {}, "a 0 or 1 for each"),
        ("classify", {"a.jsonl": labelled(1, 2)}, NAMES, "line 2: has the label 2.*from 0"),
        ("classify", {"a.jsonl": labelled(-1, 0, 1)}, {"labels": "a,b,c"}, "has the label -1"),
        ("classify", {"a.jsonl": labelled("news", "x")}, NAMES, "'x' is not in data.labels"),
        ("classify", {"a.jsonl": labelled("a", "a")}, {}, "holds 1 distinct label"),
        ("classify", {"a.jsonl": labelled(None, "")}, {}, "no examples.*2 that have no label"),
        ("classify", {"a.jsonl": labelled(*MANY)}, {}, "12 distinct labels in 12 examples"),
        (
            "classify",
            {"a.csv": "text,label\n" + "".join(f"{n},{n % 2}\n" for n in MANY)},
            {},
            "every text.*is a number",
        ),
        ("classify", {"a.csv": "text,label\n,x\n ,y\n"}, {}, "every text.*is empty"),
        ("regress", {"a.csv": "text,label\n,1.5\n,2\n"}, {}, "every text.*is empty"),
        ("tag", {"a.jsonl": lines({"words": ["a"], "tags": [0]})}, {}, "numbers.*data.labels"),
        ("classify", {"a.csv": "text,label\na,0\nb,1\nbody,Label\n"}, {}, "4: may be a header"),
        ("classify", {"a.csv": "text,label\na,x\nb,#N/A\n"}, {}, "'#N/A' may mean no label"),
        ("classify", {"a.csv": "text,label\na,x\nb,y\nc,x#y\n"}, {}, "or a list of labels"),
        ("classify", {"a.csv": "text,label\na,x\nb,NA\n"}, {}, "'NA' may mean no label"),
        ("classify", {"a.csv": "text,label\na,Up\nb,up.\n"}, {}, "'Up' and 'up.' may be one"),
        ("classify", {"a.csv": "text,label\na,x\nb,y\nc,x;y\n"}, {}, "task.multi_label"),
        ("classify", {"a.csv": "text,target,rude,spam\na,0,1,0\nb,1,0,0\n"}, {}, "any of.*rude"),
        ("classify", {"a.tsv": '"text"\t"label"\n"a "b" c"\t"x"\n"d"\t"y"\n'}, {}, "a quote is"),
        ("tag", {"a.jsonl": lines(ADA | {"ner_tags": ["B-PER", "O"]})}, {}, "'tags' and 'ner_"),
        ("tag", {"a.conll": "Al B-PER\nmet O\nBo B-Per\n"}, {}, "'PER' and 'Per' may be one"),
        ("tag", {"a.csv": "word,tag\na,O\nb,B-X\n"}, {}, "one word.*sentence_id"),
        ("tag", {"a.conll": "s1 a O\ns1 b B-X\ns1 c O\n"}, {}, "only repeats one word"),
        ("classify", {"a.csv": "text,label\na,0\nlabel,text\n1,b\n"}, {}, "line 3.*another order"),
        ("classify", {"a.jsonl": lines(["a", "0"], ["b", "1"])}, {}, "expected a JSON object"),
        ("tag", {"a.tsv": "Al is\tB-X O\nSo is he\tO O O\n"}, {}, "whole sentence.*header"),
        ("tag", {"a.csv": "sid,word,kind\n1,a,O\n"}, {}, r"only \['sid', 'word', 'kind'\]"),
        ("tag", {"a.jsonl": lines({"words": ["en:a", "en:b"], "tags": "O X"})}, {}, "a language"),
        ("tag", {"a.conll": "1 O\n2 B-X\n"}, {}, "every word is a number"),
        ("tag", {"a.conll": "".join(f"N{n % 2} w{n}\n" for n in MANY)}, {}, "seem to be mixed up"),
        ("tag", {"a.conll": "a O\n"}, {"label_column": "ner"}, "go by number, here 1 to 2"),
        ("tag", {"a.conll": "a O\nb O\n"}, {}, "only 1 distinct tag"),
        ("tag", {"a.jsonl": lines({"text": "ab", "label": [[0, 3, "X"]]})}, {}, "within the text"),
        (
            "tag",
            {
                "a.jsonl": lines(
                    {"text": "ab", "spans": [{"start": 0, "end": 1, "text": "ab", "type": "X"}]}
                )
            },
            {},
            "ends after its last",
        ),
    ],
)
def test_what_cannot_be_meant_is_refused_with_the_way_out(read, task, files, keys, message):
    with pytest.raises(InputError, match=message):
        read(task, files, **keys)


@pytest.mark.parametrize(
    ("content", "note"),
    [
        ("text,hypothesis,label\na,b,0\nc,d,1\n", "'hypothesis' is not read.*data.pair_column"),
        ("text,reply,label\na,b b,0\nc,d d,1\n", "'reply' is not read"),
        ("text,reply,label\na,今天天气很好,0\nc,我不同意你,1\n", "'reply' is not read"),
        ("text,label,rude,spam\na,0,1,0\nb,1,0,0\n", "Only 'label' is the label"),
    ],
)
def test_what_may_not_be_meant_is_noted(read, content, note):
    assert re.search(note, read("classify", {"a.csv": content}).notes)


@pytest.mark.parametrize(
    ("task", "files", "note"),
    [
        ("classify", {"a.jsonl": labelled(["a"], [], ["b"])}, "1 row.s. say that no label"),
        (
            "choice",
            {"a.csv": "text,option1,option2,option3,answer\n" + "t,a,b,c,1\n" * 10},
            "from 0",
        ),
        ("tag", {"a.conll": "Ada PER\nleft O\n"}, "No tag has a prefix"),
    ],
)
def test_what_may_not_be_meant_is_noted_for_every_task(read, task, files, note):
    assert re.search(note, read(task, files).notes)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.conll": "".join(f"s{n}a B-X\ns{n}b O\n\n" for n in range(25))}, "no word comes twice"),
        ({"a.csv": "sentence_id,word,tag\n1,a,N\n1,b,V\n2,c,N\n1,d,V\n"}, "line 5.* comes back"),
    ],
)
def test_words_that_may_be_ids_and_a_sentence_that_may_be_two_are_refused(read, files, message):
    with pytest.raises(InputError, match=message):
        read("tag", files)


def test_lemmas_after_the_entity_tags_are_not_the_tags(read):
    rows = "Ada B-PER ada\nsaw O see\nthe O the\nold O old\nmill O mill\n"
    assert read("tag", {"a.conll": rows}).column("tags") == [["B-PER", "O", "O", "O", "O"]]


@pytest.mark.parametrize(
    ("task", "fields"),
    [
        ("regress", {"label": 0.5}),
        ("choice", {"options": ["a", "b"], "label": 0}),
        ("embed", {"text_pair": "b"}),
    ],
)
def test_no_task_learns_from_a_rejected_annotation(read, task, fields):
    verdicts = ["accept", "reject", "accept"]
    rows = lines(*({"text": f"t{n}", **fields, "answer": x} for n, x in enumerate(verdicts)))
    found = read(task, {"a.jsonl": rows})
    assert (len(found.records), found.skipped) == (2, 1)


@pytest.mark.parametrize(
    "names", [("train", "eval"), ("train", "testset"), ("trainqrels", "testqrels"), ("all", "test")]
)
def test_held_out_judgments_stay_out_of_training_under_any_name(read, names):
    texts = lines(*({"_id": name, "text": f"owl {name}"} for name in "abcd"))
    files = {"corpus.jsonl": texts, "queries.jsonl": texts}
    for query, name in zip("ab", names, strict=True):
        files[f"qrels/{name}.tsv"] = f"query-id\tcorpus-id\tscore\n{query}\td\t1\n"
    assert set(read("rank", files, depth=3).column("query_id")) == {"a"}


def test_validation_files_stay_apart_and_are_compared_with_training(read, tmp_path):
    read("classify", {"a/dev.csv": "text,label\nx,1\n", "b/dev.csv": "text,label\ntext 0,0\n"})
    valid = f"{tmp_path}/a/dev.csv,{tmp_path}/b/dev.csv"
    found = read("classify", {"t.jsonl": labelled(0, 1)}, valid=valid)
    assert list(found.data.valid) == valid.split(",")
    assert "1 of 2 validation examples are also in the training data" in found.notes


@pytest.mark.parametrize("place", ["qrels/{}.tsv", "{}/qrels.tsv"])
def test_beirs_splits_stay_apart_and_a_query_is_not_its_own_hit(read, tmp_path, place):
    texts = [{"_id": name, "text": f"owl {name}"} for name in "abcd"]
    files = {"corpus.jsonl": lines(*texts), "queries.jsonl": lines(*texts[:3])}
    for query, split in zip("abc", ("train", "dev", "test"), strict=True):
        files[place.format(split)] = f"query-id\tcorpus-id\tscore\n{query}\td\t1\n"
    found = read("rank", files, valid=str(tmp_path), depth=3)
    ((name, valid),) = found.data.valid.items()
    assert (found.column("query_id"), sorted(found.column("doc_id"))) == (["a"] * 3, list("bcd"))
    assert ({example.query_id for example in valid}, place.format("test") in name) == (
        {"b"},
        False,
    )
    notes = Notes()
    assert {
        example.query_id for example in found.again(True, options=ReadOptions(notes=notes))
    } == {"c"}
    assert "the test split alone" in "".join(notes.messages)


def test_a_dataset_gives_its_class_names_from_memory_and_from_its_files(read, tmp_path):
    datasets = pytest.importorskip("datasets")
    features = {
        "text": datasets.Value("string"),
        "label": datasets.ClassLabel(names=["up", "down", "flat"]),
        "tokens": datasets.List(datasets.Value("string")),
        "ner_tags": datasets.List(datasets.ClassLabel(names=["O", "B-X"])),
    }
    values = [list("abc"), [1, -1, 0], [["a"], ["b"], ["c"]], [[1], [-1], [0]]]
    columns = dict(zip(features, values, strict=True))
    data = datasets.Dataset.from_dict(columns, datasets.Features(features))
    data.to_parquet(tmp_path / "a.parquet")
    splits = datasets.DatasetDict(train=data)
    splits.save_to_disk(tmp_path / "saved")
    for source in (
        data,
        data.with_format("numpy"),
        tmp_path / "a.parquet",
        tmp_path / "saved/train",
    ):
        found = read("classify", source)
        assert (found.column("label"), found.skipped) == (["down", "up"], 1)
        assert found.data.columns.labels == ("up", "down", "flat")
        assert read("tag", source).column("tags") == [["B-X"], ["O"]]
    assert [example.label for example in found.again(True, as_data(columns, "test"))] == [
        "down",
        "up",
    ]
    for source in (splits, tmp_path / "saved"):
        with pytest.raises(InputError, match="holds several splits"):
            read("classify", source)
