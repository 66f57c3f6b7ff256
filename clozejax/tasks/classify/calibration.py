"""Temperature scaling (Guo et al., 2017), which changes probabilities but no predicted label.

The axes are N examples and C labels. A flag is 1 where the example has the label.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import expit, log_softmax, softmax

_LOG_LIMIT = math.log(20)


class Calibration(NamedTuple):
    temperature: float
    loss: float
    """The mean loss at that temperature, as training counts it."""


def to_probabilities(logits: np.ndarray, multi_label: bool) -> np.ndarray:
    return expit(logits) if multi_label else softmax(logits, axis=-1)


def log_loss(logits_NC: np.ndarray, flags_NC: np.ndarray, multi_label: bool) -> np.ndarray:
    """Returns each label's part of each example's cross-entropy."""
    if multi_label:
        return np.logaddexp(0, logits_NC) - flags_NC * logits_NC
    return -flags_NC * log_softmax(logits_NC, axis=-1)


def calibrate(logits_NC: np.ndarray, flags_NC: np.ndarray, multi_label: bool) -> Calibration:
    """Finds the temperature that gives held-out logits their lowest loss.

    As in Platt's scaling, the targets are smoothed, here by about one example's worth. Otherwise a
    few examples that all happen to be right would make every probability 1.
    """
    from scipy.optimize import minimize_scalar

    examples, labels = flags_NC.shape
    doubt = 1 / (examples + 2)
    if multi_label:
        smoothed_NC = np.abs(flags_NC - doubt / labels)
    else:
        smoothed_NC = (1 - doubt) * flags_NC + doubt / labels

    def loss(temperature: float, targets_NC: np.ndarray) -> float:
        total = log_loss(logits_NC / temperature, targets_NC, multi_label).sum(dtype=np.float64)
        return float(total / (flags_NC.size if multi_label else examples))

    best = minimize_scalar(
        lambda x: loss(math.exp(x), smoothed_NC),
        bounds=(-_LOG_LIMIT, _LOG_LIMIT),
        options={"xatol": 1e-3},
    )
    # An untrained head has the same loss at any temperature.
    temperature = round(math.exp(best.x), 3) if best.fun < loss(1, smoothed_NC) else 1.0
    return Calibration(temperature, loss(temperature, flags_NC))
