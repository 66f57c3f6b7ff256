"""The same numbers as `transformers`."""

import jax
import numpy as np
import pytest
import safetensors.numpy

import clozejax
from clozejax.store.huggingface.hub import download
from tests import samples
from tests.store import peers
from tests.store.test_folders import edit

pytestmark = pytest.mark.ci

TEXTS = ["The cat purrs in the barn all day.", "The catdog hoots."]
PAIRS = [(TEXTS[0], "The dog."), ("The cow", TEXTS[1])]
SMALL_BERT = "google/bert_uncased_L-2_H-128_A-2"


def peer_inputs(model, tokenizer, texts):
    """Our batch and theirs, which must hold the same tokens."""
    columns = map(list, zip(*texts, strict=True)) if isinstance(texts[0], tuple) else [texts]
    inputs = tokenizer(*columns, padding=True, padding_side="right", return_tensors="pt")
    batch = model.tokenize(texts)
    kept = batch["segment_ids"] > 0
    np.testing.assert_array_equal(batch["tokens"], inputs["input_ids"])
    np.testing.assert_array_equal(kept, inputs["attention_mask"])
    if "token_type_ids" in inputs:
        np.testing.assert_array_equal(
            batch["type_ids"][kept], inputs["token_type_ids"].numpy()[kept]
        )
    elif model.module.architecture.encoder == "xlnet":
        inputs["token_type_ids"] = inputs["input_ids"].new_tensor(batch["type_ids"])
    return batch, inputs, kept


def logits_of(model, params, states):
    states, output = model._backend.objective.apply_word_head(params, states)
    return output.logits(states)


def assert_same_outputs(model, peer, tokenizer, texts, tolerance):
    batch, inputs, kept = peer_inputs(model, tokenizer, texts)
    expected = peer(**inputs, output_hidden_states=True)
    apply = jax.jit(lambda params: model.module.apply({"params": params}, batch, all_layers=True))
    features = apply(model.params)
    for ours, theirs in zip(features.layers, expected.hidden_states, strict=True):
        np.testing.assert_allclose(ours[kept], theirs.detach()[kept], atol=tolerance, rtol=0)
    logits = logits_of(model, model.params, features.tokens)
    np.testing.assert_allclose(logits[kept], expected[0].detach()[kept], atol=tolerance, rtol=0)


def assert_same_gradients(model, gradients, peer, folder):
    """Ours are exported as if they were weights, which gives them the peer's names and shapes."""
    model.with_params(gradients).save(folder, format="huggingface")
    ours = safetensors.numpy.load_file(folder / "model.safetensors")
    # A tied weight has two names, of which a file holds one.
    stored = {id(w): n for n, w in peer.named_parameters(remove_duplicate=False) if n in ours}
    compared = [(stored[id(w)], w.grad) for w in peer.parameters() if w.grad is not None]
    assert len(compared) == len(list(peer.parameters())) or len(compared) > 30
    for name, theirs in compared:
        np.testing.assert_allclose(ours[name], theirs, atol=1e-4, rtol=0, err_msg=name)


def check_gradients(model, peer, tokenizer, folder):
    batch, inputs, kept = peer_inputs(model, tokenizer, PAIRS)
    labels = batch["tokens"][kept]

    def loss(params):
        logits = logits_of(model, params, model.module.apply({"params": params}, batch).tokens)
        return -jax.nn.log_softmax(logits[kept])[np.arange(len(labels)), labels].mean()

    logprobs = peer(**inputs)[0][kept].log_softmax(-1)
    (-logprobs[np.arange(len(labels)), labels].mean()).backward()
    assert_same_gradients(model, jax.jit(jax.grad(loss))(model.params), peer, folder)


def assert_round_trip(model, source, folder, left_out=()):
    model.save(folder, format="huggingface")
    before, after = (safetensors.numpy.load_file(f / "model.safetensors") for f in (source, folder))
    before = {
        n.replace(".gamma", ".weight").replace(".beta", ".bias"): x for n, x in before.items()
    }
    assert after.keys() == {n for n in before if not any(part in n for part in left_out)}
    for name, tensor in after.items():
        np.testing.assert_allclose(tensor, before[name], rtol=0, atol=1e-5 * ("embed_pos" in name))
    return peers.load_strictly(folder)


@pytest.mark.parametrize("family", peers.FAMILIES)
def test_a_random_model_has_the_same_states_logits_gradients_and_scores(family, tmp_path):
    peer, tokenizer = peers.save_peer(tmp_path / "peer", family)
    model = clozejax.load(tmp_path / "peer")
    for texts in (TEXTS, PAIRS):
        assert_same_outputs(model, peer, tokenizer, texts, 1e-4)
    check_gradients(model, peer, tokenizer, tmp_path / "gradients")

    exported, tokenizer = assert_round_trip(model, tmp_path / "peer", tmp_path / "export")
    assert_same_outputs(model, exported, tokenizer, PAIRS, 1e-4)
    for within_word in (False, True):
        expected = peers.plain_loop(exported, tokenizer, TEXTS[1], within_word)
        (score,) = model.score(TEXTS[1:], within_word=within_word)
        assert score.token_logprobs == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("family", ["bert", "distilbert", "roberta", "xlnet", "electra"])
def test_an_untied_output_layer_is_kept(family, tmp_path):
    peer, tokenizer = peers.save_peer(tmp_path / "peer", family, tie_word_embeddings=False)
    model = clozejax.load(tmp_path / "peer")
    assert_same_outputs(model, peer, tokenizer, TEXTS, 1e-4)
    model.save(tmp_path / "export", format="huggingface")
    assert_same_outputs(model, *peers.load_strictly(tmp_path / "export"), TEXTS, 1e-4)


@pytest.mark.parametrize(
    "settings", [{}, {"bi_data": True, "clamp_len": 9}], ids=["plain", "reversed"]
)
def test_xlnet_agrees_with_permutation_masks_target_mapping_and_memory(settings, tmp_path):
    import torch

    peer, tokenizer = peers.save_peer(
        tmp_path / "peer", "xlnet", mem_len=7, reuse_len=5, **settings
    )
    # As a setting of a folder it is refused, since it reverses half of any batch.
    edit(tmp_path / "peer/config.json", bi_data=False)
    model = clozejax.load(tmp_path / "peer")
    problem = samples.objective(model.module.architecture, partial=3, memory=7, reuse=5)
    batch, inputs, kept = peer_inputs(model, tokenizer, PAIRS)
    batch |= {"reversed": np.array([False, bool(settings)]), "history": np.array([7, 7])}
    precedes, targets, counted = jax.device_get(jax.vmap(problem.draw)(samples.row_keys(2), batch))
    memory = np.random.default_rng(0).normal(size=(2, 2, 7, 32)).astype(np.float32)

    expected = peer(
        **inputs,
        perm_mask=torch.tensor(~precedes).float(),
        target_mapping=torch.eye(kept.shape[1])[torch.tensor(targets)],
        mems=list(torch.tensor(memory).permute(1, 2, 0, 3)),
        use_mems=True,
    )
    expected.logits[torch.tensor(counted)].logsumexp(-1).mean().backward()

    def loss(params):
        streams = {"precedes_BLL": precedes, "targets_BT": targets}
        features, carry = problem.encode(params, {"memory": memory}, batch, None, **streams)
        logits = logits_of(model, params, features.queries)[counted]
        return jax.nn.logsumexp(logits, -1).mean(), (logits, carry["memory"])

    gradients, (logits, next_memory) = jax.jit(jax.grad(loss, has_aux=True))(model.params)
    np.testing.assert_allclose(logits, expected.logits.detach().numpy()[counted], atol=1e-4)
    np.testing.assert_allclose(
        next_memory, torch.stack(expected.mems).permute(2, 0, 1, 3), atol=1e-4
    )
    assert_same_gradients(model, gradients, peer, tmp_path / "gradients")


@pytest.mark.parametrize("preset", ["bert", "xlnet", "modernbert"])
def test_a_model_trained_here_gives_the_same_scores_in_transformers(preset, trained, cli, tmp_path):
    cli("export", trained(preset), tmp_path, "--format", "huggingface")
    expected = peers.plain_loop(*peers.load_strictly(tmp_path), TEXTS[0])
    for source in (trained(preset), tmp_path):
        (score,) = clozejax.load(source).score(TEXTS[:1])
        assert score.token_logprobs == pytest.approx(expected, abs=1e-4)


def test_the_small_published_bert_agrees_in_every_output(tmp_path):
    import transformers

    model, folder = clozejax.load(f"hf:{SMALL_BERT}@main"), download(SMALL_BERT)[0]
    peer = transformers.BertForPreTraining.from_pretrained(folder).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    for texts in (["Héllo, 世界! It's  unbelievable.", "No."], PAIRS):
        assert_same_outputs(model, peer, tokenizer, texts, 1e-4)
    batch, inputs, _ = peer_inputs(model, tokenizer, PAIRS)
    pooled = model.module.apply({"params": model.params}, batch).pooled
    logits = model._backend.objective.sentence_logits(model.params, pooled)
    np.testing.assert_allclose(logits, peer(**inputs).seq_relationship_logits.detach(), atol=1e-4)
    check_gradients(model, peer, tokenizer, tmp_path / "gradients")
    assert_round_trip(model, folder, tmp_path / "export")


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        *("bert-base-uncased", "bert-base-cased", "roberta-base", "xlm-roberta-base"),
        "albert/albert-base-v2",
    ],
)
def test_a_published_base_model_agrees(name, tmp_path):
    import transformers

    model, folder = clozejax.load(f"hf:{name}"), download(name)[0]
    peer = transformers.AutoModelForMaskedLM.from_pretrained(folder).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    text = "The travellers lost their souvenirs in Zürich."
    assert_same_outputs(model, peer, tokenizer, [*PAIRS, (text, "世界 🙂")], 1e-3)
    expected = peers.plain_loop(peer, tokenizer, text)
    assert model.score([text])[0].token_logprobs == pytest.approx(expected, abs=1e-3)
    assert model.fill("The capital of France is [MASK].")[0].fillers[0].token.lower() == "paris"
    left_out = ("position_ids", "roberta.pooler", "albert.pooler", "predictions.decoder")
    peer_inputs(model, assert_round_trip(model, folder, tmp_path, left_out)[1], [(text, "世界")])


@pytest.mark.parametrize("family", ["roberta", "xlm-roberta", "gpt2"])
def test_an_exported_tokenizer_follows_the_callers_add_prefix_space(tmp_path, family):
    import transformers

    _, tokenizer = peers.save_peer(tmp_path / "original", family, "AutoModel")
    clozejax.load(tmp_path / "original").save(tmp_path / "export", format="huggingface")
    found = []
    for spaced in (False, True):
        original, exported = (
            transformers.AutoTokenizer.from_pretrained(tmp_path / name, add_prefix_space=spaced)
            for name in ("original", "export")
        )
        assert len(exported) == len(tokenizer)
        found.append(exported("cat purrs")["input_ids"])
        assert found[-1] == original("cat purrs")["input_ids"]
    assert found[0] != found[1]


@pytest.mark.slow
def test_a_long_rare_word_costs_more_than_a_common_one_that_fits():
    model = clozejax.load("hf:distilbert/distilbert-base-uncased")
    texts = [f"We saw a {word} in the park." for word in ("hippopotamus", "dog")]

    def bits(**options):
        return [score.words[3].surprisal for score in model.score(texts, **options)]

    for rare, common in (bits(), bits(passes=3)):
        assert rare > common + 5
    rare, common = bits(within_word=False)
    assert rare < common
