"""What counts as a label: blanks, spellings, rival columns, yes-or-no answers and grades."""

import pytest

from clozejax.errors import InputError
from clozejax.tasks.settings import TaskSettings
from tests.tasks.test_other_tools import Read, labelled, lines


@pytest.fixture
def read(tmp_path):
    return lambda *arguments, **keys: Read(tmp_path, *arguments, **keys)


def labels_of(examples):
    """Whatever their task calls them."""
    fields = {"label", "tags", "answers", "grade"}
    return [[getattr(x, name) for name in sorted(fields & set(vars(x)))] for x in examples]


def classes(found):
    """The labels that a head would be made for."""
    settings = TaskSettings("classify", 16, columns=found.data.columns)
    return list(found.task.configure(settings, found.data.train).labels)


@pytest.mark.parametrize(
    ("files", "keys"),
    [
        ({"a.tsv": "text\tlabel\na\tred|big\nx\t \nb\t[]\ny\t\nc\tbig\n"}, {"multi_label": True}),
        ({"a.jsonl": labelled("red,big", None, [], float("nan"), "big")}, {"multi_label": True}),
        ({"a.jsonl": labelled(["red", "big"], "", [], "n/a", ["big"])}, {"labels": "red,big"}),
        ({"a.csv": "text,red,big\na,y,y\nx,,\nb,n,\ny, ,\nc,,y\n"}, {"label_column": "red,big"}),
    ],
)
def test_a_blank_is_unlabelled_and_an_empty_list_or_a_row_of_noes_says_none(read, files, keys):
    found = read("classify", files, **keys)
    assert (found.column("label"), found.skipped) == ([["red", "big"], [], ["big"]], 2)
    assert len(found.again(True, multi_label=True)) == 3
    assert len(found.again(False)) == 5


@pytest.mark.parametrize(
    ("files", "keys"),
    [
        ({"a.csv": "text,red,big\na,x,x\nb,,\nc,,x\n"}, {"label_column": "red,big"}),
        ({"a.ft": "__label__red __label__big a\nb\n__label__big c\n"}, {"multi_label": True}),
    ],
)
def test_a_row_with_no_mark_at_all_is_unlabelled(read, files, keys):
    found = read("classify", files, **keys)
    assert (found.column("label"), found.skipped) == ([["red", "big"], ["big"]], 1)


ASKED = {"question": "Who?", "context": "Al, [] and Bo."}


@pytest.mark.parametrize(
    "files",
    [
        {
            "a.tsv": "question\tcontext\tanswer\tIs_Impossible\n"
            + "".join(
                f"Who?\t{ASKED['context']}\t{x}\n" for x in ("Bo\t", " \t0", "[]\t", "\tTRUE")
            )
        },
        {
            "a.jsonl": lines(
                *(ASKED | {"answers": x} for x in (["Bo"], None, [], {"text": []})),
            )
        },
        {
            "a.jsonl": lines(
                *(ASKED | x for x in ({"answer": "Bo"}, {}, *[{"is_impossible": 1}] * 2))
            )
        },
    ],
)
def test_a_blank_answer_is_unlabelled_and_an_empty_list_says_there_is_none(read, files):
    found = read("qa", files)
    assert found.column("answers") == [[{"text": "Bo", "answer_start": 11}], [], []]
    assert (found.column("id"), found.skipped) == (["0", "2", "3"], 1)


def test_questions_with_no_column_of_answers_are_refused_by_its_name(read):
    with pytest.raises(InputError, match="has no field 'answers'"):
        read("qa", [ASKED])


ALIKE = [
    ("Refund", "REFUND"),
    ("late fee", "late_fee"),
    ("e-mail", "E Mail."),
    ("007", "7"),
    ("ＯＫ", "OK"),
    ("Straße", "STRASSE"),
    ("spam", "spam\u200b"),
]


@pytest.mark.parametrize("task", ["classify", "embed"])
@pytest.mark.parametrize(("one", "other"), ALIKE)
def test_labels_that_may_be_one_are_refused(read, task, one, other):
    with pytest.raises(InputError, match=r"line 3: .* may be one label.*data\.labels"):
        read(task, {"a.jsonl": labelled(one, "else", other, one)})


@pytest.mark.parametrize(("one", "other"), ALIKE)
def test_data_labels_joins_spellings_or_keeps_them_apart(read, one, other):
    files = {"a.jsonl": labelled(one, "else", other)}
    joined = read("classify", files, labels=f"{one},else")
    assert (joined.column("label"), classes(joined)) == ([one, "else", one], [one, "else"])
    assert [example.label for example in joined.again(True)] == [one, "else", one]
    apart = read("classify", files, labels=f"{one},else,{other}")
    assert apart.column("label") == classes(apart) == [one, "else", other]
    assert list(apart.data.reader.label_counts(apart.data.train).values()) == [1, 1, 1]


def test_spellings_within_lists_are_refused_too(read):
    with pytest.raises(InputError, match="'red' and 'Red' may be one label"):
        read("classify", {"a.jsonl": labelled("red;big", "Red")}, multi_label=True)


def test_spaces_and_the_encoding_of_accents_make_no_second_class(read):
    found = read("classify", {"a.jsonl": labelled("café au", "tea", "cafe\u0301\u00a0 au", 2, 2.0)})
    assert classes(found) == [2, "café au", "tea"]
    assert found.column("label")[2] == "café au"


def test_test_data_may_spell_a_models_labels_otherwise(read):
    found = read("classify", {"a.jsonl": labelled("Late_Fee", "03")})
    assert [example.label for example in found.again(True, known_labels=("late fee", 3))] == [
        "late fee",
        3,
    ]


def test_padded_numbers_that_data_labels_lists_are_names_and_no_indices(read):
    found = read("classify", {"a.jsonl": labelled("01", "02")}, labels="01,02,03")
    assert found.column("label") == ["01", "02"]


@pytest.mark.parametrize("mark", ["n/a", "NULL", "NaN", "None", "#VALUE!", "\\N", "?", -100])
def test_a_mark_of_a_missing_value_is_refused_until_data_labels_says_what_it_is(read, mark):
    files = {"a.jsonl": labelled("up", mark, "down")}
    with pytest.raises(InputError, match=r"line 2: .* may mean no label"):
        read("classify", files)
    found = read("classify", files, labels="up,down")
    assert (found.column("label"), found.skipped) == (["up", "down"], 1)
    if isinstance(mark, str):
        assert read("classify", files, labels=f"up,down,{mark}").column("label")[1] == mark


@pytest.mark.parametrize(
    "labels",
    [
        ["red|big", "big|red", "old"],
        ["red, big", "red", "old", "new"],
        ["red/big", "big / red"],
        ["a;b", "b;c", "a;c"],
    ],
)
def test_labels_that_may_be_lists_are_refused_unless_data_labels_lists_them(read, labels):
    files = {"a.jsonl": labelled(*labels)}
    with pytest.raises(InputError, match=r"one label or a list.*task\.multi_label"):
        read("classify", files)
    quoted = ", ".join(f'"{label}"' for label in labels)
    assert classes(read("classify", files, labels=quoted)) == labels


@pytest.mark.parametrize(
    "labels",
    [
        ["C", "C#", "C++", "F#"],
        ["A", "A-", "A+"],
        ["1.1", "1.10", "-1.1"],
        ["none", "racism"],
        ["Food, drink", "Sci/Tech", "R&D"],
        ["Cause(e1,e2)", "Cause(e2,e1)", "Other"],
        [".", "..", "..."],
    ],
)
def test_labels_that_are_plainly_different_are_classes(read, labels):
    assert read("classify", {"a.jsonl": labelled(*labels)}).column("label") == labels


def test_a_class_may_share_its_columns_name_and_a_lone_first_row_may_be_a_header(read):
    table = "text,target\nA fine aim,target\nA long way off,miss\n"
    assert read("classify", {"a.csv": table}).column("label") == ["target", "miss"]
    rows = "What they wrote,Mood\n" + "Fine.,up\nPoor.,down\n" * 5
    with pytest.raises(InputError, match="line 1: may be a header"):
        read("classify", {"b.csv": rows}, text_column="1", label_column="2")


def test_types_of_entities_that_may_be_one_are_refused_unless_both_are_listed(read):
    files = {"a.conll": "New B-City\nYork I-CITY\nis O\n"}
    with pytest.raises(InputError, match="'CITY' and 'City' may be one label"):
        read("tag", files)
    assert read("tag", files, labels="City,CITY").column("tags") == [["B-City", "B-CITY", "O"]]


PAIR, WORDS = {"text": "a", "text_pair": "b"}, {"tokens": ["Al", "ran"]}
OPTIONS = {"text": "t", "options": ["x", "y"]}


@pytest.mark.parametrize(
    ("task", "shared", "first", "second", "values"),
    [
        ("classify", {"text": "t"}, "Class", "target", ["a", "b"]),
        ("classify", {"text": "t"}, "label", "category", ["a", "b"]),
        ("regress", {"text": "t"}, "score", "rating", [0.25, 4]),
        ("embed", PAIR, "score", "label", [0.25, 4]),
        ("embed", {"text": "t"}, "category", "sentiment", ["a", "b"]),
        ("rank", {"query": "q"}, "label", "relevance", [0, 2]),
        ("choice", OPTIONS, "label", "answer", ["A", "B"]),
        ("qa", ASKED, "answers", "answer", ["Al", "Bo"]),
        ("tag", WORDS, "ner_tags", "labels", [["B-X", "O"], ["O", "B-Y"]]),
    ],
)
def test_two_columns_that_could_be_the_label_are_refused_until_one_is_named(
    read, task, shared, first, second, values
):
    def records(**columns):
        rows = [shared | {name: x[at % 2] for name, x in columns.items()} for at in range(4)]
        return [{"text": f"d{at}"} | row for at, row in enumerate(rows)]

    both = records(**{first: values, second: values[::-1]})
    with pytest.raises(InputError, match=f"both '{first}' and '{second}' could be the label"):
        read(task, both)
    named = read(task, both, label_column=second)
    assert named.records == read(task, records(**{second: values[::-1]})).records
    assert labels_of(named.again(True)) == labels_of(named.data.train)
    assert len(read(task, records(**{first: values, second: values})).records) == 4


@pytest.mark.parametrize(
    ("task", "table", "labels"),
    [
        ("classify", "text,label,score\na,up,0.93\nb,down,0.5\nc,up,1\n", ["up", "down", "up"]),
        ("classify", "text,label,category\na,up,\nb,down,\n", ["up", "down"]),
        ("regress", "text,label,category\na,1,food\nb,2,toys\n", [1, 2]),
    ],
)
def test_a_column_that_cannot_hold_the_tasks_labels_is_no_rival(read, task, table, labels):
    assert read(task, {"a.csv": table}).column("label") == labels


def test_two_columns_of_tags_in_a_row_for_each_word_are_refused(read):
    with pytest.raises(InputError, match="both 'tag' and 'ner' could be the label"):
        read("tag", {"a.csv": "sentence_id,word,tag,ner\n1,Al,N,B-X\n1,ran,V,O\n"})


def annotations(label, *answers):
    return lines(
        *({"text": f"{label} {at}", "label": label, "answer": x} for at, x in enumerate(answers))
    )


def test_answers_of_yes_and_no_to_one_label_are_two_classes(read):
    files = {"a.jsonl": annotations("rude", "Rejected", "accept", "ignore", "reject")}
    found = read("classify", files)
    assert (found.column("label"), found.skipped) == (["not rude", "rude", "not rude"], 1)
    # The second class is the one whose F1 is reported.
    assert classes(found) == ["not rude", "rude"]
    assert [x.label for x in found.again(True, known_labels=("not rude", "rude"))] == found.column(
        "label"
    )
    assert read("classify", files, multi_label=True).column("label") == [[], ["rude"], []]


def test_a_rejection_says_nothing_where_there_are_other_labels(read, tmp_path):
    found = read("classify", {f"{x}.jsonl": annotations(x, "accept", "reject") for x in "ab"})
    assert (found.column("label"), found.skipped) == (["a", "b"], 2)
    one = str(tmp_path / "a.jsonl")
    assert [example.label for example in found.again(True, one, known_labels=("a", "b"))] == ["a"]


def test_many_answers_that_may_count_from_one_are_refused_unless_they_are_letters(read):
    rows = [{"text": f"t{at}", "options": ["x", "y", "z"]} for at in range(30)]
    with pytest.raises(InputError, match="may count from 1"):
        read("choice", [row | {"label": 1} for row in rows])
    assert set(read("choice", [row | {"label": "B"} for row in rows]).column("label")) == {1}


def pairs(name, *values):
    rows = enumerate(values)
    return [{"question": f"q{at // 2}", "context": f"d{at}", name: x} for at, x in rows]


@pytest.mark.parametrize(
    "records",
    [
        pairs("Scores", 3, 0, 0, 3),
        pairs("labels", "3", "0", "0.0", "3"),
        [
            {"query": "q0", "document": ["d0", "d1"], "scores": [3, 0]},
            {"query": "q1", "document": "['d2', 'd3', 'd4']", "scores": "[0, 3, null]"},
        ],
        [
            {"query": f"q{n}", "text": [f"d{2 * n}", f"d{2 * n + 1}"], "label": x}
            for n, x in enumerate([[3, 0], [0, 3]])
        ],
    ],
)
def test_grades_are_used_under_plural_names_and_in_lists(read, records):
    found = read("embed", records)
    assert found.column("text_pair") == ["d0", "d1", "d2", "d3"]
    assert found.column("score") == [3, 0, 0, 3]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("relatedness_score", [4.5, 1.2, 3.3, 1.0]),
        ("Match", [80, 15, 0, 100]),
        ("clicked", [True, False, False, True]),
        ("ok", ["yes", "no", "no", "yes"]),
        ("note", ["relevant", "Not relevant", "irrelevant", "relevant"]),
        ("esci_label", ["E", "I", "S", "E"]),
        ("bewertung", [2, 0, 1, 2]),
        ("type", ["paraphrase", "not_paraphrase", "paraphrase", "paraphrase"]),
    ],
)
def test_a_column_that_may_grade_the_pairs_is_refused_by_name(read, name, values):
    with pytest.raises(InputError, match=f"the column '{name}' may grade the pairs"):
        read("embed", pairs(name, *values))
    assert len(read("embed", pairs(name, *values), label_column="none").column("positive")) == 4
    if not isinstance(values[0], str):
        assert read("embed", pairs(name, *values), label_column=name).column("score") == values


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("query_id", [0, 0, 1, 1]),
        ("n", [1, 2, 3, 4]),
        ("year", [2019, 2020, 2020, 2021]),
        ("topic", ["fees", "cards", "fees", "cards"]),
        ("checked", [1, 1, 1, 1]),
    ],
)
def test_other_columns_leave_pairs_positive(read, name, values):
    assert len(read("embed", pairs(name, *values)).column("positive")) == 4


def test_a_list_of_grades_needs_a_text_for_each(read):
    with pytest.raises(InputError, match="so 'answer' must be a list of as many"):
        read("embed", [{"query": "q", "answer": ["a"], "labels": [1, 0]}])


@pytest.mark.parametrize("ids", [[1, 3, 4], [2, 3, 7], [10, 20, 30]])
def test_a_topic_without_its_query_is_refused_and_renumbers_nothing(read, ids):
    files = {
        "docs.tsv": "a\towl\nb\tfox\nc\tcow\n",
        "topics.tsv": "".join(
            f"{n}\t{x}\n" for n, x in zip(ids, ["owl", "fox", "cow"], strict=True)
        ),
        "judged": "1 0 a 1\n2 0 b 1\n3 0 c 1\n",
    }
    for task in ("rank", "embed"):
        with pytest.raises(InputError, match=r"have no query.*query_ids='position'"):
            read(task, files)
    found = read("embed", files, query_ids="position")
    assert found.column("anchor") == found.column("positive") == ["owl", "fox", "cow"]


@pytest.mark.parametrize(
    ("second", "name", "values"),
    [
        ("positive", "is_match", (0, 1)),
        ("passage", "class", ("keep", "drop")),
        ("passage", "agreed", (25, 75)),
    ],
)
def test_a_column_of_two_repeated_values_may_grade_the_pairs(read, second, name, values):
    records = [{"query": f"q{n}", second: f"d{n}", name: values[n % 2]} for n in range(8)]
    with pytest.raises(InputError, match=f"the column '{name}' may grade the pairs"):
        read("embed", records)
