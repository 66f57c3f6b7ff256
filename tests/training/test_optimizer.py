import jax
import numpy as np
import pytest

from clozejax.runs.setup import optimizer_settings
from clozejax.spec.resolve import resolve
from clozejax.training.optimizer import OptimizerSettings, build_optimizer, build_schedule

rng = np.random.default_rng(0)
PARAMS = {
    "embedding": rng.normal(size=(12, 8)).astype(np.float32),
    "blocks": {
        "kernel": rng.normal(size=(2, 8, 32)).astype(np.float32),
        "bias": rng.normal(size=(2, 32)).astype(np.float32),
    },
}


def directions(gradients=PARAMS, steps=1, **settings):
    optimizer = build_optimizer(OptimizerSettings(**{"clip_norm": 0} | settings))
    state, update = optimizer.init(PARAMS), jax.jit(optimizer.update)
    for _ in range(steps):
        direction, state = update(gradients, state, PARAMS)
    return direction


def test_the_papers_schedule_rises_to_1_and_follows_a_cosine_to_1e_4():
    config = resolve("cloze_paper:bpe_large", {"data.train": "unread"})
    rate = build_schedule(optimizer_settings(config), 1_000_000)
    steps = [0, 7999, 15_999, 508_000, 1_000_000, 2_000_000]
    assert list(map(rate, steps)) == pytest.approx([6.26e-5, 0.5, 1, 0.50005, 1e-4, 1e-4], rel=2e-3)


@pytest.mark.parametrize(
    ("name", "expected"), [("linear", [0.5, 1, 0.75, 0.5, 0.25]), ("hold", [0.5, 1, 1, 1, 0.5])]
)
def test_a_warm_up_below_1_is_a_share_of_the_run(name, expected):
    rate = build_schedule(OptimizerSettings(learning_rate=1, warmup=0.2, schedule=name), 100)
    assert list(map(rate, [9, 20, 40, 60, 80])) == pytest.approx(expected)


def test_nesterov_looks_ahead_after_clipping():
    direction = directions(name="sgd", momentum=0.5, clip_norm=0.1, steps=2)
    norm = np.sqrt(sum((x**2).sum() for x in jax.tree.leaves(PARAMS)))
    np.testing.assert_allclose(
        direction["embedding"], 1.75 * 0.1 * PARAMS["embedding"] / norm, 1e-5
    )


def test_adam_without_bias_correction_takes_a_longer_first_step():
    direction = directions(bias_correction=False, epsilon=0)["embedding"]
    np.testing.assert_allclose(direction, np.sign(PARAMS["embedding"]) * 0.1 / 0.001**0.5, 1e-4)


def test_muon_orthogonalises_each_blocks_matrix_and_leaves_the_rest_to_adam():
    direction = directions(name="muon")
    singular = np.linalg.svd(direction["blocks"]["kernel"], compute_uv=False) / (0.2 * 32**0.5)
    assert 0.65 < singular.min() <= singular.max() < 1.2
    np.testing.assert_allclose(np.abs(direction["blocks"]["bias"]), 1, atol=1e-3)
    np.testing.assert_allclose(np.abs(direction["embedding"]), 1, atol=1e-3)


def test_weight_decay_spares_biases():
    direction = directions(jax.tree.map(np.zeros_like, PARAMS), weight_decay=0.1)
    np.testing.assert_allclose(direction["blocks"]["kernel"], 0.1 * PARAMS["blocks"]["kernel"])
    assert not direction["blocks"]["bias"].any()


def test_the_head_has_its_own_rate_and_lower_layers_have_less():
    params = {
        "embedding": np.ones((3, 2)),
        "stack": {"blocks": {"ffn": {"kernel": np.ones((3, 2, 2))}}},
        "pooler": {"bias": np.ones(2)},
        "head": {"stack": {"blocks": {"bias": np.ones((2, 2))}}},
    }
    params = jax.tree.map(np.float32, params)
    settings = OptimizerSettings(learning_rate=1e-4, head_rate=1e-3, layer_decay=0.5)
    optimizer = build_optimizer(settings)
    # Adam's first direction is the gradient's sign.
    direction, _ = optimizer.update(params, optimizer.init(params), params)
    blocks = direction["stack"]["blocks"]["ffn"]["kernel"][:, 0, 0]
    np.testing.assert_allclose(blocks, [0.25, 0.5, 1], rtol=1e-4)
    np.testing.assert_allclose(direction["embedding"], 0.125, rtol=1e-4)
    np.testing.assert_allclose(direction["pooler"]["bias"], 1, rtol=1e-4)
    np.testing.assert_allclose(direction["head"]["stack"]["blocks"]["bias"], 10, rtol=1e-4)
