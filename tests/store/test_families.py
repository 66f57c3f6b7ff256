"""What sets each newer family apart, against `transformers`; and its whole life here."""

import json

import jax
import numpy as np
import pytest
import safetensors.numpy

import clozejax
from clozejax.store.huggingface.hub import download
from tests import samples
from tests.store import peers
from tests.store.test_parity import (
    PAIRS,
    TEXTS,
    assert_round_trip,
    assert_same_gradients,
    assert_same_outputs,
    check_gradients,
    logits_of,
    peer_inputs,
)
from tests.store.test_task_heads import CHECKS, assert_same_classes, published
from tests.tasks import sets

pytestmark = pytest.mark.ci

LONG = " ".join(samples.prose(200).split())
DEBERTA_V2 = {
    "conv_kernel_size": 3,
    "conv_act": "gelu",
    "share_att_key": False,
    "position_biased_input": True,
    "type_vocab_size": 2,
    "embedding_size": 16,
}
VARIANTS = {
    "deberta with its defaults": ("deberta-v2", {"relative_attention": False, "norm_rel_ebd": ""}),
    "deberta with one term": ("deberta-v2", {"pos_att_type": ["p2c"], "position_buckets": -1}),
    "deberta with its own head": ("deberta-v2", {"legacy": False}),
    "electra at full width": ("electra", {"embedding_size": 32}),
    "modernbert with biases": (
        "modernbert",
        dict.fromkeys(["attention_bias", "mlp_bias", "norm_bias", "classifier_bias"], True)
        | {"global_attn_every_n_layers": 2, "local_rope_theta": 50.0, "global_rope_theta": 900.0}
        | {"hidden_activation": "silu", "tie_word_embeddings": False},
    ),
}


def edit_config(folder, without=(), **settings):
    config = json.loads((folder / "config.json").read_text())
    kept = {key: value for key, value in config.items() if key not in without}
    (folder / "config.json").write_text(json.dumps(kept | settings))


@pytest.mark.parametrize(("family", "settings"), VARIANTS.values(), ids=VARIANTS)
def test_a_familys_options_agree_in_and_out(family, settings, tmp_path):
    peer, tokenizer = peers.save_peer(tmp_path / "peer", family, **settings)
    model = clozejax.load(tmp_path / "peer")
    assert_same_outputs(model, peer, tokenizer, PAIRS, 1e-4)
    model.save(tmp_path / "export", format="huggingface")
    exported = peers.load_strictly(tmp_path / "export")[0]
    inputs = tokenizer(TEXTS[0], return_tensors="pt")
    np.testing.assert_allclose(
        exported(**inputs)[0].detach(), peer(**inputs)[0].detach(), atol=1e-5
    )


def test_debertas_convolution_agrees_with_gradients_and_in_packed_rows(tmp_path):
    peer, tokenizer = peers.save_peer(tmp_path / "peer", "deberta-v2", **DEBERTA_V2)
    model = clozejax.load(tmp_path / "peer")
    assert_same_outputs(model, peer, tokenizer, PAIRS, 1e-4)
    check_gradients(model, peer, tokenizer, tmp_path / "gradients")
    exported = assert_round_trip(model, tmp_path / "peer", tmp_path / "export")
    expected = peers.plain_loop(*exported, TEXTS[1])
    assert model.score(TEXTS[1:])[0].token_logprobs == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("mpnet", {}),
        ("deberta-v2", {"position_buckets": 256, "max_relative_positions": 512}),
        ("modernbert", {"local_attention": 128}),
    ],
)
def test_every_distance_of_a_published_model_agrees(family, settings, tmp_path):
    peer, tokenizer = peers.save_peer(tmp_path, family, max_position_embeddings=700, **settings)
    text = LONG[: tokenizer(LONG).token_to_chars(600).start]
    assert_same_outputs(clozejax.load(tmp_path), peer, tokenizer, [text, TEXTS[0]], 1e-4)


def test_modernbert_may_pool_at_its_class_token(tmp_path):
    auto = "AutoModelForSequenceClassification"
    peer = peers.save_peer(tmp_path, "modernbert", auto, classifier_pooling="cls")
    assert_same_classes(clozejax.load(tmp_path), *peer)


@pytest.mark.parametrize(
    ("family", "settings", "message"),
    [
        ("modernbert", {"layer_types": ["sliding_attention", "full_attention"] * 2}, r"\[1, 3\]"),
        ("modernbert", {"rope_scaling": {"rope_type": "yarn"}}, "rope_type='yarn'"),
        ("modernbert", {"mlp_bias": True}, "only some of attention_bias"),
        ("albert", {"num_hidden_groups": 2}, "num_hidden_groups=2"),
        ("deberta-v2", {"pooler_hidden_act": "mish"}, "the activation 'mish'"),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx"),
    ],
)
def test_a_setting_that_we_do_not_compute_is_refused(family, settings, message, tmp_path):
    peers.save_peer(tmp_path, family, "AutoModel")
    edit_config(tmp_path, **settings)
    with pytest.raises(clozejax.InputError, match=f"{tmp_path.name} has .*{message}"):
        clozejax.load(tmp_path)


def test_a_discriminator_has_no_words_to_score_but_is_exported(tmp_path):
    peers.save_peer(tmp_path / "peer", "electra", "ElectraForPreTraining")
    model = clozejax.load(tmp_path / "peer")
    with pytest.raises(clozejax.InputError, match="no trained head that predicts words"):
        model.score(TEXTS)
    model.save(tmp_path / "export", format="huggingface")
    assert type(peers.load_strictly(tmp_path / "export")[0]).__name__ == "ElectraModel"


def left_to_right(peer, tokenizer, text):
    import torch

    ids = torch.tensor([[tokenizer.eos_token_id, *tokenizer(text)["input_ids"]]])
    return peer(ids).logits[0, :-1].log_softmax(-1).gather(1, ids[0, 1:, None])[:, 0]


def assert_same_scores(model, peer, tokenizer, texts, tolerance):
    for text, score in zip(texts, model.score(texts), strict=True):
        expected = left_to_right(peer, tokenizer, text).tolist()
        assert score.token_logprobs == pytest.approx(expected, abs=tolerance)
        assert score.conditioning == "left"


@pytest.mark.parametrize("tied", [True, False])
def test_gpt2_has_the_same_scores_and_gradients_in_and_out(tied, tmp_path):
    auto, texts = "AutoModelForCausalLM", ["The cat.", TEXTS[1], "A"]
    peer, tokenizer = peers.save_peer(tmp_path / "peer", "gpt2", auto, tie_word_embeddings=tied)
    model = clozejax.load(tmp_path / "peer")
    assert_same_scores(model, peer, tokenizer, texts, 1e-4)
    exported = assert_round_trip(model, tmp_path / "peer", tmp_path / "export")
    assert_same_scores(model, *exported, texts, 1e-4)
    assert clozejax.load(tmp_path / "export").score(texts) == model.score(texts)

    ids = [tokenizer(text)["input_ids"] for text in texts]
    batch, problem = samples.packed(model._saved.template, [ids], 32), model._backend.objective

    def loss(params):
        return problem.loss(params, (), batch, samples.row_keys(1), {}, False)[0]["words"].total / 9

    (-sum(left_to_right(peer, tokenizer, text).sum() for text in texts) / 9).backward()
    assert_same_gradients(model, jax.jit(jax.grad(loss))(model.params), peer, tmp_path / "slopes")


def test_gpt2_refuses_what_needs_both_sides_of_a_word(tmp_path):
    peers.save_peer(tmp_path, "gpt2", "AutoModel", n_positions=128)
    model, records = clozejax.load(tmp_path), sets.records("classify")
    for use in (
        lambda: model.fill("The [MASK] purrs."),
        lambda: model.proof(TEXTS[0]),
        lambda: clozejax.train("finetune:classify", init_from=model, train=records),
    ):
        with pytest.raises(clozejax.InputError, match="from left to right"):
            use()
    with pytest.raises(clozejax.InputError, match="pool='mean'"):
        model.embed(TEXTS, pool="cls")
    with pytest.raises(clozejax.InputError, match="Only a masked model"):
        clozejax.train("convert", init_from=model, train=TEXTS * 20)


@pytest.mark.slow
def test_modernberts_task_layers_start_from_its_word_head(tmp_path):
    peers.save_peer(tmp_path / "peer", "modernbert")
    still = {"train.steps": 1, "optimizer.learning_rate": 1e-12, "data.max_length": 32}
    records = sets.records("tag")
    model = clozejax.train(
        "finetune:tag", init_from=tmp_path / "peer", train=records, valid=records, overrides=still
    )
    model.save(tmp_path / "export", format="huggingface")
    before, after = (
        safetensors.numpy.load_file(tmp_path / name / "model.safetensors")
        for name in ("peer", "export")
    )
    for name in ("head.dense.weight", "head.norm.weight"):
        np.testing.assert_allclose(after[name], before[name], atol=1e-6)


NEWER = ["modernbert", "mpnet", "deberta-v2", "albert", "electra"]
HEADS = {
    "classify": "SequenceClassification",
    "regress": "SequenceClassification",
    "choice": "MultipleChoice",
}


def fell(model):
    losses = [line["loss"] for line in model.history if "loss" in line]
    return np.mean(losses[-5:]) < np.mean(losses[:5])


# CI fine-tunes each family for one task, and the slow tier for the rest.
@pytest.mark.parametrize(
    ("family", "task"),
    [
        pytest.param(family, task, marks=[] if row == column else pytest.mark.slow)
        for row, family in enumerate(NEWER)
        for column, task in enumerate(["tag", "embed", *HEADS, "qa", "rank", "parse"])
    ],
)
def test_a_family_is_fine_tuned_for_every_task_and_exported(family, task, cli, tmp_path):
    peers.save_peer(tmp_path / "peer", family)
    records = sets.records(task.replace("embed", "classify"))
    if task == "classify":
        records = [record | {"text_pair": "all day"} for record in records]
    data = sets.write(tmp_path / "data.jsonl", records)
    keys = {"train__steps": 30, "data__max_length": 64, "train__unroll": False}
    cli(*sets.arguments(task, tmp_path / "peer", data, tmp_path / "run", **keys))
    model = clozejax.load(tmp_path / "run")
    assert fell(model)
    if task != "parse":
        model.save(tmp_path / "export", format="huggingface")
        # A bare encoder's class has a pooler, which a masked model lacks and `embed` never reads.
        pooler = [f"pooler.{x}{y}" for x in ("", "dense.") for y in ("weight", "bias")]
        exported = peers.load_strictly(tmp_path / "export", pooler if task == "embed" else ())
    if task in HEADS:
        CHECKS[HEADS[task]](model, *exported)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "preset"),
    [*((family, x) for family in NEWER for x in ("adapt", "convert")), ("gpt2", "adapt")],
)
def test_a_family_goes_on_pretraining_and_is_converted(family, preset, corpus, tmp_path):
    auto = "AutoModelForCausalLM" if family == "gpt2" else "AutoModelForMaskedLM"
    peers.save_peer(tmp_path / "peer", family, auto)
    keys = {"train.steps": 30, "data.max_length": 32, "train.log_every": 1, "train.unroll": False}
    keys |= {"train.eval_batches": 1, "optimizer.learning_rate": 5e-3}
    start = clozejax.load(tmp_path / "peer")
    model = clozejax.train(preset, init_from=start, train=corpus, overrides=keys)
    assert fell(model)
    assert model.score(TEXTS[:1])[0].pll > start.score(TEXTS[:1])[0].pll


@pytest.mark.slow
def test_the_published_modernbert_agrees_in_short_and_long_rows(tmp_path):
    """Its inner states reach tens of thousands, so only the last one can agree to 1e-3.

    The peer runs in float64, since in a long sequence a few tokens magnify rounding. Ours in
    float32 is then up to 0.004 away on those.
    """
    import torch

    name = "answerdotai/ModernBERT-base"
    model, peer, tokenizer = published(name, "MaskedLM")
    peer = peer.double()
    for texts, share in (([*PAIRS, ("Zoë's  café.", "世界 🙂")], 1), ([LONG[:1200]], 0.97)):
        batch, inputs, kept = peer_inputs(model, tokenizer, texts)
        with torch.no_grad():
            states = peer.model(**inputs)[0][kept]
            logits = peer.decoder(peer.head(states))
        ours = jax.jit(model.module.apply)({"params": model.params}, batch).tokens[kept]
        gaps = ours - states.numpy(), logits_of(model, model.params, ours) - logits.numpy()
        for by_token in (np.abs(gap).max(-1) for gap in gaps):
            assert np.quantile(by_token, share) < 1e-3
            assert by_token.max() < 0.01
    expected = peers.plain_loop(peer, tokenizer, TEXTS[1])
    assert model.score(TEXTS[1:])[0].token_logprobs == pytest.approx(expected, abs=1e-3)
    assert model.fill("The capital of France is [MASK].")[0].fillers[0].token == "Paris"
    assert_round_trip(model, download(name)[0], tmp_path)


@pytest.mark.slow
def test_a_published_deberta_v3_gives_the_same_probabilities(tmp_path):
    name = "cross-encoder/nli-deberta-v3-xsmall"
    model, *peer = published(name, "SequenceClassification")
    assert_same_classes(model, *peer)
    assert_same_classes(
        model, *assert_round_trip(model, download(name)[0], tmp_path, ["position_ids"])
    )


@pytest.mark.slow
def test_the_published_gpt2_gives_the_same_scores():
    model, *peer = published("distilbert/distilgpt2", "CausalLM")
    assert_same_scores(model, *peer, [*TEXTS, "Zoë's  café 世界 🙂", LONG[:1500]], 1e-3)
