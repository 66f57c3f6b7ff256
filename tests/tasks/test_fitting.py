"""Every task with every encoder, from a file to a model that predicts."""

import json

import jax
import pytest

import clozejax
from clozejax import tasks
from tests.tasks import sets

METRICS = {
    "classify": "accuracy",
    "several": "accuracy",
    "regress": "pearson",
    "tag": "f1",
    "choice": "accuracy",
    "parse": "f1",
    "qa": "exact_match",
    "rank": "ndcg@20",
}
TASKS = [task for task in METRICS if task != "several"]
ENCODERS = ["cloze", "bert", "xlnet", "cnn"]
QUICK = [("regress", "bert"), ("qa", "bert")]
CASES = [
    pytest.param(task, encoder, {}, marks=() if (task, encoder) in QUICK else pytest.mark.ci)
    for task in TASKS
    for encoder in ENCODERS
]
CASES += [
    pytest.param("several", "bert", {"task__class_weights": "balanced"}, marks=pytest.mark.ci),
    pytest.param("tag", "bert", {"task__head": "crf", "task__frozen": True}, marks=pytest.mark.ci),
    pytest.param("tag", "cloze", {"task__head": "crf"}, marks=pytest.mark.ci),
    pytest.param("qa", "xlnet", {"task__head": "xlnet"}, marks=pytest.mark.ci),
    pytest.param("rank", "cloze", {"task__head": "kernels"}, marks=pytest.mark.ci),
]


def rounded(value, within=1e-3):
    return json.loads(
        json.dumps(value), parse_float=lambda text: pytest.approx(float(text), within, within)
    )


@pytest.mark.parametrize(("task", "encoder", "changes"), CASES, ids=str)
def test_a_task_is_fitted_saved_and_predicted_again(
    task, encoder, changes, trained, cli, tmp_path, monkeypatch
):
    records, workdir = sets.records(task), tmp_path / "run"
    data = sets.write(tmp_path / "data.jsonl", records)
    cli(*sets.arguments(task, trained(encoder), data, workdir, **changes))
    (measured,) = cli("evaluate", workdir, data)
    assert measured["examples"] == len(records)
    assert measured[METRICS[task]] > 0.99
    best = json.loads((workdir / "run.json").read_text())["best"]
    assert best[METRICS[task]] == pytest.approx(measured[METRICS[task]], abs=1e-5)

    predicted = clozejax.load(workdir).predict(records)
    cli("export", workdir, tmp_path / "moved")
    assert clozejax.load(tmp_path / "moved").predict(records) == predicted
    lines = cli("predict", tmp_path / "moved", data)
    assert [{name: line[name] for name in predicted[0]} for line in lines] == rounded(predicted)
    model = clozejax.load(workdir)
    broken = model.with_params(jax.tree.map(lambda x: x * float("nan"), model.params))
    with pytest.raises(clozejax.InputError, match="gave NaN"):
        broken.predict(records)
    # One bad weight anywhere in the head is enough.
    head, structure = jax.tree.flatten(model.params["head"])
    for at in {0, len(head) - 1}:
        spoilt = structure.unflatten([*head[:at], head[at] * float("nan"), *head[at + 1 :]])
        with pytest.raises(clozejax.InputError, match="gave NaN"):
            model.with_params(model.params | {"head": spoilt}).predict(records)
    if task == "regress":
        assert measured["rmse"] < 10
        assert len({found["label"] for found in model.predict(records[:1] * 20)}) == 1
    monkeypatch.setattr(
        tasks.TASKS[task.replace("several", "classify")], "packable", lambda *_: None
    )
    assert model.predict(records) == rounded(predicted, 1e-4)
    if task == "qa":
        for record, found in zip(records, predicted, strict=True):
            assert record["context"][found["start"] : found["end"]] == found["answer"]
            assert [found["start"]] == [a["answer_start"] for a in record["answers"]] or not (
                record["answers"] or found["answer"]
            )
