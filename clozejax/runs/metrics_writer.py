"""Sends a run's metrics to `metrics.jsonl`, to TensorBoard, and to a progress bar or the log."""

import contextlib
import datetime
import logging
import math
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, TextIO

import jax

from clozejax.devices import hosts
from clozejax.disk.atomic import write_atomically
from clozejax.disk.json_text import json_text
from clozejax.disk.paths import copy, is_remote
from clozejax.store.runs import read_metrics

log = logging.getLogger(__name__)

_UPLOAD_SECONDS = 60
_TRACED_STEPS = 5


class MetricsWriter(contextlib.ExitStack):
    """Only the leader's writes anything. A bucket cannot be appended to, so it gets copies."""

    def __init__(self, workdir: Path) -> None:
        super().__init__()
        self._workdir = self._folder = workdir
        self._file: TextIO | None = None
        self._bar: Any = None
        self._skipped = 0
        self._uploaded = time.monotonic()
        self._copied: dict[Path, int] = {}

    def begin(self, step: int, steps: int, trace_from: int) -> None:
        """Opens the files. It drops the lines after `step`, since the run repeats those steps."""
        workdir, self._steps, self._trace_from = self._workdir, steps, trace_from
        if not hosts.is_leader():
            return

        from tensorboardX import SummaryWriter

        if is_remote(workdir):
            self._folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
            self.callback(self.upload)
        path, board = self._folder / "metrics.jsonl", str(self._folder / "tensorboard")
        kept = (line for line in read_metrics(workdir) if line["step"] <= step)
        write_atomically(path, "".join(json_text(line) + "\n" for line in kept))
        self._file = self.enter_context(path.open("a", encoding="utf-8"))
        self._board = self.enter_context(SummaryWriter(board, purge_step=step + 1, flush_secs=10))
        self._tracing = self.enter_context(contextlib.ExitStack())
        if steps and (sys.stderr.isatty() or "ipykernel" in sys.modules):
            from tqdm.auto import tqdm

            layout = "{bar:20} {n_fmt}/{total_fmt} {desc}"
            bar = tqdm(desc="compiling", initial=step, total=steps, bar_format=layout)
            self._bar = self.enter_context(bar)

    def upload(self, pattern: str = "*") -> None:
        """Copies to a bucket the files that have grown since they were last copied."""
        if self._folder != self._workdir:
            self._uploaded = time.monotonic()
            for file in filter(Path.is_file, self._folder.rglob(pattern)):
                if (size := file.stat().st_size) != self._copied.get(file):
                    copy(file, self._workdir / file.relative_to(self._folder))
                    self._copied[file] = size

    def trace(self, step: int) -> None:
        """Starts the profiler before the step `trace_from`, and stops it a few steps later."""
        first = self._trace_from
        if self._file and first and step == first:
            self._log(f"Tracing into {self._workdir / 'tensorboard'}.")
            self._tracing.enter_context(jax.profiler.trace(self._folder / "tensorboard"))
        elif self._file and step == first + _TRACED_STEPS:
            self._tracing.close()

    def _status(self, step: int, loss: float, speed: float, step_seconds: float) -> str:
        left = datetime.timedelta(seconds=round((self._steps - step) * step_seconds))
        return f"loss {loss:.3f}  {speed:,.0f} tokens/s  {left} left"

    def _log(self, message: str, level: int = logging.INFO) -> None:
        """Logs a line above the progress bar."""
        with self._bar.external_write_mode(sys.stderr) if self._bar else contextlib.nullcontext():
            log.log(level, "%s", message)

    def advance(self, step: int, loss: float, speed: float, step_seconds: float) -> None:
        if self._bar:
            status = self._status(step, loss, speed, step_seconds)
            self._bar.set_description_str(status, refresh=False)
            self._bar.update(step - self._bar.n)

    def write(self, line: dict[str, Any], step_seconds: float) -> None:
        if not self._file:
            return
        step = line["step"]
        self._file.write(json_text(line) + "\n")
        self._file.flush()
        for name, value in line.items():
            if name != "step" and math.isfinite(value):
                self._board.add_scalar(name, value, step)
        if time.monotonic() - self._uploaded > _UPLOAD_SECONDS:
            try:
                self.upload()
            except Exception as error:  # The bucket's client raises many kinds.
                message = f"Could not copy the metrics to {self._workdir} yet: {error!s:.200}"
                self._log(message, logging.WARNING)
        shown = [
            f"{name} {value:.4f}"
            for name, value in line.items()
            if name.startswith(("valid_", "eval/"))
        ]
        if (skipped := line.get("skipped_updates", 0)) > self._skipped:
            shown.append(f"skipped updates {skipped}")
            self._skipped = skipped
        if "reward" in line:
            shown += [f"{k} {x:.3g}" for k, x in line.items() if k.endswith(("_share", "reward"))]
        if not self._bar and step:
            shown.insert(
                0, self._status(step, line["loss"], line["tokens_per_second"], step_seconds)
            )
        if shown:
            self._log("  ".join([f"step {step}/{self._steps}", *shown] if step else shown))
