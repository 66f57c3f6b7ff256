"""A run's folder: who may use it, and what a restart may change."""

import contextlib
import dataclasses
import fcntl
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from clozejax.config import flatten, load_config, to_json
from clozejax.errors import InputError
from clozejax.keys import KEYS
from clozejax.store.runs import RUN_FILE, RunRecord, checkpoint_steps
from clozejax.store.saved import MODEL_FILE
from clozejax.text.tokenizer import Tokenizer

_OWN_ENTRIES = ("config.json", "tokenizer.json", "metrics.jsonl", "model", "checkpoints")


def write_atomically(path: Path, text: str) -> None:
    partial = path.with_name(f".{path.name}.partial")
    partial.write_text(text, encoding="utf-8")
    partial.replace(path)


@dataclasses.dataclass(frozen=True)
class Workdir:
    path: Path

    def earlier_run(self) -> RunRecord | None:
        """The run to resume. One that saved nothing is no reason to refuse a new one."""
        if not (self.path / RUN_FILE).exists():
            for name in _OWN_ENTRIES:
                if (self.path / name).exists():
                    raise InputError(
                        f"{self.path} is not a workdir, and a run would overwrite its {name}. "
                        "Choose another with --workdir."
                    )
            return None
        saved = checkpoint_steps(self.path) or (self.path / "model" / MODEL_FILE).exists()
        return RunRecord.read(self.path) if saved else None

    def starts_over(self, earlier: RunRecord | None) -> bool:
        """Whether training begins at step 0. A task's model may be there before a checkpoint is."""
        return not (checkpoint_steps(self.path) or (earlier and earlier.finished))

    def _refuse(self, difference: str) -> InputError:
        return InputError(
            f"{self.path} holds a run with {difference}. Restart it as it was, or choose a new "
            "--workdir (and --config.init_from to go on from its weights)."
        )

    def config(self) -> Any:
        return load_config(str(self.path / "config.json"))

    def check_restart(self, config: Any, data: dict[str, str], earlier: RunRecord) -> None:
        before = dict(flatten(self.config()))
        changes = [
            f"{name}={before[name]!r}, not {value!r}"
            for name, value in flatten(config)
            if value != before[name] and not KEYS[name].may_change
        ]
        if changes:
            raise self._refuse("; ".join(changes))
        for name in sorted(data.keys() | earlier.data.keys()):
            if data.get(name) != earlier.data.get(name):
                raise self._refuse(f"different data as {name} (then {before[name]!r})")

    def begin(
        self, config: Any, record: RunRecord, tokenizer: Tokenizer, earlier: RunRecord | None
    ) -> None:
        if earlier and record.steps < earlier.steps:
            raise self._refuse(
                f"{earlier.steps} steps, which train.steps or train.epochs may raise but not cut "
                f"to {record.steps}"
            )
        if earlier and earlier.finished and not checkpoint_steps(self.path):
            raise InputError(
                f"{self.path} has finished, and has no checkpoint left to go on from. Choose a new "
                f"--workdir, with --config.init_from={self.path}."
            )
        self.record(record)
        write_atomically(self.path / "config.json", to_json(config))
        if not earlier:
            write_atomically(self.path / "tokenizer.json", tokenizer.definition)

    def record(self, record: RunRecord) -> None:
        write_atomically(self.path / RUN_FILE, json.dumps(record.to_json(), indent=2) + "\n")


@contextlib.contextmanager
def claim(path: Path) -> Iterator[Workdir]:
    """Locks the folder. The system drops the lock when the process ends, however it ends."""
    if path.exists() and not path.is_dir():
        raise InputError(f"The workdir {path} is a file.")
    path.mkdir(parents=True, exist_ok=True)
    with (path / ".lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"Another run is using {path}. Choose another --workdir.") from None
        yield Workdir(path)
