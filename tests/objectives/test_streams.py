import functools

import jax
import numpy as np
import pytest
from scipy.special import rel_entr

from clozejax.families import FAMILIES
from tests import samples
from tests.families import reference

TEXTS = [samples.random_ids(size, size) for size in (5, 1, 4)]
LENGTH = 18
VARIANTS = {
    "bert": {"layers": 3},
    "roberta": {"position_offset": 2, "token_types": 1, "tied_output": False},
    "distilbert": {"token_types": 0, "layers": 1},
    "rotary": {"positions": "rotary", "pre_norm": True, "zero_slot": True},
}
CASES = [("bert", changes) for changes in VARIANTS.values()]
OTHERS = {
    "albert": ("bert", {"embedding_width": 8, "shared_weights": True, "layers": 3}),
    "modernbert": ("modernbert", {"layers": 3}),
    "mpnet": ("mpnet", {}),
    "deberta": ("deberta", {"convolution": 3}),
}


def problem_of(family="bert", changes=None, **settings):
    problem = samples.objective(
        samples.architecture(family, **changes or {}), "streams", **settings
    )
    return problem, samples.random_params(problem)


def states(problem, params, batch):
    everywhere = np.broadcast_to(np.arange(LENGTH), (len(batch["tokens"]), LENGTH))
    run = jax.jit(type(problem).states_at, static_argnums=0)
    return np.asarray(run(problem, params, batch, ~batch["real"], everywhere))


def slow_queries(shape, params, tokens):
    """The streams as their description reads, for one text between its two markers."""
    params = jax.tree.map(lambda x: np.asarray(x, np.float64), params)
    places, markers = range(len(tokens)), (0, len(tokens) - 1)

    def embed(stream, i):
        x = params["embedding"][samples.SPECIALS.mask if stream == "Q" else tokens[i]]
        x = x + params["head"]["streams"]["FBQ".index(stream)]
        if shape.token_types:
            x = x + params["type_embedding"][0]
        if shape.positions == "learned":
            x = x + params["position_embedding"][i + shape.position_offset]
        return reference.norm(shape, params["embedding_norm"], x)

    def seen(stream, i):
        if stream == "Q":
            return [("F" if j < i else "B" if j > i else "Q", j) for j in places]
        text = [] if i in markers else places[1 : i + 1] if stream == "F" else places[i:-1]
        return [(stream, j) for j in (*markers, *text)]

    def norm(p, x, before):
        return reference.norm(shape, p, x) if before == shape.pre_norm else x

    xs = {(stream, i): embed(stream, i) for stream in "FBQ" for i in places}
    for layer in range(shape.layers):
        p = jax.tree.map(lambda x, layer=layer: x[layer], params["stack"]["blocks"])
        inputs = {name: norm(p["attention_norm"], x, True) for name, x in xs.items()}
        for name, x in xs.items():
            keys = [(other[1], inputs[other]) for other in seen(*name)]
            options = (name[1], keys, shape.heads, shape.zero_slot, True)
            x = x + reference.attention(shape, p["attention"], inputs[name], *options)
            x = norm(p["attention_norm"], x, False)
            x = x + reference.ffn(shape, p["ffn"], norm(p["ffn_norm"], x, True))
            xs[name] = norm(p["ffn_norm"], x, False)
    return [norm(params["stack"].get("final_norm"), xs["Q", i], True) for i in places[1:-1]]


def test_every_family_with_streams_is_tested_here():
    able = {name for name, family in FAMILIES.items() if "streams" in family.objectives}
    assert able == {family for family, _ in [*CASES, *OTHERS.values()]}


@pytest.mark.parametrize(
    ("family", "changes"), [*CASES, *OTHERS.values()], ids=[*VARIANTS, *OTHERS]
)
@pytest.mark.parametrize("whole_words", [False, True], ids=["tokens", "words"])
def test_a_query_sees_every_token_of_its_text_but_the_hidden(family, changes, whole_words):
    problem, params = problem_of(family, changes, whole_words=whole_words)
    for texts in (TEXTS, TEXTS[:1]):
        # Row j has another token at position j.
        batch = samples.with_words(samples.packed(problem.template, [texts] * LENGTH, LENGTH))
        other = batch | {
            "tokens": (batch["tokens"] + np.eye(LENGTH, dtype=np.int32)) % samples.VOCAB
        }
        moved = np.any(states(problem, params, batch) != states(problem, params, other), -1)
        segments, real = batch["segment_ids"][0], batch["real"][0]
        word_starts = batch["word_starts"][0] if whole_words else np.ones(LENGTH, bool)
        expected = (segments[:, None] == segments) & ~samples.hidden_with_each_token(word_starts)
        np.testing.assert_array_equal(moved[:, real], expected[:, real])


@pytest.mark.parametrize(("family", "changes"), CASES, ids=VARIANTS)
def test_packed_queries_agree_with_a_slow_loop_over_each_text(family, changes):
    problem, params = problem_of(family, changes)
    batch = samples.packed(problem.template, [TEXTS] * LENGTH, LENGTH)
    shape = problem.encoder.architecture
    expected = np.vstack([slow_queries(shape, params, [2, *text, 3]) for text in TEXTS])
    np.testing.assert_allclose(
        states(problem, params, batch)[0, batch["real"][0]], expected, atol=2e-5
    )


@pytest.mark.ci
@pytest.mark.parametrize(("family", "changes"), OTHERS.values(), ids=OTHERS)
def test_an_encoder_goes_by_the_batchs_positions_and_mask_and_not_by_columns(family, changes):
    """So what `transformers` confirms of plain rows also holds of the streams."""
    problem, params = problem_of(family, changes)
    batch = samples.packed(problem.template, [TEXTS], LENGTH)
    order, shift = np.random.default_rng(0).permutation(LENGTH), params["head"]["streams"][0]
    shuffled = {name: x if name == "pool_positions" else x[:, order] for name, x in batch.items()}
    ids = shuffled["segment_ids"]
    shuffled |= {
        "stream_mask": ids[:, :, None] == ids[:, None],
        "stream_vectors": np.tile(shift, (LENGTH, 1)),
    }
    run = jax.jit(lambda params, batch: problem.encoder.apply({"params": params}, batch).tokens)
    expected = run(params | {"embedding": params["embedding"] + shift}, batch)[:, order]
    np.testing.assert_allclose(run(params, shuffled)[ids > 0], expected[ids > 0], atol=2e-5)


@pytest.mark.parametrize(("family", "changes"), [CASES[2], OTHERS["modernbert"]])
def test_long_rows_taken_a_few_at_a_time_give_the_same_queries(family, changes):
    problem, params = problem_of(family, changes)
    rows = [TEXTS, TEXTS[::-1], TEXTS[:1]] * 6
    short = states(problem, params, samples.packed(problem.template, rows, LENGTH))
    batch = samples.packed(problem.template, rows, 130)
    real = batch["real"][:, :LENGTH]
    np.testing.assert_allclose(states(problem, params, batch)[real], short[real], atol=1e-5)


def test_the_teacher_is_the_original_with_every_third_token_hidden():
    problem, params = problem_of(teacher=0.25, teacher_stride=3)
    original = problem.kept(params) | params["teacher"]
    batch = samples.packed(problem.template, [TEXTS], LENGTH - 1)
    real, places = batch["real"][0], np.arange(LENGTH - 1)

    @functools.partial(jax.jit, static_argnums=0)
    def logprobs(objective, params, hidden):
        states = objective.states_at(params, batch, hidden[None], places[None])
        states, output = objective.apply_word_head(params, states)
        return output.log_distribution(states)[0]

    learnt, possible = np.array(logprobs(problem, params, ~real)), {}
    for first in range(3):
        hidden = real & (places % 3 == first)
        taught = np.array(logprobs(problem.masked, original, hidden))
        possible[first] = [rel_entr(np.exp(taught), np.exp(learnt))[hidden].sum() / 4, hidden.sum()]
    loss, seen = jax.jit(problem.loss), set()
    for seed in range(12):
        terms, _ = loss(params, (), batch, samples.row_keys(1, seed), {})
        seen |= {k for k, term in possible.items() if np.allclose(term, terms["teacher"], 1e-4)}
    assert seen == {0, 1, 2}
    own = -learnt[places, batch["tokens"][0]][real].sum()
    assert terms["words"] == pytest.approx((0.75 * own, 10), rel=1e-5)


def test_a_teacher_of_whole_words_sees_a_words_earlier_tokens_and_not_its_later():
    problem, params = problem_of(teacher=0.5, teacher_stride=2, whole_words=True)
    original = problem.kept(params) | params["teacher"]
    # The words are at the positions 1 to 3, 4, and 5.
    batch = samples.with_words(samples.packed(problem.template, [TEXTS[:1]], 8))
    places = np.arange(8)

    @functools.partial(jax.jit, static_argnums=0)
    def probabilities(objective, params, hidden):
        states = objective.states_at(params, batch, hidden[None], places[None])
        states, output = objective.apply_word_head(params, states)
        return jax.numpy.exp(output.log_distribution(states)[0])

    learnt, possible = np.array(probabilities(problem, params, places < 0)), []
    for hidden, taught in (([2, 3, 4], [2, 4]), ([1, 2, 3, 5], [1, 5])):
        teacher = np.array(probabilities(problem.masked, original, np.isin(places, hidden)))
        possible.append([rel_entr(teacher, learnt)[taught].sum() / 2, 2])
    loss = jax.jit(problem.loss)
    terms = [loss(params, (), batch, samples.row_keys(1, x), {})[0]["teacher"] for x in range(8)]
    matches = np.array([[np.allclose(x, term, 1e-4) for x in possible] for term in terms])
    assert matches.any(1).all()
    assert matches.any(0).all()
