"""The towers as a plain Flax module: no config, no run and no tokenizer."""

import functools

import jax
import numpy as np
import optax
import pytest

from clozejax.errors import InputError
from clozejax.families.two_tower import TwoTower, make_batch
from clozejax.families.two_tower_words import TwoTowerConfig
from tests import samples

SMALL = {"vocab_size": 20, "width": 16, "layers": 1, "heads": 2}


def built(batch, **options):
    """The function from parameters and a batch to logits, and new parameters."""
    model = TwoTower(TwoTowerConfig(**SMALL | options))
    init = jax.jit(functools.partial(model.init, method="cloze_logits"))
    logits = jax.jit(functools.partial(model.apply, method="cloze_logits"))
    return logits, init(jax.random.key(0), batch)


@pytest.mark.long
def test_a_hand_written_loop_learns_to_fill_in_a_count():
    ids = np.arange(1, 9)[:, None] + np.arange(8)
    mask = np.arange(8) < np.array([8, 7, 6, 5] * 2)[:, None]
    logits, variables = built(make_batch(ids, mask), dropout=0.05)
    optimizer = optax.adam(1e-2)

    @jax.jit
    def step(variables, state, ids, mask, key):
        def loss(variables):
            batch = make_batch(ids, mask)
            losses = optax.softmax_cross_entropy_with_integer_labels(
                logits(variables, batch, key), batch["tokens"]
            )
            return losses.mean(where=batch["real"])

        value, gradients = jax.value_and_grad(loss)(variables)
        updates, state = optimizer.update(gradients, state)
        return optax.apply_updates(variables, updates), state, value

    state, losses = optimizer.init(variables), []
    for key in jax.random.split(jax.random.key(1), 60):
        variables, state, value = step(variables, state, ids, mask, key)
        losses.append(value)
    assert losses[0] > 2.5 and losses[-1] < 0.5
    predicted = logits(variables, make_batch(ids, mask)).argmax(-1)
    np.testing.assert_array_equal(predicted[mask], ids[mask])


@pytest.mark.parametrize(
    ("options", "depends"),
    [
        ({}, ~np.eye(6, dtype=bool)),
        ({"cutoffs": "8", "query": "sum", "positions": "sinusoidal"}, ~np.eye(6, dtype=bool)),
        ({"combination": False}, np.triu(np.ones((6, 6), bool), 1)),
    ],
    ids=["default", "adaptive softmax", "bilm"],
)
def test_changing_a_token_never_changes_its_own_logits(options, depends):
    ids, mask = np.tile(np.arange(6), (6, 1)), np.ones((6, 6))
    logits, variables = built(make_batch(ids, mask), **options)
    before = logits(variables, make_batch(ids, mask))
    # Sequence j has its token j changed.
    after = logits(variables, make_batch(ids + 7 * np.eye(6, dtype=int), mask))
    assert before.shape == (6, 6, 20)
    np.testing.assert_array_equal((before != after).any(-1), depends)


def test_word_starts_hide_the_rest_of_a_tokens_word():
    ids, starts = np.tile(np.arange(6), (6, 1)), np.tile([1, 0, 0, 1, 1, 0], (6, 1))
    batch = make_batch(ids, np.ones((6, 6)), starts)
    logits, variables = built(batch)
    after = logits(variables, batch | {"tokens": ids + 7 * np.eye(6, dtype=int)})
    moved = (logits(variables, batch) != after).any(-1)
    np.testing.assert_array_equal(moved, ~samples.hidden_with_each_token(starts[0]))


def test_padding_on_either_side_changes_nothing():
    ids = np.array([[3, 4, 5, -100, -100], [-100, -100, 3, 4, 5]])
    padded, alone = make_batch(ids, ids >= 0), make_batch([[3, 4, 5]], [[1, 1, 1]])
    logits, variables = built(alone, positions="sinusoidal")
    expected, actual = logits(variables, alone)[0], logits(variables, padded)
    np.testing.assert_allclose(actual[0, :3], expected, atol=1e-5)
    np.testing.assert_allclose(actual[1, 2:], expected, atol=1e-5)
    assert np.isfinite(actual).all()
    assert padded["pool_positions"].tolist() == [[0, 2], [2, 4]]


@pytest.mark.parametrize("options", [{}, {"characters": 4, "cutoffs": "10"}])
def test_the_logits_of_a_trained_model_give_the_loss_that_trained_it(options):
    cloze = samples.objective(samples.architecture(**options))
    params = samples.random_params(cloze)
    batch = samples.packed(cloze.template, [[samples.random_ids(5), samples.random_ids(3)]], 14)
    apply = jax.jit(functools.partial(cloze.encoder.apply, method="cloze_logits"))
    losses = optax.softmax_cross_entropy_with_integer_labels(
        apply({"params": params}, batch), batch["tokens"]
    )
    terms, _ = jax.jit(cloze.loss)(params, (), batch, samples.row_keys(1), {})
    np.testing.assert_allclose(losses.sum(where=batch["real"]), terms["words"].total, rtol=1e-5)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: TwoTowerConfig(vocab_size=20, heads=3), "must divide"),
        (lambda: TwoTowerConfig(vocab_size=20, heads=0), "must be positive"),
        (lambda: TwoTowerConfig(vocab_size=20, positions="rope"), "one of sinusoidal, rotary"),
        (lambda: make_batch([1, 2], [1, 1]), r"\[batch, length\]"),
        (lambda: make_batch([[1, 2]], [[1]]), "attention_mask has the shape"),
        (lambda: make_batch([[1, 2]], [[1, 1]], [1, 0]), "word_starts has the shape"),
    ],
)
def test_mistakes_are_refused_by_name(build, message):
    with pytest.raises(InputError, match=message):
        build()
