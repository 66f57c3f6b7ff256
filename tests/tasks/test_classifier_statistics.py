"""Logistic regression, calibration, intervals, and splitting by class."""

import collections

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression

from clozejax.tasks import TASKS
from clozejax.tasks.classify import logistic
from clozejax.tasks.classify.calibration import calibrate
from clozejax.tasks.classify.intervals import intervals, label_counts, metrics_from_counts
from clozejax.tasks.hold_out import folds, hold_out
from clozejax.text.windows import covering_starts
from tests.tasks.test_splits import examples_of

READER = TASKS["classify"].reader()


def clusters(rows=60):
    random = np.random.default_rng(0)
    labels = np.arange(rows) % 3
    features = 5 + random.normal(size=(3, 6))[labels] + random.normal(size=(rows, 6))
    return features.astype(np.float32), labels


@pytest.mark.parametrize("weights", [(), (1.0, 3.0, 0.5)])
@pytest.mark.parametrize("multi_label", [False, True])
def test_the_fit_and_its_held_out_logits_are_scikit_learns(multi_label, weights, monkeypatch):
    monkeypatch.setattr(logistic, "_PENALTIES", (0.2,))
    (features, labels), fold_of = clusters(), np.arange(60) // 15 - 1
    fit = logistic.fit_linear_head(features, np.eye(3)[labels], fold_of, multi_label, weights)
    scaled = (features - features.mean(0)) / features.var(0).sum() ** 0.5
    inputs, by_class = np.c_[scaled, np.ones(60)], np.array(weights or [1, 1, 1])

    def expected(rows):
        def logits(targets, weights):
            peer = LogisticRegression(C=5, fit_intercept=False, tol=1e-8, max_iter=1000)
            return peer.fit(inputs[rows], targets[rows], weights[rows]).decision_function(inputs)

        if not multi_label:
            return logits(labels, by_class[labels])
        return np.array(
            [logits(labels == c, np.where(labels == c, by_class[c], 1)) for c in range(3)]
        ).T

    np.testing.assert_allclose(
        features @ fit.kernel_DC + fit.bias_C, expected(fold_of > -2), atol=0.03
    )
    for fold in range(3):
        rows = fold_of == fold
        np.testing.assert_allclose(fit.held_out_logits_NC[rows], expected(~rows)[rows], atol=0.03)
    assert not fit.held_out_logits_NC[fold_of == -1].any()


@pytest.mark.parametrize("multi_label", [False, True])
@pytest.mark.parametrize("temperature", [0.4, 3])
def test_calibration_recovers_the_temperature_that_made_the_labels(temperature, multi_label):
    random = np.random.default_rng(0)
    logits = random.normal(0, 2, (5000, 4))
    if multi_label:
        flags = random.random(logits.shape) < expit(logits)
    else:
        flags = random.multinomial(1, softmax(logits, axis=1))
    found = calibrate(logits * temperature, flags.astype(float), multi_label).temperature
    assert found == pytest.approx(temperature, rel=0.05)


def test_a_few_right_answers_do_not_make_a_model_certain():
    flags = np.eye(2)[[0, 1] * 3]
    temperature = calibrate(5 * flags, flags, False).temperature
    assert expit(5 / temperature) == pytest.approx(15 / 16, abs=1e-3)
    assert calibrate(0 * flags, flags, False).temperature == 1


def test_six_right_of_six_is_no_certainty():
    found = intervals([((label,), (label,)) for label in [0, 1, 2] * 2], 3, False)
    assert found["accuracy"] == pytest.approx([6 / (6 + 1.96**2), 1], abs=1e-4)
    assert found["f1"][0] < 0.8 and found["matthews"][0] < 0.8
    copies = intervals([((label,), (label,)) for label in [0, 1, 2] * 40], 3, False, size=6)
    assert copies["accuracy"] == found["accuracy"]
    assert intervals([((0,), (0,))] * 6, 1, True)["f1"][0] < 0.9


@pytest.mark.parametrize("labels", [2, 10])
def test_an_interval_holds_the_true_figure_about_19_times_in_20(labels):
    random = np.random.default_rng(0)

    def outcomes(count):
        true = random.integers(0, labels, count)
        found = np.where(random.random(count) < 0.7, true, random.integers(0, labels, count))
        return [((a,), (b,)) for a, b in zip(true.tolist(), found.tolist(), strict=True)]

    truth = metrics_from_counts(label_counts(outcomes(50_000), labels), False)
    truth["accuracy"] = 0.7 + 0.3 / labels
    found = [intervals(outcomes(100), labels, False) for _ in range(100)]
    for name, value in truth.items():
        assert 88 <= sum(x[name][0] <= value <= x[name][1] for x in found) <= 99, name


def sheet_of(sizes):
    rows = [(label, at) for label, size in enumerate(sizes) for at in range(size)]
    return examples_of("classify", [{"text": f"{a} and {b}", "label": a} for a, b in rows])


@given(st.lists(st.integers(1, 60), min_size=2, max_size=6).filter(lambda x: max(x) > 1))
def test_each_class_gives_its_share_and_keeps_some_to_train_on(sizes):
    examples = sheet_of(sizes)
    held = collections.Counter(x.label for x in hold_out(READER, examples, 0.2)[1])
    for label, size in enumerate(sizes):
        assert held[label] < size and abs(held[label] - 0.2 * size) < 2.5
    fold_of = folds(READER, examples, 4)
    for label, size in enumerate(sizes):
        dealt = fold_of[[x.label == label for x in examples]]
        assert dealt.tolist() == [-1] if size == 1 else np.ptp(np.bincount(dealt, minlength=4)) <= 1


def test_copies_of_a_text_share_a_fold():
    records = [{"text": f"Text {at % 10}" + " " * (at // 10), "label": at % 2} for at in range(30)]
    fold_of = folds(READER, examples_of("classify", records), 4).reshape(3, 10)
    assert (fold_of == fold_of[0]).all() and set(fold_of[0]) == {0, 1, 2, 3}


@given(st.integers(0, 300), st.integers(1, 40))
def test_windows_cover_every_token_and_none_runs_past_the_end(length, room):
    starts = covering_starts(length, room)
    assert starts[0] == 0 and starts[-1] == max(length - room, 0)
    assert all(0 < gap <= room - room // 8 for gap in np.diff(starts))
