"""A run's folder: who may use it, and what a restart may change."""

import contextlib
import dataclasses
import math
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax

from clozejax.devices import hosts
from clozejax.disk.atomic import write_atomically, write_json
from clozejax.disk.links import check_no_links
from clozejax.disk.ownership import (
    check_outside_runs,
    check_replaceable,
    is_page,
    is_run,
    read_our_json,
)
from clozejax.disk.paths import is_remote
from clozejax.disk.privacy import make_private, must_be_private, private_umask
from clozejax.errors import InputError
from clozejax.runs.locks import locked
from clozejax.spec.keys import KEYS, RunSpec
from clozejax.spec.reading import stored_spec, to_json
from clozejax.spec.resolve import is_brought
from clozejax.store.runs import RUN_FILE, RunRecord, checkpoint_steps
from clozejax.store.saved import has_model
from clozejax.text.tokenizer import Tokenizer

_OWN_ENTRIES = (RUN_FILE, "config.json", "tokenizer.json", "metrics.jsonl", "model", "checkpoints")
_WRITTEN = (*_OWN_ENTRIES, "report.html", "tensorboard", "compiled", "sweep.json", ".lock")
# Runs of an earlier version were open to all. A later one is open only if its owner opened it.
_PRIVATE_SINCE = 4


def _check_hosts(spec: RunSpec, record: RunRecord) -> None:
    """Each may keep the data and its cache elsewhere, but must hold the same."""
    leader, *others = hosts.gather(spec.flat() | {"data.valid": "", "data.cache": ""} | record.data)
    for index, other in enumerate(others, 1):
        if differing := [name for name in leader if other[name] != leader[name]]:
            raise InputError(f"Hosts 0 and {index} differ in {', '.join(differing)}.")


@dataclasses.dataclass(frozen=True)
class Workdir:
    path: Path

    def check_ours(self) -> None:
        """A run may share a folder with other files, but replaces none that it did not write."""
        check_outside_runs(self.path)
        check_no_links(self.path, _WRITTEN)
        for name in () if is_run(self.path) else (*_OWN_ENTRIES, "sweep.json"):
            if (self.path / name).exists():
                raise InputError(
                    f"{self.path} is not a workdir, and a run would overwrite or hide its {name}. "
                    "Choose another with --workdir."
                )
        check_replaceable(self.path / "report.html", is_page)

    def as_private_as(self, files: Sequence[object]) -> contextlib.AbstractContextManager[None]:
        """Gives the context in which to write the run, whose record quotes its validation texts."""
        if is_remote(self.path) or not must_be_private(self.path / RUN_FILE, files):
            return contextlib.nullcontext()
        if read_our_json(self.path / RUN_FILE).get("format_version", math.inf) < _PRIVATE_SINCE:
            for name in _WRITTEN:
                make_private(self.path / name)
        return private_umask()

    def earlier_run(self) -> RunRecord | None:
        """The run to resume. One that saved nothing is no reason to refuse a new one."""
        self.check_ours()
        saved = checkpoint_steps(self.path) or has_model(self.path / "model")
        return RunRecord.read(self.path) if saved else None

    def starts_over(self, earlier: RunRecord | None) -> bool:
        """Whether training begins at step 0. A task's model may be there before a checkpoint is."""
        return not (checkpoint_steps(self.path) or (earlier and earlier.finished))

    def _refuse(self, difference: str) -> InputError:
        return InputError(
            f"{self.path} holds a run with {difference}. Restart it as it was, or choose a new "
            "--workdir (and --config.init_from to go on from its weights)."
        )

    def spec(self) -> RunSpec:
        return stored_spec(self.path)

    def stored_values(self) -> dict[str, Any]:
        """Gives the keys of the run to resume, and none if there is no such run."""
        saved = is_run(self.path) and (
            checkpoint_steps(self.path) or has_model(self.path / "model")
        )
        return self.spec().flat() if saved else {}

    def check_restart(self, spec: RunSpec, data: dict[str, str], earlier: RunRecord) -> None:
        before = self.spec()
        fixed = [name for name, key in KEYS.items() if not key.may_change]
        changes = [
            f"{name}={before[name]!r}, not {spec[name]!r}"
            for name in fixed
            if spec[name] != before[name] and not (spec.init_from and is_brought(name))
        ]
        if changes:
            raise self._refuse("; ".join(changes))
        for name in sorted(data.keys() | earlier.data.keys()):
            if data.get(name) != earlier.data.get(name):
                raise self._refuse(f"different data as {name} (then {before[name]!r})")

    def other_start(self, init_from: str) -> InputError:
        return InputError(
            f"{self.path} holds a run that began from another model than {init_from} is now. "
            "Choose a new --workdir to train from this one."
        )

    def begin(
        self, spec: RunSpec, record: RunRecord, tokenizer: Tokenizer, earlier: RunRecord | None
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
        _check_hosts(spec, record)
        self.record(record)
        if hosts.is_leader():
            write_atomically(self.path / "config.json", to_json(spec))
            if not earlier:
                write_atomically(self.path / "tokenizer.json", tokenizer.definition)

    def record(self, record: RunRecord) -> None:
        if hosts.is_leader():
            write_json(self.path / RUN_FILE, record.to_json())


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
def lock_workdir(path: Path) -> Iterator[None]:
    """The leader locks the folder, and every host must find it."""
    with locked(path) if hosts.is_leader() else contextlib.nullcontext():
        if jax.process_count() > 1:
            _check_shared(path)
        yield
