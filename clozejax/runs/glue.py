"""Sweeps over all of GLUE's tasks, and gives the papers' table and the zip for a submission."""

import logging
import statistics
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from clozejax.disk.atomic import replacing_file
from clozejax.disk.json_text import JsonObject
from clozejax.disk.links import check_no_links
from clozejax.disk.ownership import check_outside_runs, check_replaceable, is_workdir
from clozejax.disk.privacy import derived_from
from clozejax.errors import InputError, require
from clozejax.io.find import Files
from clozejax.model.model import Model
from clozejax.store.locate import open_model
from clozejax.store.runs import RunRecord

log = logging.getLogger(__name__)

SUBMISSION = "submission.zip"
_ZIP_COMMENT = b"written by clozejax"


class GlueTask(NamedTuple):
    folder: str
    training_examples: int
    """How many the published set has."""

    @property
    def variant(self) -> str:
        """Its name after `glue:`."""
        return self.folder.lower().replace("-", "")


TASKS = (
    GlueTask("CoLA", 8_551),
    GlueTask("SST-2", 67_349),
    GlueTask("MRPC", 3_668),
    GlueTask("STS-B", 5_749),
    GlueTask("QQP", 363_846),
    GlueTask("MNLI", 392_702),
    GlueTask("QNLI", 104_743),
    GlueTask("RTE", 2_490),
    GlueTask("WNLI", 635),
)
# The papers' mean is of these nine. They leave out WNLI, where few models beat the commonest label.
_COLUMNS = ("CoLA", "SST-2", "MRPC", "STS-B", "QQP", "MNLI-m", "MNLI-mm", "QNLI", "RTE")
_MNLI_PARTS = {"MNLI-m": "matched", "MNLI-mm": "mismatched"}


def _folders_in(root: Path) -> dict[GlueTask, Path]:
    """Finds the tasks' folders, whatever their letter case."""
    by_name = {x.name.lower().replace("-", ""): x for x in root.glob("*") if x.is_dir()}
    folders = {task: by_name[task.variant] for task in TASKS if task.variant in by_name}
    require(
        folders,
        f"{root} holds none of GLUE's folders, such as CoLA, SST-2 and MNLI. For one task's "
        "folder, name its config, such as glue:rte.",
    )
    return folders


def _dev_figures(task: GlueTask, workdir: Path, summary: JsonObject) -> dict[str, float]:
    """Returns the task's columns: the mean over the seeds, at the best learning rate."""
    runs = next(row["runs"] for row in summary["rates"] if summary["best"] in row["runs"])
    bests = [RunRecord.read(workdir / run["workdir"]).best or {} for run in runs]
    names = {task.folder: summary["best"]["metric"]}
    if task.folder == "MNLI":
        names = {column: f"dev_{part}/accuracy" for column, part in _MNLI_PARTS.items()}
    return {
        column: statistics.mean(best[name] for best in bests)
        for column, name in names.items()
        if name in bests[0]
    }


def _is_sample(task: GlueTask, folder: Path) -> bool:
    """Says whether the training set is clearly smaller than the published one."""
    if not (folder / "train.tsv").is_file():
        return False
    with (folder / "train.tsv").open("rb") as file:
        return sum(1 for _ in file) < 0.98 * task.training_examples


def _test_files(
    root: Path, folders: dict[GlueTask, Path]
) -> Iterator[tuple[str, str, Path | None]]:
    """Yields each file of a submission: its name, the task whose model writes it, and its input."""
    for task in TASKS:
        folder, inputs = folders.get(task), {task.folder: "test.tsv"}
        if task.folder == "MNLI":
            inputs = {column: f"test_{part}.tsv" for column, part in _MNLI_PARTS.items()}
        paths = {name: folder and folder / file for name, file in inputs.items()}
        if task.folder == "MNLI":
            paths["AX"] = folder and root / "diagnostic" / "diagnostic.tsv"
        for name, path in paths.items():
            yield f"{name}.tsv", task.variant, path if path and path.is_file() else None


def _is_our_zip(path: Path) -> bool:
    return path.read_bytes().endswith(_ZIP_COMMENT)


def _write_submission(workdir: Path, root: Path, folders: dict[GlueTask, Path]) -> list[str]:
    """Writes each best model's predictions for its test set. Returns the files that it lacks."""
    files, out = list(_test_files(root, folders)), workdir / SUBMISSION
    missing = [name for name, _, path in files if not path]
    with (
        derived_from([path for *_, path in files if path], out),
        replacing_file(out) as partial,
        zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED) as archive,
    ):
        archive.comment = _ZIP_COMMENT
        for name, variant, path in files:
            if path:
                model = Model(open_model(workdir / variant))
                lines = model.iter_predictions(Files(str(path)), format="glue")
                archive.writestr(name, "".join(f"{line}\n" for line in lines))
        if missing:
            note = "GLUE's server needs these files too, but their test sets were not found:"
            archive.writestr("MISSING.txt", "\n".join([note, *missing]) + "\n")
    return missing


def sweep_all(
    root: Path, workdir: Path, sweep_task: Callable[[str, Path, Path], JsonObject]
) -> JsonObject:
    """Calls `sweep_task(variant, data, workdir)` for each task in `root`, and sums them up."""
    folders = _folders_in(root)
    check_outside_runs(workdir)
    if is_workdir(workdir):
        raise InputError(f"{workdir} holds another run or sweep. Choose another workdir.")
    check_no_links(workdir, [SUBMISSION, *(task.variant for task in folders)])
    check_replaceable(workdir / SUBMISSION, _is_our_zip)
    sweeps, figures = {}, dict[str, float]()
    for task, folder in folders.items():
        log.info("%s, from %s.", task.folder, folder)
        sweeps[task.folder] = sweep_task(task.variant, folder, workdir / task.variant)
        figures |= _dev_figures(task, workdir / task.variant, sweeps[task.folder])
    counted = [figures[column] for column in _COLUMNS if column in figures]
    result = {
        "dev": figures,
        "mean": statistics.mean(counted) if counted else None,
        "missing_columns": [column for column in _COLUMNS if column not in figures],
        "samples": [task.folder for task, folder in folders.items() if _is_sample(task, folder)],
        "submission": str(workdir / SUBMISSION),
        "missing_test_files": _write_submission(workdir, root, folders),
        "sweeps": sweeps,
    }
    log.info("The submission is in %s.", result["submission"])
    return result
