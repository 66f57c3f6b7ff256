"""A published folder's settings, and how they last through saving, fine-tuning and exports.

None of this needs PyTorch. `test_every_setting.py` compares with the peer.
"""

import dataclasses
import json
import shutil

import numpy as np
import pytest
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st

import clozejax
from clozejax.families import build_encoder
from clozejax.families.bert_names import TEMPLATE
from clozejax.store.huggingface.export import write_huggingface
from clozejax.store.locate import open_model
from clozejax.store.saved import ModelConfig, SavedModel
from clozejax.tasks import TASKS
from clozejax.tasks.settings import Columns, TaskSettings
from clozejax.text.vocabulary import train_tokenizer
from tests import samples
from tests.store.test_folders import (
    PROMPTS,
    edit,
    list_modules,
    make_bare,
    only_a_vocabulary,
    rewrite,
)

CASES = samples.ROOT.parent / "shared/cases/models"
TEXT = "the cat purrs in the barn all day the owl hoots by the river at night"
WORDS = TEXT.split()
MARKED = "<Q>the cat [SEP] <mask>"


def publish(folder, task=None):
    """Writes a small BERT as transformers would have, with room for three more tokens."""
    tokenizer = train_tokenizer([samples.prose(50), "<q> [sep] <mask>"], "wordpiece", 200, True)
    shape = samples.architecture("bert", vocab_size=tokenizer.vocab_size + 3, pooler=True, layers=1)
    problem = samples.objective(shape)
    if task:
        problem = TASKS[task.name](build_encoder(shape), tokenizer.template(TEMPLATE), task)
    description = ModelConfig(shape, TEMPLATE, tokenizer.roles, 128, "masked", task=task)
    write_huggingface(folder, SavedModel(description, tokenizer, samples.random_params(problem)))
    config = json.loads((folder / "config.json").read_text())
    plain = {key: value for key, value in config.items() if not key.startswith("clozejax")}
    (folder / "config.json").write_text(json.dumps(plain))
    edit(folder / "tokenizer_config.json", tokenizer_class="BertTokenizer")
    return folder


@pytest.fixture(scope="module")
def sentence_model(tmp_path_factory):
    folder = publish(tmp_path_factory.mktemp("published") / "model")
    make_bare(folder)
    edit(folder / "1_Pooling/config.json", pooling_mode="mean")
    edit(folder / "sentence_bert_config.json", max_seq_length=32)
    edit(folder / PROMPTS, prompts={})
    list_modules(folder, "Transformer", "Pooling")
    return folder


@pytest.fixture
def folder(sentence_model, tmp_path):
    return shutil.copytree(sentence_model, tmp_path / "model")


def copies(folder):
    """Yields the model, then a saved copy of it, and then an export of that."""
    model = clozejax.load(folder)
    yield model
    for kind in ("orbax", "huggingface"):
        model.save(folder.parent / kind, format=kind)
        yield (model := clozejax.load(folder.parent / kind))


def pieces(model, text):
    return [model._saved.tokenizer.spell(index) for index in model.tokenize([text])["tokens"][0]]


def add_to_tokenizer_json(folder):
    backend = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    backend.add_special_tokens(["<Q>"])
    backend.save(str(folder / "tokenizer.json"))


def add_to_a_bare_vocabulary(folder):
    only_a_vocabulary(folder)
    edit(folder / "added_tokens.json", **{"<Q>": 999})
    edit(folder / "special_tokens_map.json", additional_special_tokens=["<Q>"])


@pytest.mark.parametrize(
    "add",
    [
        add_to_tokenizer_json,
        add_to_a_bare_vocabulary,
        lambda folder: edit(folder / "tokenizer_config.json", query_token={"content": "<Q>"}),
    ],
)
def test_an_authors_marker_is_one_token_and_a_control_token_is_text(folder, add):
    add(folder)
    for model in copies(folder):
        found = pieces(model, MARKED)
        assert found[:4] == ["[CLS]", "<Q>", "the", "cat"]
        assert found.count("[SEP]") == 1


def test_a_marker_in_the_models_prompt_survives_its_lower_casing(folder):
    add_to_tokenizer_json(folder)
    expected = clozejax.load(folder).embed(["<Q> the cat"])
    edit(folder / "tokenizer_config.json", do_lower_case=False)
    edit(folder / "sentence_bert_config.json", do_lower_case=True)
    edit(folder / PROMPTS, prompts={"query": "<Q> "})
    for model in copies(folder):
        np.testing.assert_array_equal(model.embed(["The CAT"], prompt_name="query"), expected)


def test_special_tokens_that_a_model_read_as_text_stay_text(folder, tmp_path):
    add_to_tokenizer_json(folder)
    edit(folder / "tokenizer_config.json", split_special_tokens=True)
    assert not any("<Q>" in pieces(model, MARKED) for model in copies(folder))

    # An export of version 2 has no such setting, and its length is not read.
    edit(folder / "tokenizer_config.json", split_special_tokens=False, model_max_length=6)
    edit(folder / "config.json", clozejax_format_version=2)
    found = pieces(clozejax.load(folder), MARKED)
    assert "<Q>" not in found
    assert len(found) > 6


def test_a_tagger_keeps_a_marker_in_raw_text_as_one_word(tmp_path):
    folder = publish(tmp_path / "model", TaskSettings("tag", 64, ("O", "B-X")))
    add_to_tokenizer_json(folder)
    for model in copies(folder):
        assert model.predict(["<Q>the cat."])[0]["words"] == ["<Q>", "the", "cat", "."]


@pytest.mark.parametrize("side", ["right", "left"])
def test_a_head_cuts_at_its_tokenizers_length_and_side(tmp_path, side):
    task = TaskSettings("classify", 64, ("no", "yes"), columns=Columns(texts=1))
    folder = publish(tmp_path / "model", task)
    kept = " ".join(WORDS[:7] if side == "right" else WORDS[-7:])
    (expected,) = clozejax.load(folder).predict([kept])
    edit(folder / "tokenizer_config.json", model_max_length=9, truncation_side=side)
    for model in copies(folder):
        assert model.predict([TEXT])[0]["probabilities"] == pytest.approx(expected["probabilities"])


def test_queries_and_documents_are_cut_to_their_own_lengths(folder):
    whole = clozejax.load(folder)
    query, document, plain = whole.embed([" ".join(WORDS[-size:]) for size in (3, 12, 8)])
    edit(folder / "tokenizer_config.json", truncation_side="left")
    edit(
        folder / "sentence_bert_config.json", max_seq_length=10, query_length=5, document_length=14
    )
    cosine = query @ document / np.linalg.norm(query) / np.linalg.norm(document)
    for model in copies(folder):
        for name, expected in (("query", query), ("document", document), (None, plain)):
            np.testing.assert_allclose(
                model.embed([TEXT], prompt_name=name)[0], expected, atol=1e-5
            )
        # A longer document would be cut into passages.
        (found,) = model.search([" ".join(WORDS[-12:])], [TEXT])
        assert found["hits"][0]["score"] == pytest.approx(cosine, abs=1e-5)


@pytest.mark.ci
def test_the_settings_last_through_fine_tuning_and_onnx(folder, tmp_path):
    from tests.store.test_onnx import run

    add_to_tokenizer_json(folder)
    edit(folder / "tokenizer_config.json", truncation_side="left")
    edit(folder / "sentence_bert_config.json", query_length=5)

    def tuned(name, lead):
        pairs = samples.SOUNDS.items()
        records = [{"query": f"{lead} <Q> the {x}", "positive": f"{x} {y}"} for x, y in pairs]
        keys = {"train.steps": 2, "train.batch_size": 4, "data.max_length": 32}
        return clozejax.train("finetune:embed", folder, records, records, tmp_path / name, keys)

    # Training never sees what is cut off a query.
    model, other = tuned("first", "all day"), tuned("second", "by the river")
    assert model.history[-1]["loss"] == other.history[-1]["loss"]
    expected = model.embed(["<Q> the cat"])
    as_query = model.embed([f"{TEXT} <Q> the cat"], prompt_name="query")
    np.testing.assert_allclose(as_query, expected, atol=1e-6)

    model.save(tmp_path / "onnx", format="onnx")
    record = json.loads((tmp_path / "onnx/export.json").read_text())
    assert [record[f"{name}_length"] for name in ("max", "query", "document")] == [32, 5, 32]
    texts = [f"{TEXT} {TEXT} {TEXT} <Q> the cat"]
    found, (row,) = run(tmp_path / "onnx", texts, more=0)
    assert row.tokens[-4:] == ["<Q>", "the", "cat", "[SEP]"]
    np.testing.assert_allclose(found["sentence_embedding"], model.embed(texts), atol=1e-4)


def move_encoder(folder, place):
    (folder / place).mkdir(parents=True)
    for pattern in ("config.json", "model.*", "tokenizer*", "sentence_bert*"):
        for file in folder.glob(pattern):
            file.rename(folder / place / file.name)
    modules = json.loads((folder / "modules.json").read_text())
    modules[0]["path"] = place
    (folder / "modules.json").write_text(json.dumps(modules))


def test_an_encoder_in_a_subfolder_is_read_from_a_folder_and_from_the_hubs_cache(
    folder, tmp_path, monkeypatch
):
    edit(folder / "sentence_bert_config.json", max_seq_length=7)
    expected = clozejax.load(folder).embed([TEXT])
    move_encoder(folder, "parts/encoder")
    edit(folder / "config.json", __version__="1.0.4")
    repository, commit = tmp_path / "hub/models--some--model", "1" * 40
    shutil.copytree(folder, repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    for source in (folder, "hf:some/model"):
        np.testing.assert_array_equal(clozejax.load(source).embed([TEXT]), expected)

    (repository / "snapshots" / commit / "parts/encoder/tokenizer_config.json").unlink()
    with pytest.raises(clozejax.InputError, match="cache lacks parts/encoder/tokenizer_config"):
        clozejax.load("hf:some/model")


@pytest.mark.parametrize("module", [0, 1])
@pytest.mark.parametrize("path", ["../outside", "a/../../outside", "ABSOLUTE", "link"])
def test_a_module_outside_the_folder_is_refused(folder, tmp_path, module, path):
    outside = shutil.copytree(folder, tmp_path / "outside")
    (folder / "link").symlink_to(outside)
    modules = json.loads((folder / "modules.json").read_text())
    modules[module]["path"] = path.replace("ABSOLUTE", str(outside))
    (folder / "modules.json").write_text(json.dumps(modules))
    with pytest.raises(clozejax.InputError, match="leaves the model's folder"):
        clozejax.load(folder)


@pytest.mark.parametrize(
    ("file", "changes", "message"),
    [
        ("config.json", {"num_attention_heads": 0}, "num_attention_heads=0"),
        ("config.json", {"num_attention_heads": 5}, "does not fit its width"),
        ("config.json", {"hidden_size": "32"}, "hidden_size='32', which must be int"),
        ("config.json", {"num_hidden_layers": 10**9}, "lacks the weights"),
        ("config.json", {"is_causal": True}, "is_causal=True"),
        ("config.json", {"quantization_config": {"bits": 4}}, "quantization_config"),
        ("adapter_config.json", {"r": 8}, "has an adapter"),
        ("tokenizer_config.json", {"model_max_length": 3}, "leaves no text"),
        ("tokenizer_config.json", {"sep_token": "[PAD]"}, "does not do what sep_token"),
        ("sentence_bert_config.json", {"a_later_setting": 1}, "uses a_later_setting=1"),
        (PROMPTS, {"prompts": {"query": "[MASK] "}}, r"\[MASK\] in the prompt 'query'"),
        (PROMPTS, {"model_type": "SparseEncoder"}, "the class SparseEncoder"),
    ],
)
def test_a_setting_that_is_not_followed_is_refused_by_name(folder, file, changes, message):
    edit(folder / file, **changes)
    with pytest.raises(clozejax.InputError, match=message):
        clozejax.load(folder).embed([TEXT])


def test_an_encoder_that_only_the_folders_own_code_builds_is_refused(folder):
    expected = clozejax.load(folder).embed([TEXT])
    extra = {"embeddings.global_embeddings.weight": np.ones((2, 32), np.float32)}
    rewrite(folder, lambda tensors: tensors | extra)
    edit(folder / "config.json", auto_map={"AutoModel": "modeling.Model"})
    with pytest.raises(clozejax.InputError, match=r"global_embeddings.*remove auto_map"):
        clozejax.load(folder)
    edit(folder / "config.json", auto_map=None)
    np.testing.assert_array_equal(clozejax.load(folder).embed([TEXT]), expected)


def test_a_cased_vocabulary_that_would_be_read_in_lower_case_is_refused(folder):
    only_a_vocabulary(folder)
    with (folder / "vocab.txt").open("a") as file:
        file.write("\nThe")
    with pytest.raises(clozejax.InputError, match="cased vocabulary"):
        clozejax.load(folder)
    edit(folder / "tokenizer_config.json", do_lower_case=False)
    assert pieces(clozejax.load(folder), "The")[1] == "The"


def test_a_sentence_model_is_not_exported_without_its_pooling(folder, tmp_path):
    list_modules(folder, "Transformer", "Pooling", "Dense")
    with pytest.raises(clozejax.InputError, match=r"uses Dense.*format='orbax'"):
        clozejax.load(folder).save(tmp_path / "out", format="huggingface")


def test_an_export_is_read_in_the_windows_of_its_model(tmp_path):
    saved = open_model(publish(tmp_path / "model"))
    short = dataclasses.replace(saved.config, max_length=12)
    model = clozejax.Model(dataclasses.replace(saved, config=short))
    model.save(tmp_path / "export", format="huggingface")
    assert clozejax.load(tmp_path / "export").score(TEXT)[0].pll == model.score(TEXT)[0].pll


SCALARS = st.sampled_from([None, True, -1, 0, 7, 0.5, float("inf"), float("nan"), "", "a"])
VALUES = SCALARS | st.lists(SCALARS, max_size=2) | st.dictionaries(st.just("text"), SCALARS)
FURTHER_KEYS = {
    "config.json": ["id2label", "problem_type", "tokenizer_class", "clozejax_format_version"],
    "tokenizer_config.json": ["extra_special_tokens", "added_tokens_decoder", "bos_token"],
    "sentence_bert_config.json": ["query_length", "processing_kwargs", "model_args"],
    PROMPTS: ["default_prompt_name", "truncate_dim", "model_type"],
    "1_Pooling/config.json": ["include_prompt"],
}


@settings(max_examples=200)
@given(st.sampled_from(sorted(FURTHER_KEYS)), st.data(), VALUES)
def test_a_value_of_any_type_loads_or_is_refused(sentence_model, file, data, value):
    path = sentence_model / file
    before = path.read_text()
    key = data.draw(st.sampled_from([*json.loads(before), *FURTHER_KEYS[file]]))
    edit(path, **{key: value})
    try:
        outcome = open_model(sentence_model).config.model_type
    except clozejax.InputError as error:
        outcome = "bert" if str(sentence_model) in str(error) else error
    finally:
        path.write_text(before)
    assert outcome == "bert"


@pytest.mark.skipif(not CASES.exists(), reason="needs ../shared/cases")
@pytest.mark.ci
def test_the_reported_folders_give_their_right_values(tmp_path):
    def models(name):
        expected = json.loads((CASES / name / "input.json").read_text())
        folder = shutil.copytree(CASES / name / "model", tmp_path / name / "model")
        return [(model, expected) for model in copies(folder)]

    def close(found, expected):
        np.testing.assert_allclose(found, expected, atol=1e-5)

    for model, case in models("marker-tokens"):
        found = [list(x["probabilities"].values()) for x in model.predict(case["texts"])]
        close(found, case["probabilities"])
    for model, case in models("query-length"):
        for name in ("query", "document"):
            close(model.embed(case["texts"], prompt_name=name), case[name])
    for model, case in models("reranker-max-length"):
        records = [{"query": query, "document": text} for query, text in case["pairs"]]
        close([x["score"] for x in model.predict(records)], case["scores"])
    for model, case in models("truncation-left") + models("transformer-in-subfolder"):
        close(model.embed(case["texts"]), case["vectors"])
    for model, case in models("head-tag-spelling"):
        (found,) = model.predict([case["text"]])
        assert [[x["type"], x["text"]] for x in found["entities"]] == case["entities"]
