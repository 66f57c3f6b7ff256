import jax
import numpy as np
import pytest

from clozejax.text.template import stack_rows
from tests import samples

LENGTH, REUSE = 19, 8


def lane_row(problem, ids, history=0):
    row = problem.template.pack([problem.template.lay_out([ids[:12], ids[12:16]])], LENGTH)
    return row | {"history": np.array(history)}


def each_token_changed(row):
    """Row j has its token j changed, and the last row none."""
    batch = stack_rows([row] * (LENGTH + 1))
    batch["tokens"] = (batch["tokens"] + np.eye(LENGTH + 1, LENGTH, dtype=np.int32)) % samples.VOCAB
    return batch


def queries(problem, params, carry, batch, order):
    precedes, targets = (np.repeat(x[None], len(batch["tokens"]), 0) for x in order[:2])
    features, carry = problem.encode(
        params, carry, batch, None, precedes_BLL=precedes, targets_BT=targets
    )
    return features.queries, carry


@pytest.mark.parametrize("partial", [1, 3])
def test_a_target_sees_what_precedes_it_and_never_itself_or_anything_later(partial):
    problem = samples.objective(
        samples.architecture("xlnet"), partial=partial, memory=10, reuse=REUSE
    )
    params, row = samples.random_params(problem), lane_row(problem, samples.random_ids(16))
    order = jax.device_get(jax.jit(problem.draw)(jax.random.key(partial), row))
    run = jax.jit(
        lambda batch: queries(problem, params, problem.init_carry(LENGTH + 1), batch, order)
    )
    states = np.asarray(run(each_token_changed(row))[0])
    moved = (states[:-1] != states[-1]).any(-1).T[order.loss_mask_T]
    targets, precedes = order.targets_T[order.loss_mask_T], order.precedes_LL

    np.testing.assert_array_equal(moved, precedes[targets])
    # The targets stand in one strict order, after all the other text of their part of the row.
    among = moved[:, targets]
    assert sorted(among.sum(1)) == list(range(len(targets)))
    assert not (among & among.T).any()
    plain = np.setdiff1d(np.flatnonzero(row["real"]), targets)
    np.testing.assert_array_equal(moved[:, plain], (targets[:, None] >= REUSE) | (plain < REUSE))


@pytest.mark.parametrize("name", ["permutation", "masked"])
def test_memory_holds_the_reused_tokens_and_nothing_of_the_next_row(name):
    problem = samples.objective(
        samples.architecture("xlnet", layers=3), name, memory=10, reuse=REUSE
    )
    params, row = samples.random_params(problem), lane_row(problem, samples.random_ids(16))
    keys = samples.row_keys(1)[np.zeros(LENGTH + 1, int)]
    hparams = problem.hparams | {"keep_share": 1.0}
    carry = problem.init_carry(LENGTH + 1)
    memory = jax.jit(problem.loss)(params, carry, each_token_changed(row), keys, hparams)[1][
        "memory"
    ]
    moved = (memory[:-1] != memory[-1]).any((1, 2, 3))
    np.testing.assert_array_equal(moved, np.arange(LENGTH) < REUSE)


def test_only_the_filled_part_of_the_memory_is_read():
    problem = samples.objective(samples.architecture("xlnet"), memory=10, reuse=REUSE)
    params, row = samples.random_params(problem), lane_row(problem, samples.random_ids(16), 8)
    memory = np.zeros((11, 2, 10, 16), np.float32)
    memory[np.arange(10), :, np.arange(10), 0] = 1
    order = jax.device_get(jax.jit(problem.draw)(jax.random.key(0), row))
    run = jax.jit(lambda carry: queries(problem, params, carry, stack_rows([row] * 11), order)[0])
    states = run({"memory": memory})
    np.testing.assert_array_equal((states[:-1] != states[-1]).any((1, 2)), np.arange(10) >= 2)


def test_reversed_text_with_negated_distances_gives_the_same_states():
    problem = samples.objective(samples.architecture("xlnet"))
    row = lane_row(problem, samples.random_ids(16))
    mirrored = row | {name: row[name][::-1] for name in ("tokens", "type_ids")}
    batch = stack_rows([row, mirrored]) | {"reversed": np.array([False, True])}
    states = jax.jit(problem.encoder.apply)(
        {"params": samples.random_params(problem)}, batch
    ).tokens
    np.testing.assert_allclose(states[0], states[1, ::-1], atol=1e-5)


def drawn_targets(word, **settings):
    problem = samples.objective(samples.architecture("xlnet"), **settings)
    example = problem.template.lay_out([samples.random_ids(510)], [np.arange(510) % word == 0])
    row = problem.template.pack([example], 512)
    draw = jax.jit(jax.vmap(lambda key: problem.draw(key, row)[1:]))
    targets, loss_mask = map(np.asarray, draw(samples.row_keys(600)))
    chosen = np.zeros((600, 512), bool)
    np.put_along_axis(chosen, targets, loss_mask, axis=1)
    return chosen


@pytest.mark.parametrize(("partial", "count"), [(6, 85), (7, 73)])
def test_one_token_in_k_is_a_target_anywhere_in_the_row(partial, count):
    chosen = drawn_targets(1, partial=partial)
    assert (chosen.sum(1) == count).all()
    assert not chosen[:, 510:].any()
    assert chosen[:, :510].reshape(600, -1, 10).mean((0, 2)) == pytest.approx(1 / partial, abs=0.04)


@pytest.mark.parametrize(("word", "max_span"), [(1, 5), (2, 5), (1, 1)])
def test_a_span_has_n_words_with_probability_proportional_to_1_over_n(word, max_span):
    edges = np.diff(np.pad(drawn_targets(word, max_span=max_span), [(0, 0), (1, 1)]).astype(int))
    runs = np.flatnonzero(edges == -1) - np.flatnonzero(edges == 1)
    sizes = np.arange(1, max_span + 1)
    counts = np.array([(runs == size * word).sum() for size in sizes])
    assert counts.sum() > 0.85 * len(runs)
    assert counts / counts.sum() == pytest.approx(1 / sizes / (1 / sizes).sum(), abs=0.03)
