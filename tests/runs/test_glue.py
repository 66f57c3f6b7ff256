"""Fine-tuning and sweeping as the papers do."""

import json
import zipfile

import pytest

import clozejax
from clozejax.main import main
from clozejax.runs.setup import set_up
from clozejax.spec.resolve import head_of, resolve, with_family_recipe
from tests import samples
from tests.runs.test_finetuning import same_weights
from tests.samples import logged, train_arguments
from tests.tasks import sets

RECORDS = sets.records("classify")


@pytest.fixture(scope="module")
def paper_model(corpus, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("paper")
    keys = {"model__query": "concat", "model__dropout": 0.1, "train__steps": 1}
    assert main(train_arguments("cloze", corpus, workdir, **keys)) == 0
    return workdir


@pytest.mark.long
def test_the_papers_model_gets_the_papers_settings_unless_the_user_has_others(
    paper_model, trained, tmp_path
):
    def settled(start, preset="glue:sst2", **keys):
        data = sets.write(tmp_path / "data.jsonl", RECORDS)
        keys = {name.replace("__", "."): value for name, value in keys.items()}
        spec = resolve(preset, {"init_from": start, "data.train": data} | keys)
        return set_up(spec, tmp_path / "run", on_devices=False).spec

    spec = settled(paper_model)
    optimizer = spec.optimizer
    assert (optimizer.learning_rate, optimizer.head_rate, optimizer.weight_decay) == (5e-5, None, 0)
    assert (optimizer.schedule, optimizer.warmup, optimizer.final_rate) == ("cosine", 0.1, 1e-6)
    assert (spec.train.batch_size, spec.train.epochs) == (16, 3)
    assert (spec.model.dropout, spec.task.dropout) == (0, 0.1)
    spec = settled(paper_model, "finetune:classify", train__steps=5, optimizer__learning_rate=0.5)
    assert (spec.train.epochs, spec.optimizer.learning_rate, spec.optimizer.head_rate) == (
        None,
        0.5,
        None,
    )
    assert settled(trained("cloze")).optimizer.head_rate == 1e-3


@pytest.mark.long
def test_our_two_tower_model_gets_the_mean_head_unless_it_has_another(paper_model, trained):
    def fine_tuned(start, **keys):
        keys = {"train.steps": 1, "train.batch_size": 8, "data.max_length": 16} | keys
        return clozejax.train("finetune:classify", start, RECORDS, RECORDS, overrides=keys)

    def head(start):
        keys = {"init_from": "model", "data.train": "data", "task.head": "auto"}
        spec = resolve("finetune:classify", keys)
        return head_of(with_family_recipe(spec, start._saved.config))[0]

    starts = trained("cloze"), paper_model, trained("bert")
    assert [head(clozejax.load(start)) for start in starts] == ["mean", "linear", "linear"]
    assert head(fine_tuned(trained("cloze"), **{"task.head": "linear"})) == "linear"
    assert "pooler" not in fine_tuned(trained("bert"), **{"task.head": "mean"}).params


@pytest.mark.ci
def test_a_sweep_of_the_papers_model_tries_the_papers_rates_and_resumes(paper_model, tmp_path):
    inputs = "glue:sst2", paper_model, RECORDS, RECORDS, tmp_path
    first = clozejax.sweep(*inputs, seeds=[0])
    assert [row["rate"] for row in first["rates"]] == [3e-5, 5e-5, 1e-4]
    assert len(logged(tmp_path / "rate-0.0001-seed-0")) == 3
    assert clozejax.sweep(*inputs, seeds=[0]) == first


def test_a_sweep_of_pretraining_keeps_the_lowest_loss(corpus, capsys, tmp_path):
    arguments = train_arguments("cloze", corpus, tmp_path, train__steps=10)
    assert main(["sweep", *arguments, "--rates", "1e-6,1e-2", "--seeds", "0"]) == 0
    best = json.loads((tmp_path / "sweep.json").read_text())["best"]
    assert best["workdir"] == "rate-0.01-seed-0"
    assert best["value"] == logged(tmp_path / best["workdir"])[-1]["valid_loss"]
    assert "| rate | mean loss |" in capsys.readouterr().out
    assert same_weights(tmp_path, tmp_path / best["workdir"])


def write_glue(root):
    def table(name, header, rows):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(
            "".join("\t".join(map(str, row)) + "\n" for row in [header, *rows])
        )

    texts = [(x["text"], x["label"] == "cow") for x in RECORDS]
    for split in ("train", "dev"):
        table(f"SST-2/{split}.tsv", ["sentence", "label"], [(x, int(y)) for x, y in texts])
    table("SST-2/test.tsv", ["index", "sentence"], [(at, x) for at, (x, _) in enumerate(texts)])
    pairs = [
        (at, x, "It moos.", "entailment" if y else "neutral") for at, (x, y) in enumerate(texts)
    ]
    header = ["index", "sentence1", "sentence2", "gold_label"]
    for name, rows in (("train", pairs), ("dev_matched", pairs), ("dev_mismatched", pairs[:7])):
        table(f"mnli/{name}.tsv", header, rows)
    for name in ("mnli/test_matched", "diagnostic/diagnostic"):
        table(f"{name}.tsv", header[:3], [row[:3] for row in pairs[:3]])


@pytest.mark.ci
def test_one_command_gives_glues_table_and_its_submission(trained, cli, capsys, refusal, tmp_path):
    write_glue(tmp_path / "glue")
    command = ["--config", "glue:all", "--workdir", str(tmp_path / "all")]
    command += [f"--config.init_from={trained('bert')}", f"--config.data.train={tmp_path / 'glue'}"]
    command += ["--config.train.steps=30", "--config.data.max_length=32"]
    assert "give it to the command sweep" in refusal(*command)
    command = ["sweep", *command, "--rates", "5e-3", "--seeds", "0"]
    assert main(command) == 0
    printed = capsys.readouterr().out
    files = {"sst2": ["SST-2/dev.tsv"], "mnli": ["mnli/dev_matched.tsv", "mnli/dev_mismatched.tsv"]}
    figures = [
        100 * cli("evaluate", tmp_path / "all" / task, tmp_path / "glue" / file)[0]["accuracy"]
        for task in files
        for file in files[task]
    ]
    row = " | ".join(f"{x:.1f}" for x in [*figures, sum(figures) / 3])
    assert printed.splitlines()[:3:2] == ["| SST-2 | MNLI-m | MNLI-mm | mean |", f"| {row} |"]
    assert "not the paper's: it lacks CoLA, MRPC" in printed and "sample of SST-2, MNLI" in printed
    with zipfile.ZipFile(tmp_path / "all/submission.zip") as archive:
        assert archive.namelist() == ["SST-2.tsv", "MNLI-m.tsv", "AX.tsv", "MISSING.txt"]
        assert "MNLI-mm.tsv" in archive.read("MISSING.txt").decode().split()
        lines = archive.read("SST-2.tsv").decode().splitlines()
        assert lines[0] == "index\tprediction" and len(lines) == len(RECORDS) + 1

    capsys.readouterr()
    assert main(command) == 0
    output = capsys.readouterr()
    assert output.out == printed and output.err.count("has finished") == 2
    (tmp_path / "all/submission.zip").write_text(samples.prose(1))
    assert "submission.zip" in refusal(*command)
