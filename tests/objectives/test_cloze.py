import itertools

import jax
import numpy as np
import pytest
from scipy.special import log_softmax

from clozejax.objectives import Cloze, Triplet
from tests import samples
from tests.families import reference

TEXTS = [samples.random_ids(size, size) for size in (5, 1, 4)]
LENGTH = 18
CNN = {"characters": 4, "cutoffs": "10,20"}
INPUTS = {"table": {}, "cnn base": CNN, "cnn large": CNN | {"query": "concat"}}
INPUTS["cnn recipe"] = CNN | {"query": "residual", "positions": "rotary"}
CASES = list(itertools.product(["cloze", "bilm", "triplet"], ["table", "cnn base"]))
CASES += [("cloze", "cnn large"), ("triplet", "cnn recipe")]


def problem_of(name, **changes):
    shape = samples.architecture(combination=name != "bilm", layers=1, zero_slot=True, **changes)
    problem = samples.objective(shape, name)
    return problem, samples.random_params(problem)


@pytest.mark.parametrize(("name", "inputs"), CASES)
def test_no_state_that_predicts_a_token_has_seen_it(name, inputs, monkeypatch):
    problem, params = problem_of(name, **INPUTS[inputs])
    given = []

    def word_loss(self, params, states, labels, loss_mask):
        given.append(states)
        return original(self, params, states, labels, loss_mask)

    original = type(problem).word_loss
    monkeypatch.setattr(type(problem), "word_loss", word_loss)

    @jax.jit
    def states(batch):
        problem.loss(params, (), batch, samples.row_keys(LENGTH), {})
        return given

    index = np.arange(LENGTH)
    # Entry [j, i] says whether position i should see token j.
    before, after = index[:, None] < index, index[:, None] > index
    sights = {"cloze": [before | after], "bilm": [before, after]}
    sights["triplet"] = sights["bilm"] + sights["cloze"]
    for texts in (TEXTS, TEXTS[:1]):
        batch = samples.packed(problem.template, [texts] * LENGTH, LENGTH)
        changed = (batch["tokens"] + np.eye(LENGTH, dtype=np.int32)) % samples.VOCAB
        other = batch | {"tokens": changed}
        if lexicon := problem.template.lexicon:
            other["bytes"] = np.stack([lexicon.spell(row)["bytes"] for row in changed])
        segments = batch["segment_ids"][0]
        for old, new, sight in zip(states(batch), states(other), sights[name], strict=True):
            moved, expected = np.any(old != new, -1), sight & (segments[:, None] == segments)
            np.testing.assert_array_equal(moved[:, segments > 0], expected[:, segments > 0])


@pytest.mark.parametrize(
    ("name", "changes"),
    [("cloze", {"query": "residual", "positions": "rotary"}), ("triplet", {"query": "sum"})],
)
def test_with_whole_words_a_token_sees_all_but_itself_and_the_rest_of_its_word(name, changes):
    problem = samples.objective(samples.architecture(layers=1, **changes), name, whole_words=True)
    params, everywhere = samples.random_params(problem), np.tile(np.arange(LENGTH), (LENGTH, 1))
    states = jax.jit(lambda batch: problem.states_at(params, batch, ~batch["real"], everywhere))
    for texts in (TEXTS, TEXTS[:1]):
        batch = samples.with_words(samples.packed(problem.template, [texts] * LENGTH, LENGTH))
        samples.assert_hides_whole_words(states, batch)

    logits = jax.jit(
        lambda batch: problem.apply_word_head(params, states(batch))[1].logits(states(batch))
    )(batch)
    picked = np.take_along_axis(log_softmax(logits, -1), batch["tokens"][..., None], -1)[..., 0]
    terms, _ = jax.jit(problem.loss)(params, (), batch, samples.row_keys(LENGTH), {})
    assert terms["words"].total == pytest.approx(-picked[batch["real"]].sum(), rel=1e-5)


def test_a_subclass_with_its_own_loss_hides_words_only_if_it_says_so():
    class Own(Cloze):
        def loss(self, *arguments):
            return super().loss(*arguments)

    class Says(Own):
        can_hide_words, loss = True, Own.loss

    assert [kind.can_hide_words for kind in (Own, Says, Triplet)] == [False, True, True]


def test_triplet_adds_a_share_of_what_bilm_has_from_the_towers_before_their_norms():
    triplet, params = problem_of("triplet")
    shape, text = triplet.encoder.architecture, TEXTS[0]
    forward, backward = reference.towers(shape, params, [2, *text, 2])
    expected = [
        -log_softmax(states @ params["embedding"].T, -1)[np.arange(5), text].sum()
        for states in (forward[:-2], backward[2:])
    ]
    inputs = (params, (), samples.packed(triplet.template, [[text]], 9), samples.row_keys(1), {})
    bilm, cloze, both = (
        jax.jit(problem_of(n)[0].loss)(*inputs)[0] for n in ("bilm", "cloze", "triplet")
    )
    assert [bilm["forward"].total, bilm["backward"].total] == pytest.approx(expected, rel=1e-5)
    assert both["words"].total == pytest.approx(float(cloze["words"].total))
    assert both["directions"].total == pytest.approx(0.15 * sum(expected), rel=1e-5)
    assert both["directions"].count == 5
