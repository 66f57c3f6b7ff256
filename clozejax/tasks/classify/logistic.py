"""Logistic regression on fixed features. The axes are N rows, D features and C labels."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from clozejax.tasks.classify.calibration import calibrate, log_loss, to_probabilities

# Of the squared weights against the summed loss, for features whose mean squared norm is 1.
_PENALTIES = (1.0, 0.2, 0.04, 0.008)
# So many held-out rows are enough to choose among the penalties.
_ENOUGH_ROWS = 400

_Fits = dict[int, np.ndarray | None]
"""By fold, the weights that were fitted without it, if any have been yet."""


@dataclasses.dataclass(frozen=True)
class LinearFit:
    kernel_DC: np.ndarray
    bias_C: np.ndarray
    loss: float
    """The mean loss of the rows that it was fitted to."""
    held_out_logits_NC: np.ndarray
    """Each row's logits from the fit that left its fold out, and 0 for a row that has no fold."""


@dataclasses.dataclass(frozen=True)
class _Regression:
    inputs_ND: np.ndarray
    flags_NC: np.ndarray
    weights_NC: np.ndarray
    multi_label: bool

    def fit(self, rows_N: np.ndarray, penalty: float, start_DC: np.ndarray | None) -> np.ndarray:
        """Minimises the penalised loss of the chosen rows, to convergence."""
        from scipy.optimize import minimize

        inputs, flags, weights = (
            x[rows_N] for x in (self.inputs_ND, self.flags_NC, self.weights_NC)
        )
        shape = inputs.shape[1], flags.shape[1]

        def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
            logits = inputs @ flat.reshape(shape).astype(np.float32)
            loss = (weights * log_loss(logits, flags, self.multi_label)).sum(dtype=np.float64)
            gradient = inputs.T @ (weights * (to_probabilities(logits, self.multi_label) - flags))
            return loss + penalty / 2 * (flat @ flat), gradient.ravel() + penalty * flat

        start = np.zeros(shape) if start_DC is None else start_DC
        options = {"ftol": 1e-5, "maxcor": 4}
        result = minimize(
            loss_and_gradient, start.ravel(), method="L-BFGS-B", jac=True, options=options
        )
        return result.x.reshape(shape)

    def held_out_logits(self, folds_N: np.ndarray, penalty: float, fits: _Fits) -> np.ndarray:
        """Predicts each fold in `fits` from the other rows, and leaves its new weights there."""
        logits_NC = np.zeros_like(self.flags_NC)
        for fold, start in fits.items():
            is_held_out = folds_N == fold
            fits[fold] = self.fit(~is_held_out, penalty, start)
            logits_NC[is_held_out] = self.inputs_ND[is_held_out] @ fits[fold]
        return logits_NC

    def best_penalty(self, folds_N: np.ndarray) -> tuple[float, _Fits]:
        """Weakens the penalty for as long as that lowers the calibrated loss of a few folds.

        Returns it with those folds' weights.
        """
        sizes = np.bincount(folds_N[folds_N >= 0])
        rows_before = sizes.cumsum() - sizes
        fits: _Fits = dict.fromkeys(np.flatnonzero(rows_before < _ENOUGH_ROWS).tolist())
        rows_N, best, lowest = np.isin(folds_N, list(fits)), (_PENALTIES[0], fits), np.inf
        for penalty in _PENALTIES if fits else ():
            logits = self.held_out_logits(folds_N, penalty, fits)[rows_N]
            loss = calibrate(logits, self.flags_NC[rows_N], self.multi_label).loss
            if loss >= lowest:
                break
            best, lowest = (penalty, dict(fits)), loss
        return best


def fit_linear_head(
    features_ND: np.ndarray,
    flags_NC: np.ndarray,
    folds_N: np.ndarray,
    multi_label: bool,
    class_weights: Sequence[float] = (),
) -> LinearFit:
    """Fits a head to all the rows, and cross-validates it. A row of fold -1 is never held out."""
    mean_D = features_ND.mean(0)
    scale = float(np.sqrt(features_ND.var(0).sum())) or 1.0
    # The last column gives the bias.
    inputs_ND = np.pad((features_ND - mean_D) / scale, [(0, 0), (0, 1)], constant_values=1)
    flags_NC = flags_NC.astype(np.float32)
    weighted_NC = flags_NC * np.array(class_weights or 1, np.float32)
    weights_NC = weighted_NC + 1 - flags_NC if multi_label else weighted_NC.sum(1, keepdims=True)
    regression = _Regression(inputs_ND, flags_NC, weights_NC, multi_label)

    penalty, fits = regression.best_penalty(folds_N)
    fits = dict.fromkeys(range(folds_N.max() + 1)) | fits
    logits_NC = regression.held_out_logits(folds_N, penalty, fits)
    weights_DC = regression.fit(np.ones(len(folds_N), bool), penalty, fits.get(0)).astype(
        np.float32
    )
    kernel_DC = weights_DC[:-1] / scale
    losses_NC = log_loss(inputs_ND @ weights_DC, flags_NC, multi_label)
    loss = float(losses_NC.mean() if multi_label else losses_NC.sum(1).mean())
    return LinearFit(kernel_DC, weights_DC[-1] - mean_D @ kernel_DC, loss, logits_NC)
