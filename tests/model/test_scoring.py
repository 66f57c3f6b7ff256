import dataclasses

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import clozejax
from clozejax.model import runner as batching
from clozejax.model import scoring
from clozejax.store.saved import write_model
from tests import samples

SHORT = "The cats purrs at night."
LONG = " ".join(samples.prose(8, seed=3).split())


@pytest.fixture(scope="module")
def load(trained):
    return lambda preset="bert", **options: clozejax.load(trained(preset), **options)


@pytest.mark.parametrize(
    ("preset", "within_word"), [("bert", False), ("bert", True), ("xlnet", False)]
)
def test_strided_scoring_is_exact_once_the_passes_reach_the_length(load, preset, within_word):
    model = load(preset)
    (exact,) = model.score(SHORT, within_word=within_word)
    (strided,) = model.score(SHORT, within_word=within_word, passes=len(exact.tokens))
    assert strided.token_logprobs == pytest.approx(exact.token_logprobs, abs=1e-5)


def test_a_strided_pass_hides_every_kth_token(load):
    model = load()
    batch = model.tokenize([SHORT] * 3)
    places = np.flatnonzero(batch["real"][0])
    hidden = np.zeros_like(batch["real"])
    hidden[np.arange(len(places)) % 3, places] = True
    masked = batch | {
        "tokens": np.where(hidden, model._saved.template.specials.mask, batch["tokens"])
    }

    @jax.jit
    def distributions(params):
        states = model.module.apply({"params": params}, masked).tokens
        states, output = model._backend.objective.apply_word_head(params, states)
        return output.log_distribution(states)

    found = np.asarray(distributions(model.params))
    expected = [found[n % 3, at, batch["tokens"][0, at]] for n, at in enumerate(places)]
    (score,) = model.score(SHORT, passes=3, within_word=False)
    assert score.token_logprobs == pytest.approx(expected, abs=1e-4)


def test_strided_passes_show_each_token_the_earlier_tokens_of_its_word(load):
    """So a word of more tokens than there are passes gets further ones."""
    model, word = load(), "catsstss"
    (exact,), (strided,) = model.score(word), model.score(word, passes=2)
    assert len(exact.tokens) > 4
    assert strided.token_logprobs == pytest.approx(exact.token_logprobs, abs=1e-4)


@given(st.lists(st.integers(1, 40), min_size=1, max_size=8), st.integers(1, 20), st.integers(0, 30))
def test_strided_passes_are_few_and_small_and_keep_a_words_tokens_apart(sizes, passes, skipped):
    words = np.repeat(np.arange(len(sizes)), sizes)
    scored = range(min(skipped, len(words) - 1), len(words))
    numbers = scoring._strided_passes(np.diff(words, prepend=-1) > 0, scored, passes)
    assert numbers.max() < min(max(passes, *sizes), passes + max(passes, 16))
    # The program has room for no more targets than this.
    assert np.bincount(numbers).max() <= 1 + len(words) // passes
    for word, size in enumerate(sizes):
        own = numbers[words[scored] == word]
        assert len(set(own)) == len(own) or size > passes + 16


@pytest.mark.parametrize("preset", ["bert", "xlnet", "cloze"])
def test_by_default_a_token_is_scored_without_the_rest_of_its_word(load, preset):
    first, second = load(preset).score(["The catsst purrs.", "The catsss purrs."])
    assert first.conditioning == first.to_dict()["conditioning"] == "within-word"
    (last,) = np.flatnonzero(first.ids != second.ids)
    same = np.isclose(first.token_logprobs, second.token_logprobs, atol=1e-5, rtol=0)
    assert same[last - 2 : last + 2].tolist() == [True, True, False, False]


def test_a_one_pass_model_scores_as_it_was_trained(load, trained, cli, refusal, tmp_path):
    (lines := tmp_path / "lines.txt").write_text(SHORT)
    whole, older = trained("cloze"), tmp_path / "older"
    saved = load("cloze")._saved
    config = dataclasses.replace(saved.config, whole_words=False)
    write_model(older, dataclasses.replace(saved, config=config))
    assert cli("score", whole, lines) == cli("score", whole, lines, "--within-word")
    assert "Leave out --no-within-word" in refusal("score", whole, lines, "--no-within-word")
    (score,) = cli("score", older, lines)
    assert score["conditioning"] == "bidirectional"
    assert [score] == cli("score", older, lines, "--no-within-word")
    assert "objective.whole_words=true" in refusal("score", older, lines, "--within-word")


@pytest.mark.long
def test_adapting_a_model_keeps_its_whole_words(trained, corpus):
    def conditioning(**changes):
        keys = {"train.steps": 1, "train.batch_size": 8, "data.max_length": 32} | changes
        model = clozejax.train("adapt", trained("cloze"), corpus, overrides=keys)
        return model.score(SHORT)[0].conditioning

    assert conditioning() == "within-word"
    assert conditioning(**{"objective.whole_words": False}) == "bidirectional"


def test_a_model_of_whole_words_fills_a_blank_as_it_scores_the_word(load):
    model = load("cloze")
    (score,) = model.score("The barnbd purrs.")
    (blank,) = model.fill("The [MASK] purrs.", candidates=["barnbd"])
    bits = -np.log2(blank.fillers[0].probability)
    assert bits == pytest.approx(score.words[1].surprisal, abs=1e-3)


def test_k_passes_read_a_text_k_times_and_score_it_alike_in_any_row(load, monkeypatch):
    model, texts = load(), [LONG, *("The " * n for n in range(1, 31))]
    together = model.score(texts, passes=3)
    for score in together[::5]:
        (alone,) = model.score(score.text, passes=3)
        assert alone.token_logprobs == pytest.approx(score.token_logprobs, abs=1e-4)
        assert max(score.token_logprobs) < 0
    read, stack = [], batching.stack_rows
    monkeypatch.setattr(
        batching, "stack_rows", lambda rows, size: read.extend(rows) or stack(rows, size)
    )
    tokens = len(model.score(SHORT, passes=3)[0].tokens)
    assert [sum(row[name].sum() for row in read) for name in ("real", "marked")] == [
        3 * tokens,
        tokens,
    ]


def test_a_one_pass_model_needs_no_more_passes_and_no_model_takes_none(load):
    model = load("cloze")
    assert model.score(SHORT, passes=3) == model.score(SHORT)
    for passes in (0, 1.5, True):
        with pytest.raises(clozejax.InputError, match="whole number above 0"):
            model.score(SHORT, passes=passes)


def test_a_single_pass_is_refused_where_it_would_hide_every_token(load):
    assert load("cloze").score(SHORT, passes=1) == load("cloze").score(SHORT)
    with pytest.raises(clozejax.InputError, match="would hide every token"):
        load("bert").score(SHORT, passes=1)


def test_a_printed_score_shows_its_sum(load):
    (score,) = load("cloze").score(SHORT)
    assert f"pll={sum(score.token_logprobs)}"[:12] in repr(score)


@pytest.mark.parametrize("preset", ["cloze", "bert"])
@pytest.mark.parametrize("context", ["The dog barks.", "The dog barks. ", LONG])
def test_a_context_is_read_but_not_scored(load, preset, context):
    model = load(preset)
    records = [{"text": SHORT, "before": context}, {"text": SHORT, "before": None}]
    given, bare = model.score(records, context_column="before")
    (whole,) = model.score(f"{context.strip()} {SHORT}")
    assert given.tokens == bare.tokens == whole.tokens[-len(bare.tokens) :]
    assert given.token_logprobs == pytest.approx(
        whole.token_logprobs[-len(bare.tokens) :], abs=1e-4
    )
    assert given.mean == given.pll / len(given.tokens) != bare.mean
    assert [SHORT[word.start : word.end] for word in given.words] == SHORT.split()


def test_a_candidate_of_several_pieces_has_the_product_of_their_probabilities(load):
    model = load()
    (score,) = model.score(SHORT, within_word=True)
    assert score.tokens[1:3] == ["cat", "##s"]
    (blank,) = model.fill(SHORT.replace("cats", "[MASK]"), candidates=["cats", "cat"])
    assert [filler.token for filler in blank.fillers] == ["cat", "cats"]
    assert np.log(blank.fillers[1].probability) == pytest.approx(
        sum(score.token_logprobs[1:3]), abs=1e-4
    )


def test_no_filler_is_listed_twice_and_each_can_be_asked_for(load):
    model, text = load("cloze"), "The [MASK] purrs."
    listed = {filler.token: filler.probability for filler in model.fill(text, top=330)[0].fillers}
    assert next(iter(listed)) == "cat"
    twins = [name for name in listed if name.lstrip("# ") == "b"]
    assert len(twins) == 2
    (blank,) = model.fill(text, candidates=[" b", "##b"])
    assert [filler.probability for filler in blank.fillers] == pytest.approx(
        [listed[name] for name in twins]
    )
