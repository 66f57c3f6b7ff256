"""Gaussian-process Thompson sampling (Urteaga et al., 2023), and random play as its baseline."""

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np

from clozejax.training.tuning.gaussian_process import GaussianProcess, RbfKernel, sample

GRID = tuple(step / 20 for step in range(1, 11))

_OVER_ARMS = RbfKernel(scale=1.0, length=0.25, lengths=(0.05, 1.0))
_OVER_LOG_TIME = RbfKernel(scale=1.0, length=1.0, lengths=(0.5, 10.0))
# Rewards are standardised. The floors keep a few lucky ones from ending all exploration.
_SCALES, _NOISES, _FIRST_NOISE = (0.05, 10.0), (0.02, 2.0), 0.5
# Fitting takes cubic time at each of its steps, so it uses only the latest rewards.
_FITTED_ON = 200


def grid_arms(dimensions: int) -> np.ndarray:
    return np.array(list(itertools.product(GRID, repeat=dimensions)))


@dataclasses.dataclass(frozen=True)
class Bandit:
    """Chooses an arm from the seed and the history alone, so there is no other state to save."""

    arms: np.ndarray
    seed: int = 0
    trend: bool = True
    """Whether a reward is its arm's part plus a smooth function of the time."""
    at_random: bool = False

    def posterior(
        self, played: Sequence[int], rewards: Sequence[float]
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """Returns the mean and covariance of the arms' standardised rewards, and their unit."""
        unit = float(np.std(rewards)) or 1.0
        values = (np.asarray(rewards) - np.mean(rewards)) / unit
        kernels, inputs = [_OVER_ARMS], [self.arms[list(played)]]
        if self.trend:
            # Rewards fall fastest at first.
            kernels.append(_OVER_LOG_TIME)
            inputs.append(np.log1p(np.arange(len(played)))[:, None])
        process = GaussianProcess(kernels, _FIRST_NOISE, inputs, values)
        # Until there are more rewards than hyperparameters, any of them would fit.
        if len(played) > 2 * len(kernels) + 1:
            recent = [x[-_FITTED_ON:] for x in inputs], values[-_FITTED_ON:]
            fitted = GaussianProcess(kernels, _FIRST_NOISE, *recent).fitted(_SCALES, _NOISES)
            process = dataclasses.replace(fitted, inputs=inputs, values=values)
        return *process.posterior(self.arms), unit

    def choose(self, played: Sequence[int], rewards: Sequence[float]) -> int:
        """Returns the index of the arm to play next."""
        random = np.random.default_rng([self.seed, len(played)])
        if self.at_random or not played:
            return int(random.integers(len(self.arms)))
        mean, covariance, _ = self.posterior(played, rewards)
        return int(sample(mean, covariance, random).argmax())
