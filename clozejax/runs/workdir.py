"""Guards a run's folder: what may be overwritten there, and what a restart may change."""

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
from clozejax.disk.nfs import becomes_visible, refresh
from clozejax.disk.ownership import (
    check_outside_runs,
    check_replaceable,
    is_page,
    is_run,
    read_our_json,
)
from clozejax.disk.paths import is_remote
from clozejax.disk.privacy import make_private, must_be_private, private_umask
from clozejax.errors import InputError, config_key, flag
from clozejax.migrations import PRIVATE_RUNS_SINCE
from clozejax.plugins import PLUGIN_KEYS
from clozejax.runs.locks import locked
from clozejax.spec.keys import KEYS, RunSpec
from clozejax.spec.reading import stored_spec, to_json
from clozejax.spec.resolve import is_of_the_model
from clozejax.store.runs import RUN_FILE, RunRecord, checkpoint_steps
from clozejax.store.saved import has_model
from clozejax.text.tokenizer import Tokenizer

_RUN_ENTRIES = (RUN_FILE, "config.json", "tokenizer.json", "metrics.jsonl", "model", "checkpoints")
_LOCKS = (".lock", ".lock.lease")
_WRITTEN = (*_RUN_ENTRIES, "report.html", "tensorboard", "compiled", "sweep.json", *_LOCKS)


def _check_hosts(spec: RunSpec, record: RunRecord) -> None:
    """Refuses hosts that would not train alike. Each may keep its data and cache elsewhere."""
    may_differ = ("data.valid", "data.cache", "data.cache_gb", "train.evaluate")
    values = spec.flat() | dict.fromkeys(may_differ, "") | record.data
    values |= {"the starting weights": record.start_checksum}
    leader, *others = hosts.gather(values | {"the tokenizer": record.tokenizer_checksum})
    for index, other in enumerate(others, 1):
        if differing := [name for name in leader if other.get(name) != leader[name]]:
            raise InputError(f"Hosts 0 and {index} differ in {', '.join(differing)}.")


@dataclasses.dataclass(frozen=True)
class Workdir:
    path: Path

    def check_ours(self) -> None:
        """Refuses a folder in which a run would replace a file that it did not write."""
        refresh(self.path / "model")
        check_outside_runs(self.path)
        check_no_links(self.path, _WRITTEN)
        for name in () if is_run(self.path) else (*_RUN_ENTRIES, "sweep.json"):
            if (self.path / name).exists():
                raise InputError(
                    f"{self.path} is not a workdir, and a run would overwrite or hide its {name}. "
                    f"Choose another with {flag('workdir')}."
                )
        check_replaceable(self.path / "report.html", is_page)

    def private_if_inputs_are(
        self, files: Sequence[object]
    ) -> contextlib.AbstractContextManager[None]:
        """Returns the context in which to write the run, which quotes its validation texts."""
        if is_remote(self.path) or not must_be_private(self.path / RUN_FILE, files):
            return contextlib.nullcontext()
        if read_our_json(self.path / RUN_FILE).get("format_version", math.inf) < PRIVATE_RUNS_SINCE:
            for name in _WRITTEN:
                make_private(self.path / name)
        return private_umask()

    def run_to_resume(self) -> RunRecord | None:
        """Returns the run to resume. One that saved nothing does not count."""
        self.check_ours()
        return RunRecord.read(self.path) if self._has_saved() else None

    def _has_saved(self) -> bool:
        return bool(checkpoint_steps(self.path)) or has_model(self.path / "model")

    def starts_over(self, resumed: RunRecord | None) -> bool:
        """Says whether training begins at step 0, as it does before the first checkpoint."""
        return not (checkpoint_steps(self.path) or (resumed and resumed.finished))

    def _refuse(self, difference: str) -> InputError:
        return InputError(
            f"{self.path} holds a run with {difference}. Restart it as it was, or choose a new "
            f"{flag('workdir')}. There, {config_key('resume_from')} goes on from one of its steps, "
            f"and {config_key('init_from')} from its weights."
        )

    def spec(self) -> RunSpec:
        return stored_spec(self.path)

    def stored_values(self) -> dict[str, Any]:
        """Returns the keys of the run to resume, and none if there is no such run."""
        refresh(self.path / "model")
        return self.spec().flat() if is_run(self.path) and self._has_saved() else {}

    def check_restart(self, spec: RunSpec, data: dict[str, str], resumed: RunRecord) -> None:
        """Refuses other data, and another value for a key that must stay as it was."""
        before = self.spec()
        keys = KEYS | {name: PLUGIN_KEYS[name] for name in spec.plugin_values}
        fixed = [name for name, key in keys.items() if not key.may_change]
        changes = [
            f"{name}={before[name]!r}, not {spec[name]!r}"
            for name in fixed
            if spec[name] != before[name] and not (spec.starts_from and is_of_the_model(name))
        ]
        if changes:
            raise self._refuse("; ".join(changes))
        for name in sorted(data.keys() | resumed.data.keys()):
            if data.get(name) != resumed.data.get(name):
                raise self._refuse(f"different data as {name} (then {before[name]!r})")

    def begin(
        self, spec: RunSpec, record: RunRecord, tokenizer: Tokenizer, resumed: RunRecord | None
    ) -> None:
        """Writes the files that describe a run, unless it is a restart that cannot go on."""
        # A run that was made longer, and never got further, may go back to its length.
        newest = max(checkpoint_steps(self.path), default=0)
        if resumed and record.steps < resumed.steps and record.steps != newest:
            raise self._refuse(
                f"{resumed.steps} steps, which train.steps or train.epochs may raise but not cut "
                f"to {record.steps}"
            )
        if resumed and resumed.finished and not checkpoint_steps(self.path):
            raise InputError(
                f"{self.path} has finished, and has no checkpoint left to go on from. Choose a new "
                f"{flag('workdir')}, with {config_key('init_from')}={self.path}."
            )
        _check_hosts(spec, record)
        self.write_record(record)
        if hosts.is_leader():
            write_atomically(self.path / "config.json", to_json(spec))
            if not resumed:
                write_atomically(self.path / "tokenizer.json", tokenizer.definition)

    def write_record(self, record: RunRecord) -> None:
        if hosts.is_leader():
            write_json(self.path / RUN_FILE, record.to_json())


def _check_shared(path: Path) -> None:
    leaders_path, name = hosts.from_leader(lambda: (str(path), f".probe-{uuid.uuid4().hex}"))
    probe = path / name
    hosts.from_leader(lambda: probe.write_text(""))
    refresh(probe)
    # A host that was given another path most likely has another folder, so it is not waited for.
    sees_it = hosts.gather(becomes_visible(probe) if str(path) == leaders_path else probe.exists())
    hosts.from_leader(probe.unlink)
    if not all(sees_it):
        raise InputError(
            f"Host {sees_it.index(False)} does not see the leader's workdir. All hosts need the "
            "same one, on a shared file system or at a gs:// path."
        )


@contextlib.contextmanager
def lock_workdir(path: Path) -> Iterator[None]:
    """Locks the folder on the leader, and checks that every host sees it."""
    with locked(path) if hosts.is_leader() else contextlib.nullcontext():
        if jax.process_count() > 1:
            _check_shared(path)
        yield
