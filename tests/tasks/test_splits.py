"""Training and validation stay apart: in the default hold-out, and in a folder of splits."""

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from clozejax.errors import InputError
from clozejax.io.find import find_sources
from clozejax.io.memory import MemorySource
from clozejax.spec.keys import DataSpec
from clozejax.tasks import TASKS
from clozejax.tasks.hold_out import hold_out
from clozejax.tasks.splits import sources_of_split
from tests.tasks.test_other_tools import Read, lines

WORDS = ["owl", "fox", "cow", "café", "bee", "elk", "hen", "yak", "ant", "emu"]
SPELLINGS = [
    lambda word: f"the {word}",
    lambda word: f"The {word.upper()}",
    lambda word: f" the  {word} ",
    lambda word: f"the\u00a0{word}".replace("é", "e\u0301"),
]

# Each makes a record of two texts and a bit, and says whether its unit is the first text or both.
FORMS = {
    "classify": (lambda a, b, y: {"text": a, "label": y}, "first"),
    "classify pairs": (lambda a, b, y: {"text": a, "text_pair": b, "label": y}, "both"),
    "classify lists": (lambda a, b, y: {"text": a, "label": ["x"] * y}, "first"),
    "regress": (lambda a, b, y: {"text": a, "label": y}, "first"),
    "regress pairs": (lambda a, b, y: {"text": a, "text_pair": b, "label": y}, "both"),
    "tag": (lambda a, b, y: {"words": a.split(), "tags": ["O", f"B-T{y}"]}, "first"),
    "parse": (lambda a, b, y: {"tree": "(S (D {}) (N{y} {}))".format(*a.split(), y=y)}, "first"),
    "qa": (lambda a, b, y: {"context": a, "question": b, "answers": [a.split()[y]]}, "first"),
    "choice": (lambda a, b, y: {"text": a, "options": [b, "no"], "label": y}, "first"),
    "rank": (lambda a, b, y: {"query": a, "text": b, "label": y}, "first"),
    "embed": (lambda a, b, y: {"anchor": a, "positive": b}, "each"),
    "embed triplets": (lambda a, b, y: {"anchor": a, "positive": b, "negative": "no"}, "each"),
    "embed grades": (lambda a, b, y: {"text": a, "text_pair": b, "score": y}, "each"),
    "embed classes": (lambda a, b, y: {"text": a, "label": y}, "first"),
}
texts = st.tuples(st.sampled_from(WORDS), st.sampled_from(SPELLINGS))


def examples_of(task, records):
    parts = TASKS[task].reader().read([MemorySource.of(records, "train")])
    return [example for examples in parts.values() for example in examples]


def test_the_property_below_covers_every_task():
    assert {form.split()[0] for form in FORMS} >= set(TASKS) - {"count"}


@pytest.mark.parametrize("form", FORMS)
@given(
    rows=st.lists(st.tuples(texts, texts, st.integers(0, 1)), min_size=8, max_size=30),
    share=st.sampled_from([DataSpec().hold_out, 0.1, 0.5]),
)
def test_no_input_is_on_both_sides_of_a_default_split(form, rows, share):
    task, (record, unit) = form.split()[0], FORMS[form]
    records = [
        record(spell_a(a), spell_b(b), y) | {"row_id": at, "query_id": f"q{at}", "doc_id": at}
        for at, ((a, spell_a), (b, spell_b), y) in enumerate(rows)
    ]

    def units(examples):
        """By the words that the rows were made of, which no spelling hides."""
        words = [rows[example.record.fields["row_id"]][:2] for example in examples]
        firsts, both = {a for (a, _), _ in words}, {frozenset([a, b]) for (a, _), (b, _) in words}
        return {"first": firsts, "both": both, "each": firsts | both}[unit]

    examples = examples_of(task, records)
    try:
        train, valid = hold_out(TASKS[task].reader(), examples, share)
    except InputError:
        assume(False)
    assert train and valid
    assert sorted(map(id, train + valid)) == sorted(map(id, examples))
    assert not units(train) & units(valid)


def test_a_text_that_is_most_of_the_data_is_not_the_one_held_out():
    for place in range(10):
        names = [f"text {at}" for at in range(9)]
        names[place:place] = ["Thanks!"] * 100
        examples = examples_of(
            "classify", [{"text": x, "label": at % 2} for at, x in enumerate(names)]
        )
        assert len(hold_out(TASKS["classify"].reader(), examples, 0.1)[1]) == 1


def test_copies_of_one_text_cannot_be_split():
    examples = examples_of("classify", [{"text": x, "label": len(x)} for x in ("a b", "A  b")])
    with pytest.raises(InputError, match="too few examples to hold some out"):
        hold_out(TASKS["classify"].reader(), examples, 0.5)


def table(name):
    return f"text,label\n{name} a,0\n{name} b,1\n"


def first_words(examples):
    return {example.texts[0].split()[0] for example in examples}


def files_to_measure(folder):
    sources = sources_of_split(str(folder), find_sources(str(folder)), TASKS["classify"].reader())
    return [source.path for source in sources]


def assert_splits(found, train, valid):
    assert first_words(found.data.train) == train
    assert (
        first_words(example for examples in found.data.valid.values() for example in examples)
        == valid
    )


@pytest.mark.parametrize(
    "names",
    [
        ("Training set.csv", "validation.csv", "Testing.csv"),
        ("data/train-00000-of-00001.csv", "data/valid-0.csv", "data/test-0.csv"),
        ("train/a.csv", "val/a.csv", "test/a.csv"),
        ("reviewsTrain.csv", "reviews_eval.csv", "holdout.csv"),
        ("trainset.csv", "devset.csv", "testset.csv"),
    ],
)
def test_a_folder_of_splits_trains_on_one_and_validates_on_its_dev_split(tmp_path, names):
    files = dict(zip(names, map(table, ("train", "dev", "test")), strict=True))
    found = Read(tmp_path, "classify", files | {"README.md": "About it."})
    assert_splits(found, {"train"}, {"dev"})
    assert_splits(Read(tmp_path, "classify", f"{tmp_path}/**/*.csv"), {"train"}, {"dev"})
    assert_splits(Read(tmp_path, "regress", tmp_path, valid=str(tmp_path)), {"train"}, {"dev"})
    measured = files_to_measure(tmp_path)
    assert measured == [tmp_path / names[2]]
    (tmp_path / names[1]).unlink()
    assert_splits(Read(tmp_path, "classify", tmp_path), {"train"}, set())


@pytest.mark.parametrize(
    ("task", "name", "content"),
    [
        ("tag", "eng.{}.conll", "{} B-X\nran O\n"),
        ("tag", "{}/1.txt", "{} B-X\nran O\n"),
        ("parse", "{}.ptb", "(S (N {}) (V ran))\n"),
        ("qa", "{}-v2.csv", "question,context,answer\n{},a b,a\n"),
        ("choice", "{}.csv", "text,A,B,answer\n{},x,y,A\n"),
        ("rank", "{}.csv", "query,text,label\n{},d,1\n"),
        ("embed", "{}.tsv", "anchor\tpositive\n{}\tb\n"),
    ],
)
def test_every_task_takes_the_training_split(tmp_path, task, name, content):
    files = {name.format(x): content.format(x) for x in ("train", "val", "test")}
    assert_splits(Read(tmp_path, task, files), {"train"}, {"val"})


def test_splits_may_hold_a_folder_for_each_class_and_a_class_may_be_called_test(tmp_path):
    files = {f"{x}/{y}/test_1.txt": f"{x} text" for x in ("train", "test") for y in ("dev", "test")}
    for source in (files, tmp_path / "train"):
        (tmp_path / "train/ops").mkdir(parents=True, exist_ok=True)
        (tmp_path / "train/ops/1.txt").write_text("train text")
        found = Read(tmp_path, "classify", source)
        assert_splits(found, {"train"}, set())
        assert found.column("label") == ["dev", "ops", "test"]


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (("all.csv", "test.csv"), "none is named train"),
        (("dev.csv", "test.csv"), "none is named train"),
        (("train.csv", "more.csv", "test.csv"), "more.csv is named for none"),
    ],
)
def test_a_folder_whose_training_files_are_in_doubt_is_refused_until_they_are_listed(
    tmp_path, names, cause
):
    with pytest.raises(InputError, match=f"holds several splits.*{cause}"):
        Read(tmp_path, "classify", {name: table(name) for name in names})
    listed = ",".join(str(tmp_path / name) for name in names)
    assert_splits(Read(tmp_path, "classify", listed), set(names), set())


@pytest.mark.parametrize(
    "names",
    [
        ("train.csv", "more.csv"),
        ("latest.csv", "contest.csv"),
        ("train/a.csv", "train/eye-test.csv"),
    ],
)
def test_files_that_are_no_splits_are_all_trained_on(tmp_path, names):
    assert_splits(Read(tmp_path, "classify", {x: table(x) for x in names}), set(names), set())


def test_a_folder_with_nothing_to_train_on_is_measured_whole(tmp_path):
    paths = [tmp_path / name for name in ("dev.jsonl", "other.jsonl", "test.jsonl")]
    for path in paths:
        path.write_text(lines({"text": "a", "label": 0}))
    assert files_to_measure(tmp_path) == paths


def test_splits_are_found_in_joined_names(tmp_path):
    files = {f"imdb{name}.csv": table(name) for name in ("train", "dev", "test")}
    assert_splits(Read(tmp_path, "classify", files), {"train"}, {"dev"})


@pytest.mark.parametrize("other", ["reviews_tst.csv", "val_test.csv", "tests.csv"])
def test_a_file_of_no_known_split_beside_the_training_split_is_refused(tmp_path, other):
    with pytest.raises(InputError, match=f"{other} is named for none"):
        Read(tmp_path, "classify", {"en_train.csv": table("train"), other: table("test")})


def test_a_table_whose_column_names_several_splits_is_refused(tmp_path):
    rows = "text,label,Split\na cat,x,training\na dog,y,training\nan owl,x,Test\n"
    with pytest.raises(InputError, match="'Split' divides the rows into splits"):
        Read(tmp_path, "classify", {"a.csv": rows})
