import json
import logging
from types import SimpleNamespace

import pytest

from clozejax.runs.summary import log_summary
from clozejax.spec.reading import read_config


@pytest.fixture
def warnings_of(tmp_path, monkeypatch):
    def summarise(lines, epochs=1, metric=None, best=None, start=None):
        warnings = []
        log = logging.getLogger("clozejax.runs.summary")
        monkeypatch.setattr(log, "warning", lambda text, *values: warnings.append(text % values))
        (tmp_path / "metrics.jsonl").write_text("".join(f"{json.dumps(x)}\n" for x in lines))
        steps = lines[-1]["step"]
        record = SimpleNamespace(steps=steps, best=best, start=start, review=None)
        log_summary(read_config("cloze:tiny", {}), record, tmp_path, metric, epochs)
        return warnings

    return summarise


def line(step, training, validation):
    return {"step": step, "mean_loss": training, "valid_loss": validation}


@pytest.mark.parametrize(
    ("lines", "sign"),
    [
        ([line(300, 0.08, 6.59)], "is 6.59, and the training loss only 0.08"),
        ([line(100, 3.0, 3.1), line(200, 2.7, 3.3)], "is 3.30, but was 3.10 at step 100"),
    ],
)
def test_a_run_that_overfits_text_that_it_repeats_is_warned_of(warnings_of, lines, sign):
    (warning,) = warnings_of(lines, epochs=8)
    assert "overfitted, in 8.0 epochs" in warning and sign in warning
    assert not warnings_of(lines, epochs=1)


def test_a_run_that_repeats_its_text_and_still_improves_gets_no_warning(warnings_of):
    assert not warnings_of([line(100, 3.0, 3.3), line(200, 2.7, 3.1)], epochs=8)


@pytest.mark.parametrize(("before", "f1", "count"), [(0.0, 0.0, 1), (0.0, 0.5, 0), (1.0, 1.0, 0)])
def test_fine_tuning_that_lowers_only_the_loss_is_warned_of(warnings_of, before, f1, count):
    lines = [line(48, 0.7, 0.7) | {"valid_f1": f1}]
    warnings = warnings_of(lines, 1, "f1", best={"step": 48, "f1": f1}, start={"f1": before})
    assert [warning[:26] for warning in warnings] == ["Training did not raise f1."] * count
