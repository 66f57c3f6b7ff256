"""A Gaussian process whose covariance is a sum of RBF kernels and noise, in float64.

Each kernel reads its own inputs, such as the arm or the time. Observations are of the sum, and the
posterior is of the first part alone.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np
from scipy import linalg, optimize
from scipy.spatial import distance

_JITTER = 1e-8


@dataclasses.dataclass(frozen=True)
class RbfKernel:
    """scale² · exp(−distance² / (2 · length²)). Fitting keeps the length within `lengths`."""

    scale: float
    length: float
    lengths: tuple[float, float]

    def of(self, squared_distances: np.ndarray) -> np.ndarray:
        return self.scale**2 * np.exp(-squared_distances / (2 * self.length**2))


def _squared_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return distance.cdist(first, second, "sqeuclidean")


@dataclasses.dataclass(frozen=True)
class GaussianProcess:
    kernels: Sequence[RbfKernel]
    noise: float
    """The standard deviation of the observations' noise."""
    inputs: Sequence[np.ndarray]
    """For each kernel, [observations, dimensions]."""
    values: np.ndarray

    def _parts(self, squares: Sequence[np.ndarray]) -> list[np.ndarray]:
        parts = [kernel.of(square) for kernel, square in zip(self.kernels, squares, strict=True)]
        return [*parts, self.noise**2 * np.eye(len(self.values))]

    def _with_log_hyperparameters(self, logs: np.ndarray) -> "GaussianProcess":
        *pairs, noise = np.exp(logs)
        kernels = map(
            RbfKernel, pairs[::2], pairs[1::2], (kernel.lengths for kernel in self.kernels)
        )
        return dataclasses.replace(self, kernels=list(kernels), noise=noise)

    def fitted(self, scales: tuple[float, float], noises: tuple[float, float]) -> "GaussianProcess":
        """Fits the scales, lengths and noise by maximum marginal likelihood, within bounds."""
        squares = [_squared_distances(x, x) for x in self.inputs]

        def cost(logs: np.ndarray) -> tuple[float, np.ndarray]:
            process = self._with_log_hyperparameters(logs)
            *parts, noise = process._parts(squares)
            factor = linalg.cho_factor(sum(parts) + noise, lower=True)
            inverse = linalg.cho_solve(factor, np.eye(len(self.values)))
            weights = inverse @ self.values
            # The cost's derivative is half of the sum of this times the covariance's derivative.
            slope = inverse - np.outer(weights, weights)
            gradient = []
            for kernel, part, square in zip(process.kernels, parts, squares, strict=True):
                gradient += [
                    np.sum(slope * part),
                    np.sum(slope * part * square) / kernel.length**2 / 2,
                ]
            gradient.append(np.sum(slope * noise))
            return self.values @ weights / 2 + np.log(np.diag(factor[0])).sum(), np.array(gradient)

        start = [x for kernel in self.kernels for x in (kernel.scale, kernel.length)] + [self.noise]
        bounds = [x for kernel in self.kernels for x in (scales, kernel.lengths)] + [noises]
        best = optimize.minimize(cost, np.log(start), jac=True, bounds=np.log(bounds), tol=1e-6)
        return self._with_log_hyperparameters(best.x)

    def posterior(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the mean and covariance of the first kernel's part at the points."""
        covariance = sum(self._parts([_squared_distances(x, x) for x in self.inputs]))
        cross = self.kernels[0].of(_squared_distances(self.inputs[0], points))
        weights = linalg.solve(covariance, cross, assume_a="pos")
        prior = self.kernels[0].of(_squared_distances(points, points))
        return weights.T @ self.values, prior - cross.T @ weights


def sample(mean: np.ndarray, covariance: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Draws one joint sample. The jitter is needed, since neighbouring arms are nearly alike."""
    factor = linalg.cholesky(covariance + _JITTER * np.eye(len(mean)), lower=True)
    return mean + factor @ random.standard_normal(len(mean))
