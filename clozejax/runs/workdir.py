"""A run's folder: who may use it, and what a restart may change."""

import contextlib
import dataclasses
import json
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax

from clozejax.config import flatten, load_config, to_json
from clozejax.devices import hosts
from clozejax.disk.paths import write_atomically
from clozejax.errors import InputError
from clozejax.runs.locks import locked
from clozejax.spec.keys import KEYS
from clozejax.store.runs import RUN_FILE, RunRecord, checkpoint_steps
from clozejax.store.saved import MODEL_FILE
from clozejax.text.tokenizer import Tokenizer

_OWN_ENTRIES = ("config.json", "tokenizer.json", "metrics.jsonl", "model", "checkpoints")


def _check_hosts(config: Any, record: RunRecord) -> None:
    """Each may keep the data and its cache elsewhere, but must hold the same."""
    own = dict(flatten(config)) | {"data.valid": "", "data.cache": ""} | record.data
    leader, *others = hosts.gather(own)
    for index, other in enumerate(others, 1):
        if differing := [name for name in leader if other[name] != leader[name]]:
            raise InputError(f"Hosts 0 and {index} differ in {', '.join(differing)}.")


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
        _check_hosts(config, record)
        self.record(record)
        if hosts.is_leader():
            write_atomically(self.path / "config.json", to_json(config))
            if not earlier:
                write_atomically(self.path / "tokenizer.json", tokenizer.definition)

    def record(self, record: RunRecord) -> None:
        if hosts.is_leader():
            write_atomically(self.path / RUN_FILE, json.dumps(record.to_json(), indent=2) + "\n")


def _check_shared(path: Path) -> None:
    probe = path / hosts.from_leader(lambda: f".probe-{uuid.uuid4().hex}")
    hosts.from_leader(lambda: probe.write_text(""))
    found = hosts.gather(probe.exists())
    hosts.from_leader(probe.unlink)
    if not all(found):
        raise InputError(
            f"Host {found.index(False)} does not see the leader's workdir. All hosts need the "
            "same one, on a shared file system or at a gs:// path."
        )


@contextlib.contextmanager
def claim(path: Path) -> Iterator[Workdir]:
    """The leader locks the folder, and every host must find it."""
    with locked(path) if hosts.is_leader() else contextlib.nullcontext():
        if jax.process_count() > 1:
            _check_shared(path)
        yield Workdir(path)
