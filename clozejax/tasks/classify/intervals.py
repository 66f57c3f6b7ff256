"""A classifier's metrics from counts of its outcomes, and their 95% intervals."""

import collections
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from scipy import sparse

Outcome = tuple[tuple[int, ...], tuple[int, ...]]
"""The indices of an example's labels, and of those that were predicted for it."""

_Z = 1.959964
_DRAWS, _DRAWS_AT_ONCE = 500, 5


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return np.divide(above, below, out=np.zeros_like(above, float), where=below > 0)


def metrics_from_counts(counts_3C: np.ndarray, multi_label: bool) -> dict[str, np.ndarray]:
    """Takes how often each label was right, predicted and wanted. Later axes are mapped over."""
    right, predicted, wanted = counts_3C.astype(float)
    f1_C = _ratio(2 * right, predicted + wanted)
    if multi_label:
        micro_f1 = _ratio(2 * right.sum(0), (predicted + wanted).sum(0))
        return {"f1": f1_C.mean(0), "micro_f1": micro_f1}
    # As in scikit-learn, a label that neither side has is no part of the mean.
    f1 = f1_C[1] if len(f1_C) == 2 else f1_C.sum(0) / np.count_nonzero(predicted + wanted, axis=0)
    total = wanted.sum(0)
    spread = (total**2 - (predicted**2).sum(0)) * (total**2 - (wanted**2).sum(0))
    agreement = right.sum(0) * total - (predicted * wanted).sum(0)
    return {"f1": f1, "matthews": _ratio(agreement, np.sqrt(spread.clip(0)))}


def _counts_matrix(outcomes: Sequence[Outcome], labels: int) -> "sparse.csr_array":
    """Returns the matrix that turns weights of these outcomes into `counts_3C`, flattened."""
    from scipy import sparse

    cells = (
        (kind * labels + label, column)
        for column, (wanted, predicted) in enumerate(outcomes)
        for kind, indices in enumerate([set(wanted) & set(predicted), predicted, wanted])
        for label in indices
    )
    rows, columns = np.fromiter(cells, np.dtype((np.int32, 2))).T
    return sparse.csr_array((np.ones(len(rows)), (rows, columns)), (3 * labels, len(outcomes)))


def label_counts(outcomes: Sequence[Outcome], labels: int) -> np.ndarray:
    """Returns [3, labels]: how often each label was right, predicted and wanted."""
    seen = collections.Counter(outcomes)
    counts = _counts_matrix(list(seen), labels) @ np.array(list(seen.values()))
    return counts.reshape(3, labels).astype(int)


def intervals(
    outcomes: Sequence[Outcome], labels: int, multi_label: bool, size: float | None = None
) -> dict[str, list[float]]:
    """Returns Wilson's interval for the accuracy, and a Bayesian bootstrap's for the others.

    If the examples are not independent, `size` says how many independent ones they are worth.
    """
    size = size or len(outcomes)
    share, z2 = np.mean([wanted == predicted for wanted, predicted in outcomes]), _Z**2 / size
    margin = np.sqrt(z2 * share * (1 - share) + z2**2 / 4)
    accuracy = (share + z2 / 2 + np.array([-margin, margin])) / (1 + z2)

    counts_3C = label_counts(outcomes, labels)
    weights: dict[Outcome, float] = collections.defaultdict(float)
    for outcome, count in collections.Counter(outcomes).items():
        weights[outcome] = count * size / len(outcomes)
    # Half a mistake and half a right answer are added, as by Jeffreys' prior. Without them, a few
    # examples that are all right would give the interval from 1 to 1.
    present = np.flatnonzero(counts_3C.any(0)).tolist()
    for label, following in zip(present, [*present[1:], *present[:1]], strict=True):
        other = following if following != label else (label + 1) % labels
        for predicted in [(label,), () if multi_label else (other,)]:
            weights[(label,), predicted] += 0.5 / len(present)
    matrix, shapes = _counts_matrix(list(weights), labels), np.array(list(weights.values()))
    random, draws = np.random.default_rng(0), collections.defaultdict[str, list[float]](list)
    for _ in range(_DRAWS // _DRAWS_AT_ONCE):
        drawn = matrix @ random.gamma(shapes[:, None], size=(len(shapes), _DRAWS_AT_ONCE))
        for name, values in metrics_from_counts(drawn.reshape(3, labels, -1), multi_label).items():
            draws[name].extend(values)

    bounds = {"accuracy": accuracy.clip(0, 1).tolist()}
    for name, value in metrics_from_counts(counts_3C, multi_label).items():
        low, middle, high = np.quantile(draws[name], [0.025, 0.5, 0.975])
        # Resampling lowers a mean of F1 over small classes, so the interval is moved back.
        least = -1 if name == "matthews" else 0
        bounds[name] = np.clip([value + low - middle, value + high - middle], least, 1).tolist()
    return bounds
