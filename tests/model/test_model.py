import dataclasses
import math
import shutil

import jax
import numpy as np
import pytest

import clozejax
from clozejax.model import runner as batching
from clozejax.model.model import Model
from tests import samples

SHORT = "The cat purrs at night."
LONG = " ".join(samples.prose(8, seed=3).split())
PRESETS = ["cloze", "bert", "xlnet"]


@pytest.fixture(scope="module")
def load(trained):
    return lambda preset="cloze", **options: clozejax.load(trained(preset), **options)


@pytest.mark.parametrize("preset", PRESETS)
def test_a_score_is_the_same_alone_and_in_any_batch(load, preset):
    texts = [LONG, "", SHORT, " \t", "The <s> [MASK] 猫 🙂.", "The"]
    together = load(preset).score(texts)
    assert [score.text for score in together] == texts
    assert (together[1].pll, together[3].tokens, together[3].words) == (0, [], [])
    for score in together:
        (alone,) = load(preset, batch_size=1).score([score.text])
        assert alone.tokens == score.tokens
        assert alone.token_logprobs == pytest.approx(score.token_logprobs, abs=1e-4)
        assert score.pll == pytest.approx(sum(score.token_logprobs))
    assert len(together[0].tokens) > 64
    assert "".join(together[0].tokens).replace(" ", "").replace("#", "") == LONG.replace(" ", "")
    assert max(together[0].token_logprobs) < 0
    assert together[4].unknown > 0 if preset == "bert" else together[4].unknown == 0


@pytest.mark.parametrize("preset", PRESETS)
def test_fill_gives_the_probability_that_score_gives(load, preset):
    model = load(preset)
    (blank,) = model.fill("The cat [MASK] at night.", candidates=["barks", "purrs"])
    odds = {filler.token: filler.probability for filler in blank.fillers}
    assert math.log(odds["purrs"]) == pytest.approx(
        model.score(SHORT)[0].token_logprobs[2], abs=1e-4
    )
    assert list(odds.values()) == sorted(odds.values(), reverse=True)


def test_the_trained_model_fills_several_blanks_also_far_into_a_text(load):
    blanks = load().fill(f"The [MASK] barks all day. {LONG} The owl [MASK] by the [MASK].", top=2)
    assert [blank.fillers[0].token for blank in blanks] == ["dog", "hoots", "river"]
    assert all(len(blank.fillers) == 2 for blank in blanks)


def test_words_refer_to_the_original_characters_and_share_out_the_score(load):
    text = "  The  cafe\u0301 \u200b 猫🙂 purrs. "
    for preset in ("cloze", "bert"):
        (score,) = load(preset).score([text])
        assert [text[word.start : word.end] for word in score.words] == text.split()
        assert sum(word.surprisal for word in score.words) == pytest.approx(
            -score.pll / math.log(2)
        )
        assert score.words[0].surprisal == pytest.approx(-score.token_logprobs[0] / math.log(2))


def test_the_two_tower_model_reads_each_sentence_once_in_full_rows_of_one_shape(load, monkeypatch):
    shapes, tokens, stack = [], [], batching.stack_rows

    def recording(rows, size):
        shapes.append((len(rows), size, len(rows[0]["tokens"])))
        tokens.extend(row["real"].sum() for row in rows)
        return stack(rows, size)

    monkeypatch.setattr(batching, "stack_rows", recording)
    load(batch_size=4).score(["The " * (1 + 7 * index % 29) for index in range(29)])
    assert sum(tokens) == sum(range(1, 30))
    # With their markers, the sentences have 493 tokens.
    assert shapes == [(4, 4, 32)] * 4
    shapes.clear()
    load("bert", batch_size=4).score([LONG])
    assert {shape[1:] for shape in shapes} == {(4, 32)}


def test_within_word_scoring_differs_only_before_a_words_last_piece(load):
    model = load("bert")
    plain, within = (model.score("The cats purrs.", within_word=on)[0] for on in (False, True))
    differs = ~np.isclose(plain.token_logprobs, within.token_logprobs, atol=1e-6)
    assert differs.tolist() == [piece.startswith("##") for piece in [*plain.tokens[1:], ""]]
    assert differs.any()


@pytest.mark.parametrize("preset", PRESETS)
def test_embed_is_the_mean_of_the_modules_features_over_real_tokens(load, preset):
    model = load(preset)
    batch = model.tokenize([SHORT, "The dog"])
    apply = jax.jit(lambda params: model.module.apply({"params": params}, batch, all_layers=True))
    features = apply(model.params)
    assert features.pooled.shape == (2, 64 if preset == "cloze" else 32)
    vectors = model.embed([SHORT, "", LONG, "The dog"])
    assert (vectors.dtype, vectors.shape, vectors[1].any()) == (np.float32, (4, 32), False)
    np.testing.assert_allclose(vectors[3], features.tokens[1][batch["real"][1]].mean(0), atol=1e-5)
    peak = model.embed([SHORT], layer=1, pool="max")[0]
    np.testing.assert_allclose(peak, features.layers[1, 0][batch["real"][0]].max(0), atol=1e-5)
    assert not np.allclose(vectors[2], model.embed([LONG + " Moo!"])[0])


def test_a_users_own_gradient_step_can_be_saved_and_moved(load, tmp_path):
    model = load()
    batch = model.tokenize([(SHORT, "The dog")])

    def loss(params):
        return (model.module.apply({"params": params}, batch).pooled[:, 0] ** 2).sum()

    gradients = jax.jit(jax.grad(loss))(model.params)
    changed = model.with_params(jax.tree.map(lambda x, g: x - 0.01 * g, model.params, gradients))
    for _ in range(2):
        changed.save(tmp_path / "saved")
    moved = clozejax.load(shutil.move(tmp_path / "saved", tmp_path / "moved"))
    assert moved.score(SHORT) == changed.score(SHORT) != model.score(SHORT)
    with pytest.raises(clozejax.InputError, match=r"\['embedding'\] must have shape"):
        model.with_params(model.params | {"embedding": np.zeros(3)})


def test_a_model_that_gives_nan_is_refused(load):
    model = load()
    broken = model.with_params(model.params | {"embedding": model.params["embedding"] * np.nan})
    for method in (broken.score, broken.embed, broken.fill):
        with pytest.raises(clozejax.InputError, match="gave NaN"):
            method("The [MASK] purrs.")


def test_lower_precision_gives_nearly_the_same_scores(load):
    exact, rough = (
        load("bert", precision=name).score(SHORT)[0].pll for name in ("float32", "bfloat16")
    )
    assert rough == pytest.approx(exact, abs=0.1)
    assert rough != exact


def test_a_table_or_a_file_is_read_as_its_texts_and_never_as_its_column_names(load, tmp_path):
    import pandas as pd

    model, texts = load(), [SHORT, "The dog"]
    columns = {"id": [1, 2], "text": texts}
    pd.DataFrame(columns).to_csv(tmp_path / "texts.csv")
    for records, fields in (
        (columns, [{"id": 1}, {"id": 2}]),
        (pd.DataFrame(columns), [{"id": 1}, {"id": 2}]),
        (pd.Series(texts), [{}, {}]),
        (tmp_path / "texts.csv", [{"column 1": "0", "id": "1"}, {"column 1": "1", "id": "2"}]),
    ):
        expected = zip(model.score(texts), fields, strict=True)
        assert model.score(records) == [dataclasses.replace(x, fields=kept) for x, kept in expected]
        np.testing.assert_array_equal(model.embed(records), model.embed(texts))
    assert model.score({"body": texts}, text_column="body") == model.score(texts)
    with pytest.raises(clozejax.InputError, match=r"is the name of a file.*Pass Path"):
        model.score(str(tmp_path / "texts.csv"))
    assert model.score([str(tmp_path / "texts.csv")])[0].text.endswith("texts.csv")
    assert len(model.tokenize(pd.DataFrame({"text": texts}))["tokens"]) == 2
    with pytest.raises(clozejax.InputError, match="no field 'text'"):
        model.score({"body": texts})


def test_a_model_says_what_it_is_and_other_weights_have_no_history(load):
    model = Model(load()._saved, history=[{"step": 1}])
    count = sum(x.size for x in jax.tree.leaves(model.params))
    assert f"two_tower, {count:,} parameters, objective=cloze, one pass" in repr(model)
    assert (model.labels, model.history) == ([], [{"step": 1}])
    assert model.with_params(model.params).history == []
