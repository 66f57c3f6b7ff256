"""Embeddings and cross-encoders' scores, with sentence-transformers as the reference."""

import dataclasses
import shutil

import numpy as np
import pytest

import clozejax
from clozejax.store.huggingface.export import write_huggingface
from clozejax.store.huggingface.hub import download
from tests import samples
from tests.store import peers
from tests.store.test_parity import PAIRS, TEXTS, assert_round_trip

pytestmark = pytest.mark.ci


@pytest.fixture(scope="module")
def theirs():
    import sentence_transformers

    return sentence_transformers


@pytest.mark.parametrize(
    ("family", "pool", "include_prompt"),
    [("bert", "mean", False), ("bert", "cls", True), ("roberta", "max", False)],
)
def test_prompts_and_widths_agree_both_ways(theirs, tmp_path, family, pool, include_prompt):
    from sentence_transformers.sentence_transformer import modules

    peers.save_peer(tmp_path / "bare", family, "AutoModel")
    encoder = modules.Transformer(str(tmp_path / "bare"), max_seq_length=40)
    pooling = modules.Pooling(32, pool, include_prompt=include_prompt)
    peer = theirs.SentenceTransformer(
        modules=[encoder, pooling, modules.Normalize()],
        prompts={"query": "the cat ", "document": "the owl "},
        default_prompt_name="query",
        truncate_dim=20,
    )
    peer.save(str(tmp_path / "saved"), create_model_card=False)
    model, texts = clozejax.load(tmp_path / "saved"), [*TEXTS, " a cat ", samples.prose(20)]
    np.testing.assert_allclose(model.embed(texts), peer.encode(texts), atol=1e-4)

    model.save(tmp_path / "export", format="huggingface")
    again = theirs.SentenceTransformer(str(tmp_path / "export"))
    for name in (None, "document"):
        found, expected = (x.encode(texts, prompt_name=name) for x in (again, peer))
        np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("activation", ["Sigmoid", "Identity"])
def test_a_cross_encoder_keeps_its_activation_both_ways(theirs, tmp_path, activation):
    import torch

    peers.save_peer(tmp_path / "head", "bert", "AutoModelForSequenceClassification", num_labels=1)
    peer = theirs.CrossEncoder(
        str(tmp_path / "head"), activation_fn=getattr(torch.nn, activation)()
    )
    peer.save(str(tmp_path / "saved"), create_model_card=False)
    model, expected = clozejax.load(tmp_path / "saved"), peer.predict(PAIRS)
    records = [{"query": query, "document": text} for query, text in PAIRS]
    np.testing.assert_allclose([x["score"] for x in model.predict(records)], expected, atol=1e-4)

    # As a sentence model is once it has been fine-tuned to rank.
    recipe = {"pool": "mean", "normalize": True, "max_length": 20, "unsupported": ""}
    description = dataclasses.replace(model._saved.config, sentence_pooling=recipe)
    write_huggingface(tmp_path / "both", dataclasses.replace(model._saved, config=description))
    both, folder = clozejax.load(tmp_path / "both"), str(tmp_path / "both")
    assert both.predict(records) == model.predict(records)
    np.testing.assert_allclose(theirs.CrossEncoder(folder).predict(PAIRS), expected, atol=1e-4)
    vectors = theirs.SentenceTransformer(folder).encode(TEXTS)
    np.testing.assert_allclose(both.embed(TEXTS), vectors, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        "intfloat/e5-small-v2",
        "sentence-transformers/all-mpnet-base-v2",
    ],
)
def test_a_published_model_agrees_online_and_offline(theirs, name, tmp_path, monkeypatch):
    texts = [
        *TEXTS,
        "",
        " query: Zoë's  café ",
        "世界、こんにちは 🙂",
        samples.prose(8),
        samples.prose(30),
    ]
    peer, model = theirs.SentenceTransformer(name), clozejax.load(f"hf:{name}")
    vectors = model.embed(texts)
    difference = np.abs(vectors - peer.encode(texts)).max()
    print(name, "differs by at most", difference)
    assert difference < 1e-4
    for pair in [*PAIRS, texts[3:5]]:
        row, own = model.tokenize([pair]), peer.tokenizer(*pair, return_token_type_ids=True)
        assert row["tokens"][0].tolist() == own["input_ids"]
        assert row["type_ids"][0].tolist() == own["token_type_ids"]
    snapshot = download(name)[0]
    assert_round_trip(model, snapshot, tmp_path / "export", ["position_ids"])
    np.testing.assert_array_equal(clozejax.load(tmp_path / "export").embed(texts), vectors)

    repository = tmp_path / "hub" / snapshot.parents[1].name
    shutil.copytree(snapshot.parents[1], repository, symlinks=True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    np.testing.assert_array_equal(clozejax.load(f"hf:{name}").embed(texts), vectors)
    (repository / "snapshots" / snapshot.name / "modules.json").unlink()
    with pytest.raises(clozejax.InputError, match=r"cache lacks \(modules.json"):
        clozejax.load(f"hf:{name}").embed(texts)
