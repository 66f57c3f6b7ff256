"""ONNX Runtime against the loaded model, on shapes that the export never saw, with padding."""

import dataclasses
import json
import re
import sys

import jax
import numpy as np
import onnx
import onnxruntime
import pytest
import tokenizers

import clozejax
from clozejax.errors import InputError, RunError
from clozejax.families import FAMILIES, build_encoder, family_of
from clozejax.io.memory import MemorySource
from clozejax.io.options import ReadOptions
from clozejax.layers.architecture import Execution
from clozejax.objectives import ObjectiveSettings, build_objective
from clozejax.store.onnx import export, primitives
from clozejax.store.saved import ModelConfig, SavedModel
from clozejax.tasks import TASKS
from clozejax.tasks.settings import Columns, TaskSettings
from clozejax.text.pooling_config import PoolingConfig
from clozejax.text.template import stack_rows
from tests import samples

TEXTS = [
    "The cat purrs",
    "The owl hoots by the river all day , and <sep> too",
    "dog",
    "A cow",
    "moos .",
]
PAIRS = list(zip(TEXTS, TEXTS[1:] + TEXTS[:1], strict=True))
CLOSE = {"rtol": 0, "atol": 1e-4}
OTHERS = ("xlnet", "modernbert", "mpnet", "deberta")
ci, slow = pytest.mark.ci, pytest.mark.slow


def model_of(tokenizer, encoder, objective=None, task=None, pipeline=None, **changes):
    whole_words = changes.pop("whole_words", False)
    shape = samples.architecture(encoder, vocab_size=tokenizer.vocab_size, **changes)
    template = tokenizer.template(family_of(shape).template)
    if task:
        pooled = TASKS[task.name].heads[task.head].pooled
        shape = shape.for_task(pooled, task.frozen)
        problem = TASKS[task.name](build_encoder(shape, Execution()), template, task)
    else:
        objective = objective or family_of(shape).objectives[0]
        shape = shape.for_objective(objective, False)
        settings = ObjectiveSettings(objective)
        problem = build_objective(build_encoder(shape, Execution()), template, settings)
    pooling = pipeline and dataclasses.asdict(pipeline)
    description = ModelConfig(
        shape, template.pattern, tokenizer.roles, 64, objective, pooling, None, task
    )
    description = dataclasses.replace(description, whole_words=whole_words)
    return clozejax.Model(SavedModel(description, tokenizer, samples.random_params(problem)))


def run(folder, texts, side="right", more=3, **others):
    """The outputs, and the tokenizer's rows."""
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.encode_special_tokens = True
    rows = tokenizer.encode_batch(texts)
    length = max(map(len, rows)) + more
    for row in rows:
        row.pad(length, direction=side, pad_id=10**6, pad_type_id=7)
    given = {
        "input_ids": [row.ids for row in rows],
        "attention_mask": [row.attention_mask for row in rows],
        "token_type_ids": [row.type_ids for row in rows],
    } | {name: list(map(make, texts, rows)) for name, make in others.items()}
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    feed = {x.name: np.array(given[x.name], np.int64) for x in session.get_inputs()}
    names = [x.name for x in session.get_outputs()]
    return dict(zip(names, session.run(None, feed), strict=True)), rows


def run_readme(folder, monkeypatch):
    """What its code prints, and its texts."""
    monkeypatch.chdir(folder)
    code = re.search(r"```python\n(.*)```", (folder / "README.md").read_text("utf-8"), re.DOTALL)[1]
    printed = []
    exec(code, names := {"print": printed.append})
    return printed[0], names["texts"]


def word_starts(text, row):
    places = zip(row.offsets, row.special_tokens_mask, strict=True)
    words = [-1 if special else text[:end].count(" ") for (_, end), special in places]
    return np.diff(words, prepend=-1) > 0


def assert_same_encoder(model, folder, side):
    found, rows = run(folder, TEXTS, side)
    batch = model.tokenize(TEXTS)
    states = jax.jit(model.module.apply)({"params": model.params}, batch).tokens
    present = np.array([row.attention_mask for row in rows], bool)
    expected = np.asarray(states)[batch["segment_ids"] > 0]
    np.testing.assert_allclose(found["last_hidden_state"][present], expected, **CLOSE)
    assert not found["last_hidden_state"][~present].any()
    return found, rows


ENCODERS = [
    ("bert", "streams", {"activation": "gelu"}, []),
    ("two_tower", "cloze", {"positions": "rotary", "query": "residual", "bias": False}, [ci]),
    ("two_tower", "cloze", {"query": "residual", "qk_norm": True, "whole_words": True}, []),
    ("bert", "streams", {"layers": 1, "whole_words": True}, [ci]),
    ("xlnet", None, {"max_distance": 5, "activation": "gelu_tanh"}, [ci]),
    ("bert", None, {"positions": "rotary", "pre_norm": True, "activation": "swiglu"}, [ci]),
    ("two_tower", "cloze", {"zero_slot": True, "cutoffs": "100,200", "layers": 1}, [slow]),
    ("two_tower", "bilm", {"layers": 1, "activation": "relu2"}, [slow]),
    ("modernbert", "streams", {"window": 3, "global_every": 2, "bias": False}, [ci]),
    ("mpnet", None, {"pre_norm": False}, [ci]),
    ("deberta", None, {"buckets": 8, "max_distance": 12, "convolution": 3}, [ci]),
    ("deberta", "streams", {"absolute": True, "buckets": 0, "shared_keys": False}, [slow]),
    ("bert", None, {"embedding_width": 8, "shared_weights": True}, [ci]),
    ("gpt2", "causal", {"activation": "gelu_tanh"}, [ci]),
]


def test_every_family_is_among_the_encoders():
    assert {encoder for encoder, *_ in ENCODERS} == FAMILIES.keys()


@pytest.mark.long
@pytest.mark.parametrize(
    ("encoder", "objective", "changes"),
    [pytest.param(*case, marks=marks) for *case, marks in ENCODERS],
    ids=str,
)
def test_an_encoder_gives_its_states_vectors_and_scores(
    encoder, objective, changes, tokenizer, tmp_path, monkeypatch
):
    model = model_of(tokenizer, encoder, objective, **changes)
    model.save(tmp_path, format="onnx")
    onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
    for side in ("right", "left"):
        found, rows = assert_same_encoder(model, tmp_path, side)
        np.testing.assert_allclose(found["sentence_embedding"], model.embed(TEXTS), **CLOSE)
        assert ("token_logprobs" in found) == bool(objective)
        if objective:
            special = np.array([row.special_tokens_mask for row in rows], bool)
            expected = np.concatenate([score.token_logprobs for score in model.score(TEXTS)])
            np.testing.assert_allclose(found["token_logprobs"][~special], expected, **CLOSE)
            assert not found["token_logprobs"][special].any()
    for text, vector in ((TEXTS[2], found["sentence_embedding"][2]), ("", 0)):
        alone = run(tmp_path, [text], more=0)[0]["sentence_embedding"][0]
        np.testing.assert_allclose(alone, vector, **CLOSE)
    assert len(run_readme(tmp_path, monkeypatch)[0]) == 2


PROMPTED = {"prompts": {"a": "The dog: "}, "default_prompt_name": "a", "include_prompt": False}


@ci
@pytest.mark.parametrize(
    "settings",
    [{"pool": "max", "lowercase": True}, {"pool": "cls", "truncate_dim": 5}, PROMPTED],
    ids=str,
)
def test_a_sentence_model_pools_and_cuts_as_embed_does(settings, tokenizer, tmp_path):
    pipeline = PoolingConfig(16, normalize=True, **settings)
    model = model_of(tokenizer, "bert", pipeline=pipeline, layers=1)
    model.save(tmp_path, format="onnx")
    found, _ = run(tmp_path, [pipeline.prompt + text for text in TEXTS], "left")
    np.testing.assert_allclose(found["sentence_embedding"], model.embed(TEXTS), **CLOSE)


@ci
def test_each_prompt_is_left_out_of_the_pooling_by_its_own_length(tokenizer, tmp_path, monkeypatch):
    prompts = {"query": "The dog: ", "document": "The owl by the river: ", "plain": ""}
    pipeline = PoolingConfig(40, prompts=prompts, default_prompt_name="query", include_prompt=False)
    model = exported(model_of(tokenizer, "bert", pipeline=pipeline, layers=1), tmp_path)
    lengths = json.loads((tmp_path / "export.json").read_text())["prompt_lengths"]
    for name, prompt in prompts.items():

        def mask(text, row, length=lengths[name]):
            return np.cumsum(row.attention_mask) <= length

        found, _ = run(tmp_path, [prompt + text for text in TEXTS], "left", prompt_mask=mask)
        expected = model.embed(TEXTS, prompt_name=name)
        np.testing.assert_allclose(found["sentence_embedding"], expected, **CLOSE)
    vectors, texts = run_readme(tmp_path, monkeypatch)
    np.testing.assert_allclose(
        vectors, model.embed([x[len("The dog: ") :] for x in texts]), **CLOSE
    )


def task_of(name, texts=1, **settings):
    return TaskSettings(name, 64, columns=Columns(texts=texts), **settings)


def softmax(x):
    return np.asarray(jax.nn.softmax(x))


def exported(model, folder):
    model.save(folder, format="onnx")
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    return model


@pytest.mark.parametrize(
    ("encoder", "head"),
    [
        ("bert", "linear"),
        *(pytest.param("two_tower", head, marks=ci) for head in ("linear", "mean")),
        *(pytest.param(x, "linear", marks=slow) for x in OTHERS),
    ],
)
def test_a_classifier_of_pairs_gives_its_probabilities(
    encoder, head, tokenizer, tmp_path, monkeypatch
):
    task = task_of("classify", 2, labels=("a", 1, "ç"), head=head)
    model = exported(model_of(tokenizer, encoder, task=task, layers=1), tmp_path)
    predicted = model.predict([{"text": a, "text_pair": b} for a, b in PAIRS])
    expected = [list(x["probabilities"].values()) for x in predicted]
    for side in ("right", "left"):
        np.testing.assert_allclose(
            softmax(run(tmp_path, PAIRS, side)[0]["logits"]), expected, **CLOSE
        )
    labels, pairs = run_readme(tmp_path, monkeypatch)
    assert labels == [
        x["label"] for x in model.predict([{"text": a, "text_pair": b} for a, b in pairs])
    ]


@ci
def test_a_regression_a_ranker_a_choice_and_several_labels(tokenizer, tmp_path, monkeypatch):
    def printed(task):
        model = exported(model_of(tokenizer, "bert", task=task, layers=1), tmp_path)
        return model, *run_readme(tmp_path, monkeypatch)

    model, values, texts = printed(task_of("regress", centre=30.0, spread=5.0))
    np.testing.assert_allclose(values, [x["label"] for x in model.predict(texts)], **CLOSE)
    model, values, pairs = printed(task_of("rank", 2, sigmoid=True))
    predicted = model.predict([{"query": query, "text": text} for query, text in pairs])
    np.testing.assert_allclose(values, [x["score"] for x in predicted], **CLOSE)
    model, values, pairs = printed(task_of("choice", 2))
    (predicted,) = model.predict([{"text": pairs[0][0], "options": [b for _, b in pairs]}])
    np.testing.assert_allclose(softmax(values), predicted["probabilities"], **CLOSE)
    model, labels, texts = printed(task_of("classify", labels=tuple("abcdef"), multi_label=True))
    assert labels == [x["labels"] for x in model.predict(texts)] != [[], []]


def test_a_mean_head_takes_another_task_only_with_as_many_texts(tokenizer):
    def as_ranker(texts):
        model = model_of(tokenizer, "two_tower", task=task_of("regress", texts, head="mean"))
        return model, model.predict([{"query": "The cat", "text": "purrs"}], task="rank")

    model, (ranked,) = as_ranker(2)
    (regressed,) = model.predict([{"text": "The cat", "text_pair": "purrs"}])
    assert ranked["score"] == pytest.approx(regressed["label"], abs=1e-5)
    with pytest.raises(clozejax.InputError, match="whose head reads single texts"):
        as_ranker(1)


def scores_of(model, records):
    """By the task's own way from records to rows."""
    predictor = model._backend.predictor
    task = predictor.task
    reader = predictor.reader(ReadOptions(), labelled=False)
    examples = list(reader.examples([MemorySource.of(records, "records")]))
    instances = task.encode(predictor.tokenizer, examples)
    batch = stack_rows([task.row(instance.inputs, 64) for instance in instances])
    return jax.device_get(jax.jit(task.logits)(model.params, batch)), batch


@ci
@pytest.mark.parametrize(
    ("encoder", "settings"),
    [("two_tower", {}), ("bert", {"head": "crf", "frozen": True})],
    ids=str,
)
def test_a_tagger_scores_each_word(encoder, settings, tokenizer, tmp_path, monkeypatch):
    task = task_of("tag", labels=tuple("abcde"), **settings)
    model = exported(model_of(tokenizer, encoder, task=task, layers=1), tmp_path)
    (expected, transitions), batch = scores_of(model, [{"words": x.split()} for x in TEXTS])
    for side in ("right", "left"):
        found, rows = run(tmp_path, TEXTS, side, word_starts=word_starts)
        starts = np.array(list(map(word_starts, TEXTS, rows)))
        np.testing.assert_allclose(found["logits"][starts], expected[batch["is_word"]], **CLOSE)
        np.testing.assert_array_equal(found.get("transitions"), transitions)
    tags, texts = run_readme(tmp_path, monkeypatch)
    assert tags == model.predict([{"words": texts[1].split()}])[0]["tags"]


@ci
def test_a_parser_scores_each_span(tokenizer, tmp_path, monkeypatch):
    task = task_of("parse", labels=("", "NP", "VP"), tags=("N", "V"), head="chart")
    model = exported(model_of(tokenizer, "bert", task=task, layers=1), tmp_path)
    chart, _ = scores_of(model, [{"words": text.split()} for text in TEXTS])
    found, _ = run(tmp_path, TEXTS, "left", word_starts=word_starts)
    for at, words in enumerate(len(text.split()) for text in TEXTS):
        np.testing.assert_allclose(
            found["tag_logits"][at, :words], chart.tags_BWT[at, :words], **CLOSE
        )
    starts, ends = np.triu_indices(len(TEXTS[1].split()) + 1, 1)
    expected = chart.scores(chart.posts_BPD[1, starts], chart.posts_BPD[1, ends])
    np.testing.assert_allclose(found["logits"][1, starts, ends], expected, **CLOSE)
    assert {label for *_, label in run_readme(tmp_path, monkeypatch)[0]} <= {"NP", "VP"}
    assert "not a tree" in (tmp_path / "README.md").read_text("utf-8")


@ci
@pytest.mark.parametrize(("encoder", "head"), [("bert", "linear"), ("xlnet", "xlnet")])
def test_a_reader_scores_starts_and_ends(encoder, head, tokenizer, tmp_path, monkeypatch):
    model = exported(
        model_of(tokenizer, encoder, task=task_of("qa", 2, head=head), layers=1), tmp_path
    )
    pairs = [(text, TEXTS[1]) for text in TEXTS[2:]]
    expected, _ = scores_of(model, [{"question": a, "context": b} for a, b in pairs])
    found, rows = run(tmp_path, pairs)
    length = len(rows[0])
    answer, asked = run_readme(tmp_path, monkeypatch)
    if head == "linear":
        both = np.dstack([expected.start_BL, expected.end_BL])
        np.testing.assert_allclose(found["logits"], both[:, :length], **CLOSE)
        record = {"question": asked[1][0], "context": asked[1][1]}
        assert answer.strip() == model.predict([record])[0]["answer"]
    else:
        np.testing.assert_allclose(found["logits"], expected.start_BL[:, :length], **CLOSE)
        np.testing.assert_array_equal(found["starts"], expected.beam_BK)
        np.testing.assert_allclose(
            found["end_logits"], expected.beam_end_BKL[..., :length], **CLOSE
        )
        np.testing.assert_allclose(found["null_logits"], expected.unanswerable_B, **CLOSE)


@pytest.fixture
def small(tokenizer):
    return model_of(tokenizer, "bert", layers=1, width=64, ffn_width=512)


def test_the_command_writes_int8_over_an_earlier_export(small, cli, refusal, tmp_path, monkeypatch):
    small.save(tmp_path / "model")
    with monkeypatch.context() as patch:
        patch.setattr(export, "_LARGEST_INLINE_WEIGHTS", 0)
        small.save(folder := tmp_path / "out", format="onnx")
    size = (folder / "model.onnx.data").stat().st_size
    exact = run(folder, TEXTS)[0]["sentence_embedding"]
    (folder / "notes.txt").write_text("mine")

    cli("export", tmp_path / "model", folder, "--format", "onnx", "--int8")
    assert re.search(r"sentence_embedding differs from JAX's by at most \d", cli.stderr)
    record = json.loads((folder / "export.json").read_text())
    assert (record["format_version"], record["weights"]) == (2, "int8")
    assert {x.name for x in folder.iterdir()} == {*record["files"], "notes.txt"}
    assert "model.onnx.data" not in record["files"]
    assert (folder / "model.onnx").stat().st_size < 0.6 * size
    rounded = run(folder, TEXTS)[0]["sentence_embedding"]
    assert 0 < np.linalg.norm(rounded - exact) < 0.14 * np.linalg.norm(exact)
    assert "is an ONNX export" in refusal("fill", folder, "[MASK]")
    assert "holds something else" in refusal(
        "export", tmp_path / "model", tmp_path, "--format=onnx"
    )
    assert "--format onnx" in refusal("export", tmp_path / "model", tmp_path / "new", "--int8")


def test_a_wrong_graph_fails_the_check_and_writes_nothing(small, tmp_path, monkeypatch):
    monkeypatch.setitem(primitives._RULES, "max", primitives._RULES["min"])
    with pytest.raises(RunError, match="last_hidden_state is off by"):
        small.save(tmp_path / "out", format="onnx")
    assert not list(tmp_path.iterdir())


def test_what_has_no_onnx_form_is_refused(small, tmp_path, monkeypatch):
    saved = small._saved
    kernels = {"task": task_of("rank", 2, head="kernels", frozen=True)}
    characters = {"architecture": samples.architecture(characters=2)}
    for changes, words in ((kernels, "no kernels head"), (characters, "character CNN")):
        description = dataclasses.replace(saved.config, **changes)
        with pytest.raises(InputError, match=words):
            clozejax.Model(dataclasses.replace(saved, config=description)).save(
                tmp_path, format="onnx"
            )
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    monkeypatch.delitem(sys.modules, export.__name__)
    with pytest.raises(InputError, match=r"needs onnxruntime: pip install '.\[onnx\]'"):
        small.save(tmp_path, format="onnx")
