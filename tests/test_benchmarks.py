"""Every benchmark runs with `--tiny`. Those that compile for GPUs are in tests/compiled."""

import json
import re
import shlex
import subprocess
import sys

import pytest

from benchmarks.__main__ import GROUPS, MODULES, main
from benchmarks.environment import Environment
from benchmarks.tiny.environment import TinyEnvironment
from clozejax import __version__
from clozejax.families import FAMILIES
from tests.benchmark_output import are_positive, are_shares, json_lines, number, run_tiny, tables
from tests.samples import ROOT

pytestmark = pytest.mark.ci


def test_the_listing_has_every_benchmark_in_its_group(capsys):
    assert main([]) == 0
    _, *parts = capsys.readouterr().out.split("\n\n")
    assert len(parts) == 2
    for group, part in zip(("speed", "experiments"), parts, strict=True):
        files = (ROOT / "benchmarks" / group).glob("*.py")
        runnable = {
            file.stem.replace("_", "-") for file in files if "\nTINY = " in file.read_text()
        }
        assert part.startswith(f"{group}:")
        assert set(re.findall(r"(?m)^  (\S+) +\w", part)) == runnable == set(GROUPS[group])


def test_an_unknown_name_is_refused(capsys):
    assert main(["steps"]) == 2
    assert "no benchmark steps" in capsys.readouterr().err


@pytest.mark.parametrize("name", MODULES)
def test_the_manual_has_a_command_for_it_that_parses(name, monkeypatch):
    pages = "\n".join(page.read_text(encoding="utf-8") for page in (ROOT / "docs").rglob("*.md"))
    commands, parsed = re.findall(rf"python -m benchmarks ({name}(?: [^`\n]*)?)[`\n]", pages), []
    monkeypatch.setattr(f"{MODULES[name]}.run", lambda arguments, env: parsed.append(arguments))
    for command in commands:
        main(shlex.split(re.sub(r"[][]", "", command)))
    assert parsed and not any(arguments.tiny for arguments in parsed)


def test_step_runs_with_little_more_than_jax():
    absent = "grain huggingface_hub matplotlib ml_collections orbax pyarrow tokenizers torch"
    script = f"""if True:
        import runpy, sys
        sys.modules.update(dict.fromkeys({absent.split()}))
        runpy.run_module("benchmarks", run_name="__main__")
    """
    command = [sys.executable, "-c", script, "step", "bert:256", "--tiny"]
    (line,) = json_lines(subprocess.check_output(command, cwd=ROOT, text=True))
    assert line["model"] == "bert:256" and are_positive([line["ours"]["rate"]])


def test_a_full_size_command_gives_its_output_or_raises():
    env = Environment()
    finished = env.command("--version")
    assert finished.output == f"clozejax {__version__}\n" and finished.peak_mib > 0
    with pytest.raises(subprocess.CalledProcessError):
        env.command("no-such-command")
    assert env.map_on_cores(abs, [-3, -1, -2]) == [3, 1, 2]
    assert (env.size(10, tiny=1), env.cases("abc", tiny=1)) == (10, ["a", "b", "c"])


# Speed. Its figures are only checked for being figures.


def test_step_takes_turns_with_each_form_of_the_peer(capsys):
    sentences = TinyEnvironment().data
    (line,) = json_lines(run_tiny(capsys, "step", "bert:256", "--peer", "--sentences", sentences))
    sides = ("ours", "eager", "compiled", "onednn", "products MKL", "products 32")
    assert are_positive(line[side]["rate"] for side in sides)
    assert {"ours / peer", "ours / onednn", "share"} <= set(line)


def test_loader_measures_a_corpus_and_ten_times_as_much(capsys):
    (table,) = tables(run_tiny(capsys, "loader"))
    assert [row[0] for row in table] == ["2", "20"]
    assert are_positive(number(row[-1]) for row in table)


def test_finetuning_trains_both_sides_to_the_end(capsys):
    lines = json_lines(run_tiny(capsys, "finetuning", "run", "--tasks", "banking77", "wnut17"))
    assert [line["task"] for line in lines] == ["banking77", "wnut17"]
    assert are_shares(line[side]["metric"] for line in lines for side in ("ours", "peer"))
    assert are_positive(line[side]["seconds"] for line in lines for side in ("ours", "peer"))


def test_finetuning_takes_turns_at_a_few_steps(capsys):
    (line,) = json_lines(run_tiny(capsys, "finetuning", "steps", "--turns", 1))
    # Each text has seven tokens and two special ones, and the peer's batches are cut to that.
    assert line["padding"]["peer"] == 0 < line["padding"]["ours"]
    assert are_positive(line[side]["rate"] for side in ("ours", "eager", "compiled", "onednn"))


def test_finetuning_again_compiles_nothing(capsys):
    (line,) = json_lines(run_tiny(capsys, "finetuning", "again"))
    assert line["second"]["compilations"] == 0


def test_inference_times_every_side(capsys):
    parts = ["embed-6", "score", "start", "rounding"]
    lines = json_lines(run_tiny(capsys, "inference", "--only", *parts))
    assert [line["work"] for line in lines] == parts
    embed, score, start, rounding = lines
    assert are_positive(embed[side]["rate"] for side in ("ours", "eager", "onnx", "int8"))
    assert embed["int8's mean cosine"] > 0.9
    assert are_positive(score[side]["rate"] for side in ("eager", "cloze", "bert", "one line"))
    assert are_positive(start[side]["rate"] for side in ("our folder", "hub"))
    assert are_shares([rounding["float32"], rounding["int8"]])


def test_search_scale_grows_the_documents_tenfold(capsys):
    (line,) = json_lines(run_tiny(capsys, "search-scale"))
    assert list(line) == ["1", "24", "240", "cached"]
    assert are_positive(cost["MiB"] for cost in line.values())


def test_corpus_size_measures_both_commands(capsys):
    (rows,) = tables(run_tiny(capsys, "corpus-size"))
    assert [row[0] for row in rows] == ["prepare", "train"]
    assert are_positive(row[2] for row in rows)


def test_corpus_size_reads_the_memory_of_a_running_command(tmp_path):
    from benchmarks.speed.corpus_size import watch_command

    _, mib = watch_command(["--version"], tmp_path)
    assert 0 < mib < 1024


def test_data_wait_gives_shares(capsys):
    (line,) = json_lines(run_tiny(capsys, "data-wait"))
    assert 0.5 < line["sequences_full"] <= 1 and are_shares([line["data_wait"]])


def test_every_run_that_programs_compiles_has_a_valid_config():
    from benchmarks.speed import programs

    assert [run.spec.model.encoder for run in programs.family_runs()] == list(FAMILIES)
    for run in programs.TARGETS + programs.PRESETS:
        assert run.spec.train.batch_size % run.count == 0


def test_the_gpu_report_has_every_part(capsys, tmp_path, monkeypatch):
    # `doctor` compiles two steps for each family, and has tests of its own.
    monkeypatch.setattr("clozejax.tools.doctor.FAMILIES", {"bert": FAMILIES["bert"]})
    (rows,) = tables(run_tiny(capsys, "gpu", "--out", tmp_path / "report.json"))
    assert len(rows) == 5 and not any(row[-1] for row in rows)
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["doctor"]["ok"] and report["pytorch"]["steps"] == 2
    for preset in ("cloze:base", "bert:base"):
        assert are_positive(report[preset]["measured"]["losses"])
        assert report[preset]["plan"]["parameters"] > 0


def test_a_part_of_the_gpu_report_that_fails_leaves_its_figures_and_its_error():
    from benchmarks.speed.gpu import result_of

    script = """print('{"steps": 3}'); raise SystemExit("Out of memory")"""
    result = result_of([sys.executable, "-c", script], 60)
    assert result.pop("process_seconds") >= 0
    assert result == {"steps": 3, "error": "Out of memory\n"}


# Experiments.


def test_learning_plots_the_loss(capsys, tmp_path):
    ((pretrained,),) = tables(run_tiny(capsys, "learning", "--out", tmp_path))
    preset, steps, _, _, loss, blimp = pretrained
    assert (preset, steps) == ("cloze:tiny", "5") and are_positive([loss]) and are_shares([blimp])
    assert (tmp_path / "0-minutes/learning.png").read_bytes().startswith(b"\x89PNG")


def test_transfer_chooses_on_one_half_of_a_dev_set_and_reports_the_other(capsys, tmp_path):
    pretrained, fine_tuned = tables(run_tiny(capsys, "transfer", "--out", tmp_path))
    assert [row[0] for row in pretrained] == ["cloze:tiny", "bert:tiny_tuned"]
    assert [row[0] for row in fine_tuned] == ["cloze", "bert"]
    assert all(-1 <= float(row[1].split()[0]) <= 1 for row in fine_tuned)
    choose, report = (
        (tmp_path / "STS-B" / name).read_text().splitlines()
        for name in ("choose.tsv", "report.tsv")
    )
    assert set(choose) & set(report) == {choose[0]} and len(report) > 2


def test_transfer_at_the_larger_size_halves_the_learning_rates(capsys, tmp_path):
    _, fine_tuned = tables(run_tiny(capsys, "transfer", "--out", tmp_path, "--larger"))
    assert {row[1].split()[-1] for row in fine_tuned} <= {"(0.00015)", "(0.0005)"}
    assert (tmp_path / "larger/cloze-tiny-0/model").exists()


def test_recipe_gives_a_held_out_loss(capsys):
    (((preset, changes, _, loss),),) = tables(run_tiny(capsys, "recipe"))
    assert preset == "cloze:tiny" and "learning_rate=0.0025" in changes and are_positive([loss])


def test_objectives_are_compared_after_fine_tuning(capsys):
    (((objective, accuracy),),) = tables(run_tiny(capsys, "objectives"))
    assert objective == "cloze" and are_shares([accuracy.split()[0]])


def test_stages_are_compared_with_one_stage(capsys):
    ((staged, single),) = tables(run_tiny(capsys, "stages"))
    assert (staged[:2], single[0]) == (["three stages", "9"], "one stage")
    assert are_positive([staged[3], single[3]]) and are_shares([staged[4], single[4]])


def test_masking_judges_the_original_and_the_adapted_model(capsys):
    ((original, adapted),) = tables(run_tiny(capsys, "masking"))
    assert (original[0], adapted[0]) == ("none", "gp_ts")
    assert 0 < number(adapted[1]) < number(original[1])
    assert 0 < number(adapted[2]) < 1


def test_tasks_starts_from_four_models(capsys):
    ((row,),) = tables(run_tiny(capsys, "tasks"))
    assert row[:4] == ["sst2", "classify", "accuracy", "0.500 (commonest label)"]
    assert len(row[4:]) == 4 and are_shares(row[4:])


def test_packing_trains_with_and_without_it(capsys, tmp_path):
    ((row,),) = tables(run_tiny(capsys, "packing", "--out", tmp_path))
    assert row[:3] == ["sst2", "classify", "accuracy"] and are_shares(row[3:])
    records = [json.loads(path.read_text()) for path in sorted(tmp_path.glob("*/run.json"))]
    assert [bool(record["packing"]) for record in records] == [False, True]


def test_the_baselines_have_the_scores_worked_out_by_hand(tmp_path):
    from benchmarks.experiments import tasks

    files = tasks.prepare_data(TinyEnvironment().data, tmp_path)
    cells = {
        name: tasks.baseline_cell(case.task, files[name]) for name, case in tasks.CASES.items()
    }
    assert cells == {
        "sst2": "0.500 (commonest label)",
        "race": "0.250 (commonest label)",
        # There are two overlaps, and each has its own score.
        "stsb": "1.000 (word overlap)",
        # The animals are right. The places are new words, so their entities end too soon.
        "wnut17": "0.500 (word's commonest tag)",
        # One bracket of five: 2 × 1 / (1 + 5).
        "gum": "0.333 (one S)",
        # One word of four, once the articles are gone: 2 × 1 / (1 + 4).
        "squad": "0.400 (whole context)",
        "cranfield": "1.000 (BM25)",
    }


def test_small_sheet_measures_a_draw_and_looks_for_flipped_labels(capsys):
    ((size, *figures),), ((_, flipped, at_top, listed, length),) = tables(
        run_tiny(capsys, "small-sheet")
    )
    assert size == "2" and are_shares(figures[:4]) and figures[4].endswith("of 1")
    assert int(at_top) <= int(listed) <= min(int(flipped), int(length))


def test_labels_scores_both_data_sets(capsys):
    (((name, *scores),),) = tables(run_tiny(capsys, "labels"))
    assert name == "default" and len(scores) == 3 and are_shares(scores)


def test_attention_dropout_trains_with_and_without_it(capsys, tmp_path):
    ((row,),) = tables(run_tiny(capsys, "attention-dropout", "--out", tmp_path))
    assert row[1:4] == ["SST-2", "accuracy", "1"] and are_shares(row[4:])
    configs = [json.loads(path.read_text()) for path in tmp_path.glob("*/config.json")]
    assert sorted(config["model"]["attention_dropout"] for config in configs) == [0.0, 0.1]


def test_search_finds_the_peers_hits_for_all_six_topics(capsys):
    (line,) = json_lines(run_tiny(capsys, "search", "cranfield"))
    assert line["same_order"] == 6 and line["largest_gap"] < 1e-4
    assert are_shares([line["ndcg@10"]])


def test_passages_finds_files_and_part_numbers(capsys):
    files, parts = tables(run_tiny(capsys, "passages"))
    assert are_shares(cell for row in files + parts for cell in row[3:])
    # The tiny model is random, so BM25 alone finds a part.
    assert all(float(row[4]) > max(float(row[3]), 0.75) for row in parts)


def test_search_trains_both_sides_on_triplets(capsys):
    (line,) = json_lines(run_tiny(capsys, "search", "snli"))
    (seed,) = line["seeds"]
    assert are_shares(map(abs, [line["before"], seed["ours"], seed["peer"]]))


def test_search_trains_on_intents(capsys):
    (line,) = json_lines(run_tiny(capsys, "search", "banking77"))
    assert are_shares([line["before"], line["after"]])


def test_one_pass_prints_every_part(capsys, tmp_path):
    output = run_tiny(capsys, "one-pass", "--plot", tmp_path / "plot.png")
    losses, blimp, changed, words, speed = tables(output)
    methods = ["exact", "6 passes", "3 passes", "adapted, 3 passes", "converted"]
    for rows in (losses, blimp, changed, words[1:]):
        assert [row[0] for row in rows] == methods
    assert are_positive(row[1] for row in losses)
    assert losses[0][3] == blimp[-1][2] == "+0.000 ± 0.000"
    assert are_shares(row[1] for row in blimp + changed)
    # The first pass gets one word in six wrong.
    assert words[0] == ["first pass", "16.67", "16.67", "16.67"]
    assert speed[0] == ["exact", "1.0×", "1.0×"]
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_conversion_sets_the_converted_model_beside_the_original(capsys):
    (rows,) = tables(run_tiny(capsys, "conversion"))
    assert [row[0] for row in rows] == ["exact", "3 passes", "the preset"]
    assert are_positive(cell for row in rows for cell in row[1:])


def test_proof_counts_every_token_of_both_formats(capsys, tmp_path):
    (tmp_path / "a.md").write_text("The `code` purrs.")
    first, *lines, prose = json_lines(run_tiny(capsys, "proof", "--prose", tmp_path))
    assert prose["tokens"] == 3
    assert first["best_threshold"] in {line["threshold"] for line in lines}
    tokens = {line["part"]: line["tokens"] for line in lines}
    assert tokens == {"tuning half": 28, "held-out half": 28, "all": 56, "cweb": 56}
    assert are_shares(line[name] for line in lines for name in ("precision", "recall", "f0.5"))


def test_rescoring_measures_half_of_the_speakers(capsys):
    (line,) = json_lines(run_tiny(capsys, "rescoring"))
    assert line["lists"] == 4 and line["first_pass_wer"] == pytest.approx(1 / 6, abs=1e-3)
    assert are_shares([line["rescored_wer"]])


def test_same_results_runs_as_a_plain_file_and_names_a_difference(tmp_path):
    for name, loss in (("before", 2.0), ("after", 2.5)):
        (tmp_path / name).write_text(json.dumps({"bert": {"loss": loss, "step": 6}}))
    command = [sys.executable, ROOT / "benchmarks/same_results.py", "compare", "before", "after"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stdout == "/bert/loss: 2.0 became 2.5\n1 differences in 1 cases.\n"


def test_shuffle_trains_with_each_order(capsys):
    (table,) = tables(run_tiny(capsys, "shuffle"))
    assert [row[0] for row in table] == ["all", "2"]
    assert len({number(row[2]) for row in table}) == 2
