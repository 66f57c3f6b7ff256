import dataclasses

import chex
import jax
import numpy as np
import pytest

from clozejax.text.template import stack_rows
from tests import samples

ROWS, LENGTH = 3000, 64


def draws(masked, hparams=None, word=1):
    """A row of 48 real tokens in words of `word` pieces, masked in many ways."""
    ids = samples.random_ids(24)
    example = masked.template.lay_out([ids], [np.arange(24) % word == 0])
    row = masked.template.pack([example, example], LENGTH)
    draw = jax.jit(jax.vmap(masked.draw, (0, None, None)))
    tokens, targets, loss_mask = map(
        np.asarray, draw(samples.row_keys(ROWS), row, hparams or masked.hparams)
    )
    chosen = np.zeros((ROWS, LENGTH), bool)
    np.put_along_axis(chosen, targets, loss_mask, axis=1)
    return row, tokens, chosen


@pytest.mark.parametrize("shares", [(0.15, 0.1, 0.1), (0.4, 0.3, 0.05), (0.01, 0.0, 0.5)])
def test_masking_frequencies_match_the_knobs(shares):
    masked = samples.objective(samples.architecture("bert"), mask_share=0.4)
    share, keep, random = shares
    row, tokens, chosen = draws(masked, dict(zip(masked.hparams, shares, strict=True)))
    same = tokens == row["tokens"]
    error = 4 * (0.25 / chosen.sum()) ** 0.5
    assert chosen[:, row["real"]].mean() == pytest.approx(share, abs=0.001)
    assert chosen[:, row["real"]].mean(0) == pytest.approx(share, abs=0.04)
    assert (tokens[chosen] == 4).mean() == pytest.approx(1 - keep - random, abs=error)
    assert same[chosen].mean() == pytest.approx(keep + random / 35, abs=error)
    assert same[~chosen].all()
    assert not chosen[:, ~row["real"]].any()


def test_random_replacements_are_all_the_ordinary_tokens_and_no_special_one():
    masked = samples.objective(samples.architecture("bert"), keep_share=0, random_share=1)
    specials = dataclasses.replace(samples.SPECIALS, reserved=(0, 1, 2, 3, 4, 17, 18, 39))
    masked = dataclasses.replace(
        masked, template=dataclasses.replace(masked.template, specials=specials)
    )
    _, tokens, chosen = draws(masked)
    assert set(tokens[chosen]) == set(range(40)) - set(specials.reserved)


def test_whole_words_are_chosen_together_at_the_same_share():
    masked = samples.objective(samples.architecture("bert"), whole_words=True)
    row, _, chosen = draws(masked, word=3)
    words = chosen[:, row["real"]].reshape(ROWS, -1, 3)
    assert (words.all(-1) == words.any(-1)).all()
    assert words.mean() == pytest.approx(0.15, abs=0.03)


def test_turning_a_knob_compiles_nothing_and_an_empty_batch_costs_nothing():
    masked = samples.objective(samples.architecture("bert"), mask_share=0.5)
    params, keys = samples.random_params(masked), samples.row_keys(1)
    batch = samples.packed(masked.template, [[samples.random_ids(20)]], 24)
    loss = jax.jit(chex.assert_max_traces(lambda *x: masked.loss(*x)[0]["words"], n=1))
    for share, count in [(0.5, 10), (0.1, 2), (0.0, 0)]:
        term = loss(params, (), batch, keys, masked.hparams | {"mask_share": share})
        assert term.count == count
    assert term.total == 0


def test_the_next_sentence_term_counts_pairs_only():
    masked = samples.objective(samples.architecture("bert", pooler=True), next_sentence=True)
    params, template = samples.random_params(masked), masked.template
    examples = [
        template.lay_out([[5, 6], [7]]),
        template.lay_out([[8]]),
        template.lay_out([[9], [5]]),
    ]
    labels = {"paired": np.array([1, 0, 1], bool), "random_next": np.array([0, 0, 1], bool)}
    batch = stack_rows([template.pack(examples, 16, slots=3) | labels])
    hparams = masked.hparams | {"mask_share": 0.0}
    term = jax.jit(masked.loss)(params, (), batch, samples.row_keys(1), hparams)[0]["next_sentence"]
    pooled = jax.jit(masked.encoder.apply)({"params": params}, batch).pooled[0]
    head = params["head"]["next_sentence"]
    log_odds = jax.nn.log_softmax(pooled @ head["kernel"] + head["bias"])
    assert term.count == 2
    assert term.total == pytest.approx(float(-log_odds[0, 0] - log_odds[2, 1]), rel=1e-5)


@pytest.mark.parametrize(
    "changes", [{"pooler": True}, {"positions": "rotary", "pre_norm": True, "layers": 1}]
)
def test_the_last_block_at_the_targets_alone_changes_nothing_even_with_dropout(changes):
    rates = dict.fromkeys(("dropout", "attention_dropout", "activation_dropout"), 0.2)
    problem = samples.objective(samples.architecture("bert", **rates, **changes))
    rows = [[samples.random_ids(5), samples.random_ids(3)], [samples.random_ids(9)]]
    batch, targets = samples.packed(problem.template, rows, 14), np.array([[8, 2, 3], [1, 9, 4]])
    params, seeds = samples.random_params(problem), np.array([7, 8], np.uint32)
    whole = jax.jit(problem.encoder.apply)({"params": params}, batch, seeds)
    part = jax.jit(problem.encoder.features_at)(params, batch, seeds, targets)
    np.testing.assert_allclose(
        part.tokens, np.asarray(whole.tokens)[[[0], [1]], targets], atol=1e-5
    )
    np.testing.assert_allclose(part.pooled, whole.pooled, atol=1e-5)
