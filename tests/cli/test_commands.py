import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import clozejax
from tests.samples import COMMAND, ROOT

LINES = ["The cat purrs at night.", "", "NA", "The dog\u2028barks\x0c é.", "The owl moos."]


@pytest.fixture
def model(trained):
    return trained("cloze")


@pytest.fixture
def lines(tmp_path):
    (tmp_path / "lines.txt").write_text("\ufeff" + "\r\n".join(LINES), "utf-8", newline="")
    return tmp_path / "lines.txt"


def test_score_gives_one_line_for_each_line_in_order(cli, model, lines):
    scores = cli("score", model, lines, "--words")
    assert [score["text"] for score in scores] == LINES
    assert scores[0]["tokens"] == [" The", " cat", " purrs", " at", " night", "."]
    assert [score["pll"] for score in scores] == [s.pll for s in clozejax.load(model).score(LINES)]
    assert scores[0]["words"][1].keys() == {"word", "start", "end", "surprisal"}
    assert (scores[0]["conditioning"], scores[1]["pll"], scores[1]["unknown"]) == (
        "within-word",
        0,
        0,
    )


def test_score_copies_the_other_fields_and_overwrites_none(cli, model, tmp_path):
    (tmp_path / "in.csv").write_text("id,body,pll\n007,The cat,high\n")
    (score,) = cli("score", model, tmp_path / "in.csv", "--text-column", "body")
    assert (score["id"], score["text"], score["input_pll"]) == ("007", "The cat", "high")


def test_score_answers_a_pipe_line_by_line_in_the_c_locale(model):
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen(
        [*COMMAND, "score", model, "-"], env=environment, cwd=ROOT, **pipes
    ) as process:
        for text in ("The cat é", "猫"):
            print(text, file=process.stdin, flush=True)
            assert json.loads(process.stdout.readline())["text"] == text
    assert process.returncode == 0


def test_evaluate_pools_the_scores_of_several_files(cli, model, lines, tmp_path):
    (tmp_path / "more.jsonl").write_text('{"text": "The cow moos all day."}\n')
    scores = cli("score", model, lines) + cli("score", model, tmp_path / "more.jsonl")
    (result,) = cli("evaluate", model, lines, tmp_path / "more.jsonl")
    tokens = sum(len(score["tokens"]) for score in scores)
    assert (result["examples"], result["tokens"]) == (5, tokens)
    assert result["loss"] == pytest.approx(-sum(score["pll"] for score in scores) / tokens)
    assert result["by_file"][str(lines)] == cli("evaluate", model, lines)[0]
    assert cli("evaluate", model, lines, "--paragraphs")[0]["examples"] == 2


def test_minimal_pairs_are_counted_by_phenomenon_and_a_tie_is_wrong(cli, model, tmp_path):
    good, bad = "The cat purrs at night.", "The cat barks at night."
    cases = [(good, bad, "sound"), (good, bad, "sound"), (bad, good, "sound"), (good, good, "tie")]
    names = ("sentence_good", "sentence_bad", "linguistics_term")
    records = (json.dumps(dict(zip(names, case, strict=True))) for case in cases)
    (tmp_path / "pairs.jsonl").write_text("\n".join(records))
    assert cli("evaluate", model, tmp_path, "--pairs") == [
        {
            "examples": 4,
            "accuracy": 0.5,
            "by_phenomenon": {
                "sound": {"examples": 3, "accuracy": 2 / 3},
                "tie": {"examples": 1, "accuracy": 0},
            },
            "conditioning": "within-word",
        }
    ]


def test_fill_gives_a_line_for_each_blank(cli, model):
    blanks = cli("fill", model, "The [MASK] moos in the [MASK].")
    assert [blank["fillers"][0]["token"] for blank in blanks] == ["cow", "barn"]
    (blank,) = cli("fill", model, "The [MASK] hoots all day.", "--candidates", "dog,owl", "cat")
    assert (blank["fillers"][0]["token"], len(blank["fillers"])) == ("owl", 3)


def test_embed_writes_a_row_for_each_line(cli, model, lines, tmp_path):
    cli("embed", model, lines, "--out", tmp_path / "out.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), clozejax.load(model).embed(LINES))


def test_a_workdir_a_step_and_an_export_name_the_same_model(cli, model, lines, tmp_path, caplog):
    cli("export", model, tmp_path / "export")
    expected = cli("score", model, lines)
    assert (
        cli("score", tmp_path / "export", lines) == cli("score", f"{model}@120", lines) == expected
    )
    assert cli("score", f"{model}@40", lines) != expected
    assert not [record for record in caplog.records if record.levelname == "WARNING"]

    running = shutil.copytree(model, tmp_path / "running")
    shutil.rmtree(running / "checkpoints/120")
    record = json.loads((running / "run.json").read_text())
    (running / "run.json").write_text(json.dumps(record | {"finished": False}))
    assert cli("score", running, lines) == cli("score", f"{model}@100", lines)


def test_mistakes_get_a_message_and_no_output(refusal, model, lines, tmp_path):
    (tmp_path / "empty.txt").touch()
    (tmp_path / "late.jsonl").write_text('{"text": "fine"}\n' * 5000 + "oops\n")
    newer = shutil.copytree(model / "model", tmp_path / "newer")
    (newer / "model.json").write_text('{"format_version": 99}')
    broken = shutil.copytree(model / "model", tmp_path / "broken")
    shutil.rmtree(broken / "weights/ocdbt.process_0")
    for arguments, message in [
        (["scroe", model], "Did you mean score?"),
        (["score", tmp_path / "absent", lines], "no such model"),
        (["score", f"{model}@7", lines], "only at 40, 80, 100, 120"),
        (["score", newer, lines], "format version 99"),
        (["score", broken, lines], "missing or damaged"),
        (["score", model, tmp_path / "empty.txt"], "holds no text"),
        (["score", model, tmp_path / "late.jsonl"], "late.jsonl, line 5001"),
        (["score", model, lines, "--no-within-word"], "scores only so"),
        (["score", model, lines, "--text-column", "body"], "is read as plain text"),
        (["fill", model, "no blank"], "no [MASK]"),
        (["embed", model, lines, "--out", lines], "is also an input"),
        (["embed", model, lines, "--out", tmp_path / "x.npy", "--layer", 3], "has 0 to 2"),
        (["export", model, tmp_path], "holds something else"),
        (["export", model, tmp_path / "hf", "--format=huggingface"], "--format orbax"),
    ]:
        assert message in refusal(*arguments)


def test_help_and_a_config_error_import_no_heavy_library():
    program = """
import contextlib, sys
from clozejax.main import COMMANDS, main
for name in COMMANDS:
    with contextlib.suppress(SystemExit):
        main([name, "--help"])
assert main(["--config", "demo", "--config.seeed=1"]) == 2
assert not {"jax", "flax", "orbax", "grain", "tokenizers"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True, capture_output=True)


def test_running_out_of_memory_gets_a_message(refusal, model, lines, monkeypatch):
    def exhausted(*_, **__):
        raise RuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 9 bytes.")

    monkeypatch.setattr("clozejax.load", exhausted)
    assert "Lower --batch-size" in refusal("score", model, lines, code=1)
