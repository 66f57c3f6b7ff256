"""Tells the user how a finished run went, and what to try if it went badly."""

import logging
from pathlib import Path

from clozejax.disk.json_text import JsonObject
from clozejax.spec.keys import RunSpec
from clozejax.store.runs import RunRecord, read_validations

log = logging.getLogger(__name__)

# A metric that gained this much in the last quarter, as the learning rate fell, had more to gain.
_STILL_RISING = 0.01


def _log_uncertainty(review: JsonObject, metric: str) -> None:
    low, high = review["intervals"][metric]
    how = "by cross-validation on" if review.get("cross_validated") else "from"
    log.info(
        f"That is {how} {review['examples']:,} examples, and its 95% interval is {low:.3f} to "
        f"{high:.3f}."
    )
    if unmeasured := review["unmeasured"]:
        log.warning(
            "The figure says nothing of %d label(s), of which no example was measured: %.300s.",
            len(unmeasured),
            ", ".join(map(repr, unmeasured)),
        )
    if doubts := review.get("doubtful_labels"):
        log.info("The report lists %d row(s) whose label may be wrong.", len(doubts))


def log_summary(spec: RunSpec, record: RunRecord, workdir: Path, metric: str | None) -> None:
    validations, name, best = read_validations(workdir), metric or "loss", record.best
    if validations and validations[-1]["step"] < record.steps:
        log.info("Stopped early, after %d validations with no gain.", spec.train.patience)
    before = record.start or {}
    was = f" It was {before[name]:.4f} before training." if name in before else ""
    if not best:
        # A conversion ends with a comparison instead, since its first loss says nothing.
        if validations and was and not spec.converts:
            log.info("The validation loss is %.4f.%s", validations[-1]["loss"], was)
        return
    review = record.review or {}
    if record.steps and not best["step"]:
        log.warning(
            "Training never beat the %s of %.4f that it started with, so the model is that of step "
            "0. Check the labels, or try another optimizer.learning_rate in a new workdir.",
            name,
            best[name],
        )
        return
    if review.get("cross_validated") or not record.steps:
        log.info("The %s is %.4f.", name, best[name])
    else:
        log.info("The best %s is %.4f, at step %d.%s", name, best[name], best["step"], was)
    if "intervals" in review:
        _log_uncertainty(review, name)
    early = [scores for scores in validations if scores["step"] <= 0.75 * record.steps]
    if early and best["step"] == record.steps and best[name] - early[-1][name] > _STILL_RISING:
        log.warning(
            f"The last validation was the best, and {name} was still rising: it was "
            f"{early[-1][name]:.3f} at step {early[-1]['step']}. Train longer in a new workdir, "
            f"with train.steps={2 * record.steps}, or raise optimizer.learning_rate from "
            f"{spec.optimizer.learning_rate:g}."
        )
