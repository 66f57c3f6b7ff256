import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

from clozejax.spec.keys import TunerSpec
from clozejax.training.tuning.bandit import Bandit, grid_arms
from clozejax.training.tuning.gaussian_process import GaussianProcess, RbfKernel, sample
from clozejax.training.tuning.masking import MaskingTuner

rng = np.random.default_rng(0)
ARMS, TIMES = rng.uniform(0, 0.5, (30, 2)), np.arange(30.0)[:, None]
VALUES = np.sin(6 * ARMS[:, 0]) + ARMS[:, 1] + rng.normal(0, 0.1, 30)


def test_the_posterior_equals_the_closed_form():
    def rbf(first, second, scale, length):
        return np.array(
            [[scale**2 * np.exp(-sum((a - b) ** 2) / 2 / length**2) for b in second] for a in first]
        )

    parts = [RbfKernel(1.5, 0.25, (0, 1)), RbfKernel(0.7, 9, (0, 1))]
    points = grid_arms(2)[::7]
    mean, covariance = GaussianProcess(parts, 0.2, [ARMS, TIMES], VALUES).posterior(points)
    whole = rbf(ARMS, ARMS, 1.5, 0.25) + rbf(TIMES, TIMES, 0.7, 9) + 0.04 * np.eye(30)
    cross, inverse = rbf(points, ARMS, 1.5, 0.25), np.linalg.inv(whole)
    np.testing.assert_allclose(mean, cross @ inverse @ VALUES, atol=1e-10)
    expected = rbf(points, points, 1.5, 0.25) - cross @ inverse @ cross.T
    np.testing.assert_allclose(covariance, expected, atol=1e-10)


def test_fitting_finds_the_hyperparameters_that_scikit_learn_finds():
    start = GaussianProcess([RbfKernel(1, 0.25, (0.01, 10))], 0.5, [ARMS], VALUES)
    ours = start.fitted((0.01, 100), (0.001, 10))
    kernel = kernels.ConstantKernel() * kernels.RBF(0.25) + kernels.WhiteKernel(0.25)
    theirs = np.exp(GaussianProcessRegressor(kernel).fit(ARMS, VALUES).kernel_.theta)
    found = [ours.kernels[0].scale ** 2, ours.kernels[0].length, ours.noise**2]
    np.testing.assert_allclose(found, theirs, rtol=1e-2)


def test_a_sample_is_joint():
    covariance = np.array([[4.0, 4.0], [4.0, 4.0]])
    draws = np.array([sample(np.array([0, 1.0]), covariance, rng) for _ in range(500)])
    np.testing.assert_allclose(draws[:, 1] - draws[:, 0], 1, atol=1e-3)
    assert draws[:, 0].std() == pytest.approx(2, rel=0.15)


def regret(seed, decays, **options):
    """Over 100 interactions, on a hill of height 1 whose top the seed places."""
    world, arms = np.random.default_rng([seed, 1234]), grid_arms(1)
    hill = np.exp(-((arms[:, 0] - world.choice(arms[:, 0])) ** 2) / (2 * 0.12**2))
    hill = (hill - hill.min()) / np.ptp(hill)
    bandit, played, rewards, lost = Bandit(arms, seed, **options), [], [], 0.0
    for time in range(100):
        played.append(bandit.choose(played, rewards))
        # All rewards shrink, and what every arm gives at first is thrice the hill.
        size, common = (1 / (1 + time / 50), 3 / (1 + time / 5)) if decays else (1, 0)
        rewards.append(common + size * (hill[played[-1]] + world.normal(0, 0.25)))
        lost += size * (1 - hill[played[-1]])
    return lost


@pytest.mark.ci
@pytest.mark.parametrize("decays", [False, True], ids=["stationary", "decaying"])
def test_regret_is_under_half_of_random_plays(decays):
    ours = np.mean([regret(seed, decays) for seed in range(20)])
    assert ours < np.mean([regret(seed, decays, at_random=True) for seed in range(20)]) / 2


def test_without_the_trend_an_arm_is_credited_for_being_early():
    played = [9] * 6 + [0, 4] * 10
    rewards = [2 / (1 + time) + 0.05 * (arm == 4) for time, arm in enumerate(played)]
    best = [
        Bandit(grid_arms(1), trend=trend).posterior(played, rewards)[0][[0, 4, 9]].argmax()
        for trend in (False, True)
    ]
    assert best == [2, 1]


@settings(max_examples=15)
@given(st.lists(st.tuples(st.integers(0, 999), st.floats(-1e3, 1e3)), max_size=12), st.booleans())
def test_any_history_gives_one_of_a_thousand_arms(history, trend):
    played, rewards = [arm for arm, _ in history], [reward for _, reward in history]
    assert 0 <= Bandit(grid_arms(3), trend=trend).choose(played, rewards) < 1000


def test_the_reward_is_the_relative_fall_of_the_loss():
    tuner = MaskingTuner.of(TunerSpec(name="gp_ts", knobs="all", trend=True, every=5), seed=3)
    first = tuner.decide(None, 4.0)
    second = tuner.decide(first.state, 3.0)
    assert not first.logged
    assert list(first.hparams) == ["mask_share", "keep_share", "random_share"]
    assert second.logged.items() >= {"reward": 0.25, "loss_before": 4.0}.items()
    assert tuner.hparams(second.logged["arm"]) == first.hparams
