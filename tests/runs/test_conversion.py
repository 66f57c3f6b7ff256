import dataclasses
import logging
import re

import jax
import numpy as np
import pytest

import clozejax
from clozejax.main import main
from clozejax.model.runner import Runner
from clozejax.runs.changed_words import ChangedSentence
from clozejax.runs.conversion import count_wins, log_verdict
from clozejax.store.locate import open_model
from clozejax.store.runs import RunRecord
from clozejax.store.saved import write_model
from tests import samples

SENTENCE = "The cat purrs at night."


def listen(patch):
    """Returns a list that gets what runs say of their duration and their result."""
    said = []
    for name in ("duration", "conversion"):
        logger = logging.getLogger(f"clozejax.runs.{name}")
        patch.setattr(logger, "filters", [lambda record: said.append(record.getMessage())])
    return said


def arguments(start, corpus, workdir):
    keys = {"init_from": start, "data.train": corpus, "data.max_length": 32, "data.hold_out": 0.1}
    keys |= {"train.steps": 30, "train.eval_batches": 1, "train.unroll": False}
    return [
        "--config=convert",
        f"--workdir={workdir}",
        *(f"--config.{k}={x}" for k, x in keys.items()),
    ]


@pytest.fixture(scope="module")
def conversion(trained, corpus, tmp_path_factory):
    """The workdir, and what the run said of its duration and its result."""
    workdir, start = tmp_path_factory.mktemp("converted") / "run", trained("bert")
    with pytest.MonkeyPatch.context() as patch:
        said = listen(patch)
        assert main(arguments(start, corpus, workdir)) == 0
    return workdir, said


@pytest.mark.long
def test_a_conversion_says_how_long_it_will_take_learns_and_ends_with_a_verdict(conversion):
    workdir, (duration, _, shares, verdict) = conversion
    assert re.fullmatch(r"At .* s each, the steps will take about 0:00:\d\d.", duration)
    assert samples.logged(workdir)[-1]["valid_loss"] < RunRecord.read(workdir).start["loss"] - 0.05
    assert re.fullmatch(r"In 40 pairs, .*% of the time.*% in 3 passes, .*% in 6 passes.", shares)
    assert "--passes 3" in verdict


def test_timing_the_steps_changes_nothing_in_the_result(
    conversion, trained, corpus, tmp_path, monkeypatch
):
    monkeypatch.setattr("clozejax.runs.run.log_duration", lambda *_: None)
    monkeypatch.setattr("clozejax.runs.run.report_conversion", lambda *_: None)
    assert main(arguments(trained("bert"), corpus, tmp_path)) == 0
    timed, plain = (open_model(path).params for path in (conversion[0], tmp_path))
    jax.tree.map(np.testing.assert_array_equal, timed, plain)


@pytest.mark.parametrize("passes", [None, 3], ids=["converted", "original"])
def test_the_wins_that_it_ends_with_are_those_of_scoring(conversion, trained, passes):
    model = clozejax.load(trained("bert") if passes else conversion[0])
    texts = [f"The {animal} purrs at night." for animal in samples.SOUNDS]
    plls = np.array([score.pll for score in model.score(texts, passes=passes)])
    encoded = model._saved.tokenizer.encode(texts)
    sentences = [ChangedSentence(x, encoded[:i] + encoded[i + 1 :]) for i, x in enumerate(encoded)]
    wins = count_wins(model._backend.scorer(passes=passes), sentences)
    assert wins.tolist() == plls.argsort().argsort().tolist()


@pytest.mark.parametrize(
    ("gained", "lost", "level", "verdict"),
    [
        (12, 2, "INFO", "The conversion is better than passes=3"),
        (2, 12, "WARNING", "The original with passes=3 is better"),
        (12, 8, "INFO", "chance could explain a gap of 8.9 points"),
        (0, 0, "INFO", "Neither"),
    ],
)
def test_the_verdict_takes_a_side_only_beyond_the_noise(caplog, gained, lost, level, verdict):
    index = np.arange(100)
    converted, strided = (index >= lost).astype(int), (index < 100 - gained).astype(int)
    with caplog.at_level(logging.INFO):
        log_verdict(np.ones(100, int), converted, [strided, strided])
    assert caplog.records[-1].levelname == level
    assert verdict in caplog.records[-1].getMessage()


@pytest.mark.long
def test_a_conversion_that_is_trained_further_has_no_verdict(
    trained, corpus, tmp_path, monkeypatch
):
    """The first is as earlier releases made them: it sees the rest of a token's word."""
    first, short = tmp_path / "first", "--config.train.steps=2"
    earlier = "--config.objective.whole_words=false"
    assert main([*arguments(trained("bert"), corpus, first), short, earlier]) == 0
    said = listen(monkeypatch)
    assert main([*arguments(first, corpus, tmp_path / "second"), short]) == 0
    assert clozejax.load(tmp_path / "second").score(SENTENCE)[0].conditioning == "within-word"
    (duration,) = said
    assert "the steps will take" in duration


def test_the_tables_stay_as_they_were_and_the_teacher_stays_in_the_run(conversion, trained):
    before, after = (open_model(path).params for path in (trained("bert"), conversion[0]))
    jax.tree.map(np.testing.assert_array_equal, after, open_model(f"{conversion[0]}@30").params)
    assert after["head"].pop("streams").all()
    same = jax.tree.map(np.array_equal, before, after)
    assert same["embedding"]
    assert same["head"]["bias"]
    assert not same["stack"]["blocks"]["ffn"]["expand"]["kernel"]


def test_no_window_of_a_long_text_shows_a_token_to_its_own_prediction(conversion):
    model = clozejax.load(conversion[0])
    saved, objective = model._saved, model._backend.objective
    runner = Runner(saved.template, 32, 4, model.params)
    (text,) = saved.tokenizer.encode([" ".join(samples.prose(4).split())])
    everywhere = np.tile(np.arange(32), (4, 1))
    run = jax.jit(lambda batch: objective.states_at(model.params, batch, batch["real"], everywhere))

    def queries(ids):
        views = list(runner.windows([dataclasses.replace(text, ids=ids)]))
        rows = [saved.template.pack([view.sequence], 32) for view in views]
        found = [run(samples.stack_rows([row], 4))[0] for row in rows]
        return np.vstack([np.asarray(x)[view.owned] for x, view in zip(found, views, strict=True)])

    before = queries(text.ids)
    assert len(before) > 64
    for at in range(1, len(before) - 1):
        ids = text.ids.copy()
        ids[at] = saved.template.specials.mask
        moved = (queries(ids) != before).any(-1)
        assert moved[at - 1 : at + 2].tolist() == [True, False, True]


def test_embedding_has_full_attention(conversion, trained):
    model = clozejax.load(conversion[0])
    head = {name: x for name, x in model.params["head"].items() if name != "streams"}
    masked = clozejax.load(trained("bert")).with_params(model.params | {"head": head})
    np.testing.assert_array_equal(model.embed(SENTENCE), masked.embed(SENTENCE))


def test_an_export_for_transformers_comes_back_whole(conversion, tmp_path):
    model, texts = clozejax.load(conversion[0]), [SENTENCE, samples.prose(8)]
    model.save(tmp_path, format="huggingface")
    again = clozejax.load(tmp_path)
    jax.tree.map(np.testing.assert_array_equal, again.params, model.params)
    assert [x.pll for x in again.score(texts)] == [x.pll for x in model.score(texts)]


@pytest.mark.ci
def test_transformers_reads_it_as_a_masked_model_and_saves_it_as_one(conversion, tmp_path):
    from tests.store import peers

    clozejax.load(conversion[0]).save(tmp_path / "export", format="huggingface")
    peer, tokenizer = peers.load_strictly(tmp_path / "export")
    for part in (peer, tokenizer):
        part.save_pretrained(tmp_path / "saved")
    (score,) = clozejax.load(tmp_path / "saved").score(SENTENCE)
    expected = peers.plain_loop(peer, tokenizer, SENTENCE)
    assert score.token_logprobs == pytest.approx(expected, abs=1e-4)


def test_only_a_masked_model_with_its_word_head_is_converted(trained, corpus, refusal, tmp_path):
    assert "Only a masked model" in refusal(*arguments(trained("xlnet"), corpus, tmp_path / "a"))
    assert "init_from" in refusal(*arguments("", corpus, tmp_path / "a"))
    adding = *arguments(trained("bert"), corpus, tmp_path / "a"), "--config.tokenizer.add_words=5"
    assert "does not train the table" in refusal(*adding)
    bare = open_model(trained("bert"))
    description = dataclasses.replace(bare.config, objective=None)
    write_model(tmp_path / "bare", dataclasses.replace(bare, config=description))
    assert "nothing to convert" in refusal(*arguments(tmp_path / "bare", corpus, tmp_path / "a"))


@pytest.mark.long
def test_a_candidate_of_several_tokens_is_filled_from_left_to_right(conversion):
    """Each of its tokens is predicted after the earlier ones, with masks for the later ones."""
    model = clozejax.load(conversion[0])
    saved, objective, word = model._saved, model._backend.objective, "catsst"
    before, inside, after = saved.tokenizer.ids(["The", f" {word}", " purrs."])
    assert len(inside) > 2
    expected = 0.0
    for at, token in enumerate(inside):
        masks = [saved.template.specials.mask] * (len(inside) - at)
        batch = samples.packed(saved.template, [[[*before, *inside[:at], *masks, *after]]], 32)
        target = np.array([[1 + len(before) + at]])
        states = objective.states_at(model.params, batch, batch["real"], target)
        states, output = objective.apply_word_head(model.params, states)
        expected += float(output.log_distribution(states)[0, 0, token])
    ((filler,),) = (blank.fillers for blank in model.fill("The [MASK] purrs.", candidates=[word]))
    assert np.log(filler.probability) == pytest.approx(expected, abs=1e-4)
