import functools

import jax
import numpy as np
import pytest

from clozejax.layers.architecture import Execution
from tests import samples
from tests.families import reference

OPTIONS = {
    "paper base": {"zero_slot": True, "query": "sum"},
    "paper large": {"zero_slot": True, "query": "concat", "combination_heads": 4},
    "unscaled": {"query": "concat", "scale_combination": False, "positions": "rotary"},
    "recipe": {"query": "residual", "positions": "rotary", "activation": "relu2", "bias": False},
    "normed queries and keys": {"query": "residual", "positions": "rotary", "qk_norm": True},
    "gated": {"query": "residual", "activation": "swiglu", "zero_slot": True},
}
TEXTS = [samples.random_ids(size, size) for size in (5, 1, 4)]
LENGTH = 18


@functools.cache
def model(options):
    cloze = samples.objective(samples.architecture(**OPTIONS[options]))
    params = samples.random_params(cloze)
    apply = jax.jit(functools.partial(cloze.encoder.apply, cloze=True))
    return cloze, params, lambda batch: np.asarray(apply({"params": params}, batch).tokens)


@pytest.mark.parametrize("options", OPTIONS)
def test_each_example_equals_the_slow_version_alone_padded_or_packed(options):
    cloze, params, states = model(options)
    batch = samples.packed(cloze.template, [TEXTS, *([text] for text in TEXTS)], LENGTH)
    together = states(batch)
    for index, text in enumerate(TEXTS):
        expected = reference.states(cloze.encoder.architecture, params, [2, *text, 2])
        in_pack = together[0][batch["segment_ids"][0] == index + 1]
        np.testing.assert_allclose(in_pack, expected, atol=1e-5)
        np.testing.assert_allclose(together[index + 1, : len(expected)], expected, atol=1e-5)
    alone = states(samples.packed(cloze.template, [TEXTS[-1:]], len(expected)))
    np.testing.assert_allclose(alone[0], expected, atol=1e-5)
    assert np.isfinite(together).all()


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("texts", [TEXTS, TEXTS[:1]], ids=["packed", "unpacked"])
def test_a_prediction_depends_on_every_token_of_its_example_but_its_own(options, texts):
    cloze, _, states = model(options)
    batch = samples.packed(cloze.template, [texts] * LENGTH, LENGTH)
    before, segments = states(batch), batch["segment_ids"][0]
    # Row j has its token j changed.
    batch["tokens"] = (batch["tokens"] + np.eye(LENGTH, dtype=np.int32)) % samples.VOCAB
    moved = (states(batch) != before).any(-1)
    expected = (segments[:, None] == segments) & ~np.eye(LENGTH, dtype=bool)
    np.testing.assert_array_equal(moved[:, segments > 0], expected[:, segments > 0])


def test_fine_tuning_drops_the_combination_mask_and_pools_the_markers():
    cloze, params, _ = model("paper large")
    examples = [cloze.template.lay_out([TEXTS[1], TEXTS[1]]), cloze.template.lay_out(TEXTS[::2])]
    batch = jax.tree.map(lambda x: x[None], cloze.template.pack(examples, LENGTH, slots=2))
    features = jax.jit(cloze.encoder.apply)({"params": params}, batch)
    tokens = [2, *TEXTS[0], 3, *TEXTS[2], 2]
    expected = reference.states(cloze.encoder.architecture, params, tokens, masked=False)
    np.testing.assert_allclose(features.tokens[0, 5:17], expected, atol=1e-5)
    np.testing.assert_allclose(features.pooled[0, 1], 16 * expected[[0, 6, 11]].ravel(), atol=2e-4)


def test_the_loss_is_the_cross_entropy_of_the_real_tokens():
    cloze, params, _ = model("recipe")
    batch = samples.packed(cloze.template, [TEXTS], LENGTH)
    terms, _ = jax.jit(cloze.loss)(params, (), batch, samples.row_keys(1), {})
    expected = 0
    for text in TEXTS:
        states = reference.states(cloze.encoder.architecture, params, [2, *text, 2])[1:-1]
        for logits, token in zip(states @ params["embedding"].T, text, strict=True):
            expected += np.log(np.exp(logits).sum()) - logits[token]
    assert terms["words"].count == 10
    assert terms["words"].total == pytest.approx(expected, rel=1e-5)


@pytest.mark.long
def test_remat_unrolling_and_chunks_leave_the_gradients_as_they_are():
    shape = samples.architecture(**OPTIONS["paper base"], dropout=0.1, attention_dropout=0.1)

    def gradients(execution):
        cloze = samples.objective(shape, execution=execution)
        batch = samples.packed(cloze.template, [TEXTS], LENGTH)

        def loss(params):
            return cloze.loss(params, (), batch, samples.row_keys(1), {})[0]["words"].total

        return jax.jit(jax.grad(loss))(samples.random_params(cloze))

    plain, other = (
        gradients(Execution()),
        gradients(Execution(remat=True, unroll=True, loss_chunks=4)),
    )
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-4), plain, other)
