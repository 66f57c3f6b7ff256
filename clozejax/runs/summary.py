"""Tells the user how a finished run went, and what to try if it went badly."""

import logging
import math
from pathlib import Path

from clozejax.disk.json_text import JsonObject
from clozejax.errors import config_key
from clozejax.spec.keys import RunSpec
from clozejax.store.runs import RunRecord, read_metrics, read_validations

log = logging.getLogger(__name__)

# A metric that gained this much in the last quarter, as the learning rate fell, had more to gain.
_STILL_RISING = 0.01
# A metric that starts this high may have had nothing to gain.
_NEARLY_PERFECT = 0.95
# In nats: how far the validation loss may be above its lowest, and above the training loss.
_MOST_RISE, _MOST_GAP = 0.1, 1.0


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


def _warn_of_overfitting(workdir: Path, epochs: float) -> None:
    lines = [line for line in read_metrics(workdir) if line.get("valid_loss") is not None]
    last, lowest = lines[-1], min(lines, key=lambda line: line["valid_loss"])
    if last["valid_loss"] > lowest["valid_loss"] + _MOST_RISE:
        sign = f"but was {lowest['valid_loss']:.2f} at step {lowest['step']:,}"
    elif last["valid_loss"] > (last.get("mean_loss") or math.inf) + _MOST_GAP:
        sign = f"and the training loss only {last['mean_loss']:.2f}"
    else:
        return
    log.warning(
        f"The model seems to have overfitted, in {epochs:,.1f} epochs: the validation loss is "
        f"{last['valid_loss']:.2f}, {sign}. Train in a new workdir on more text, or with a lower "
        f"{config_key('train.epochs')}."
    )


def log_summary(
    spec: RunSpec, record: RunRecord, workdir: Path, metric: str | None, epochs: float
) -> None:
    validations, name, best = read_validations(workdir), metric or "loss", record.best
    if validations and validations[-1]["step"] < record.steps:
        log.info("Stopped early, after %d validations with no gain.", spec.train.patience)
    before = record.start or {}
    was = f" It was {before[name]:.4f} before training." if name in before else ""
    if not best:
        # A conversion ends with a comparison instead, since its first loss says nothing.
        if validations and was and not spec.converts:
            log.info("The validation loss is %.4f.%s", validations[-1]["loss"], was)
        # In a run that did not repeat its text, data.valid may simply be harder text.
        if validations and epochs >= 2:
            _warn_of_overfitting(workdir, epochs)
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
    if record.steps and best[name] == before.get(name) and best[name] < _NEARLY_PERFECT:
        log.warning(
            f"Training did not raise {name}. Train for longer in a new workdir, with a higher "
            f"{config_key('train.epochs')}, and check the data with preview."
        )
    elif early and best["step"] == record.steps and best[name] - early[-1][name] > _STILL_RISING:
        log.warning(
            f"The last validation was the best, and {name} was still rising: it was "
            f"{early[-1][name]:.3f} at step {early[-1]['step']}. Train longer in a new workdir, "
            f"with {config_key('train.steps')}={2 * record.steps}, or raise "
            f"{config_key('optimizer.learning_rate')} from {spec.optimizer.learning_rate:g}."
        )
