"""Precision, recall and F1 from counts."""


def f1_report(right: int, found: int, wanted: int) -> dict[str, float]:
    return {
        "f1": 2 * right / max(found + wanted, 1),
        "precision": right / max(found, 1),
        "recall": right / max(wanted, 1),
        "support": wanted,
    }
