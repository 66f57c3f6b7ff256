import itertools

import pytest

from clozejax.runs import setup
from clozejax.training.tuning.bandit import GRID
from tests.runs.test_runs import assert_same_run, cut_back
from tests.samples import logged, train_arguments

KEYS = {"tuner__name": "gp_ts", "tuner__knobs": "all", "tuner__every": 6, "train__steps": 63}


@pytest.mark.long
def test_a_tuned_run_compiles_once_logs_its_arms_and_resumes_with_the_same(
    corpus, cli, tmp_path, monkeypatch
):
    trainers, trainer_of = [], setup.trainer_of
    monkeypatch.setattr(
        setup, "trainer_of", lambda *x: trainers.append(trainer_of(*x)) or trainers[-1]
    )
    cli(*train_arguments("bert", corpus, tmp_path / "whole", **KEYS))
    assert trainers[0].update._cache_size() == trainers[0].validate._cache_size() == 1

    lines = [line for line in logged(tmp_path / "whole") if "reward" in line]
    assert [(x["interaction"], x["step"]) for x in lines] == [(n, 6 * n) for n in range(1, 11)]
    assert len({line["arm"] for line in lines}) > 3
    assert all(line["mask_share"] == GRID[line["arm"] // 100] for line in lines)
    for before, line in itertools.pairwise(lines):
        assert line["loss_before"] == before["valid_loss"]
        assert line["reward"] == pytest.approx(1 - line["valid_loss"] / before["valid_loss"])

    # Step 40 lies within an interaction.
    cut_back(tmp_path / "whole", tmp_path / "killed", 40)
    cli(*train_arguments("bert", corpus, tmp_path / "killed", **KEYS))
    assert_same_run(tmp_path / "killed", tmp_path / "whole")

    cli("report", tmp_path / "whole")
    page = (tmp_path / "whole/report.html").read_text()
    assert page.count("Posterior") == page.count("Arms played") == 3


@pytest.mark.long
def test_arms_reach_the_step_and_validation_never_sees_them(corpus, cli, tmp_path):
    keys = KEYS | {"tuner__name": "random", "optimizer__learning_rate": 1e-30}
    cli(*train_arguments("bert", corpus, tmp_path / "tuned", **keys))
    cli(*train_arguments("bert", corpus, tmp_path / "fixed", **keys | {"tuner__name": "none"}))
    tuned, fixed = logged(tmp_path / "tuned"), logged(tmp_path / "fixed")
    # The weights stand still, so only the masks can change a loss.
    losses = [line["valid_loss"] for line in tuned + fixed if "valid_loss" in line]
    assert losses == pytest.approx([losses[0]] * len(losses), rel=1e-6)
    assert all(a["loss"] != b["loss"] for a, b in zip(tuned, fixed, strict=True))


def test_a_run_too_short_for_a_decision_is_refused(corpus, refusal, tmp_path):
    keys = {"tuner__name": "gp_ts", "train__epochs": 1}
    arguments = [x for x in train_arguments("bert", corpus, tmp_path, **keys) if "steps" not in x]
    assert "tuner.every=500 leaves no decision" in refusal(*arguments)
