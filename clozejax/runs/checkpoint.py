"""Saves Orbax checkpoints in the background, and restores the newest one that is whole."""

import contextlib
import logging
import re
import threading
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import orbax.checkpoint as ocp

from clozejax.devices import hosts
from clozejax.devices.collectives import with_equal_replicas
from clozejax.devices.mesh import path_name
from clozejax.disk.json_text import JsonObject
from clozejax.disk.nfs import wait_for
from clozejax.disk.paths import absolute, is_remote
from clozejax.errors import Diverged, RunError, is_from_the_cloud, is_out_of_memory, is_transient
from clozejax.layers.architecture import Params
from clozejax.migrations import upgrade_array_name
from clozejax.store.runs import checkpoint_steps, sum_of_bits
from clozejax.store.saved import single_host_options
from clozejax.training.step import TrainState

log = logging.getLogger(__name__)

_KEPT = 3
_REFRESH_SECONDS = 0.5
_NEW_IN_A_BRANCH = ("carry", "average")
# These say nothing about the checkpoint itself.
_OUT_OF_REACH = re.compile(r"permission.denied|unauthenticated|forbidden|too many open", re.I)

# These take one array at a time, since a program for each shape compiles faster than one for all.
_array_checksum = jax.jit(sum_of_bits)
_array_is_finite = jax.jit(lambda x: jnp.isfinite(x).all())


def _checksum(tree: object) -> int:
    return sum(int(_array_checksum(x)) for x in jax.tree.leaves(tree)) % 2**32


def _other_arrays(state: TrainState) -> dict[str, Any]:
    """Returns the other arrays by name, so that a checkpoint does not depend on optax's classes."""
    leaves = jax.tree.leaves_with_path(state.replace(params=None, average=None))
    return {path_name(path).replace("/", "."): leaf for path, leaf in leaves}


def _brief(error: Exception) -> str:
    return " ".join(str(error).split())[:300]


def _with_todays_names(arrays: dict[str, Any]) -> dict[str, Any]:
    return {upgrade_array_name(name): array for name, array in arrays.items()}


class Stored(NamedTuple):
    """The contents of one checkpoint."""

    params: Params
    rest: dict[str, jax.Array]
    """The state's other arrays, by name."""
    average: Params | None
    progress: JsonObject

    def state(self, abstract: TrainState, fresh: TrainState | None = None) -> TrainState:
        """Builds a state like `abstract`. `fresh` has the parts that a branch may lack."""
        stored, wanted = _with_todays_names(self.rest), _with_todays_names(_other_arrays(abstract))
        for name, array in (_other_arrays(fresh) if fresh else {}).items():
            if name not in stored or stored[name].shape != array.shape:
                stored[name] = array
        # XLNet's memory is in the precision of the run that wrote it, which may be another.
        leaves = [stored[name].astype(like.dtype) for name, like in wanted.items()]
        structure = jax.tree.structure(abstract.replace(params=None, average=None))
        average = abstract.average and (self.average or (fresh and fresh.average))
        return jax.tree.unflatten(structure, leaves).replace(params=self.params, average=average)


class Checkpoints:
    """A workdir's checkpoints: each has `params`, the rest of the `state`, and `progress`.

    In a run that keeps an average of the weights, each has that `average` too.
    """

    def __init__(self, workdir: Path, keep_every: int) -> None:
        self._workdir, self._folder = workdir, absolute(workdir) / "checkpoints"
        self._keep_every = keep_every
        self._manager: Any = None
        self._closed = threading.Event()

    def restore(self, abstract: TrainState) -> tuple[TrainState, JsonObject] | None:
        """Reads the newest whole checkpoint, sharded like `abstract`. Sets damaged ones aside."""
        damaged: list[int] = []
        for step in reversed(hosts.from_leader(lambda: checkpoint_steps(self._workdir))):
            if stored := self.read(step, abstract):
                hosts.from_leader(lambda: self._set_aside(damaged))
                return stored.state(abstract), stored.progress
            damaged.append(step)
        if damaged:
            raise RunError(
                f"No checkpoint in {self._folder} is whole. To start again, move it away."
            )
        return None

    def read(self, step: int, abstract: TrainState) -> Stored | None:
        """Reads one checkpoint, sharded like `abstract`. A damaged one is logged, and is None."""
        # A checkpoint that this host does not see yet must not be taken for a damaged one.
        wait_for(self._folder / str(step))
        stored, fault = None, ""
        try:
            stored = self._read(step, abstract)
        except Exception as error:  # Orbax and TensorStore raise many kinds.
            if is_transient(error):
                raise
            if is_from_the_cloud(error) or _OUT_OF_REACH.search(str(error)):
                raise RunError(f"Could not read {self._folder}: {_brief(error)}") from None
            if is_out_of_memory(error):
                raise MemoryError(error) from None
            fault = f"{error!s:.200}" or repr(error)
        # Each host has read only its own shards.
        fault = max(hosts.gather(fault))
        if stored and not fault:
            stored.progress.pop("weights", None)
            arrays = (stored.params, stored.rest, stored.average)
            if stored.progress.pop("checksum", None) == _checksum(arrays):
                return stored
        cause = fault or "its contents do not match their checksum."
        log.warning("The checkpoint at step %d is damaged: %s", step, cause)
        return None

    def _set_aside(self, steps: list[int]) -> None:
        for step in steps:
            aside = self._workdir / f"damaged-{step}-{uuid.uuid4().hex[:8]}"
            (self._folder / str(step)).replace(aside)

    def _read(self, step: int, abstract: TrainState) -> Stored:
        folder, alone = self._folder / str(step), {"multiprocessing_options": single_host_options()}
        handler = ocp.StandardCheckpointHandler(**alone)
        stored = handler.metadata(folder / "state").tree
        wanted = _with_todays_names(_other_arrays(abstract))
        absent = wanted.keys() - _with_todays_names(stored).keys()
        if missing := [name for name in absent if not name.startswith(_NEW_IN_A_BRANCH)]:
            raise ValueError(f"it has no {min(missing)}.")

        def like(name: str) -> jax.ShapeDtypeStruct:
            """An array that is not wanted in its shape is still read, for the checksum."""
            target, shape = wanted.get(upgrade_array_name(name)), tuple(stored[name].shape)
            if target is None or (target.shape != shape and name.startswith(_NEW_IN_A_BRANCH)):
                target = abstract.step.update(shape=shape)  # type: ignore[attr-defined]
            return target.update(dtype=stored[name].dtype)

        items = {
            "params": ocp.args.StandardRestore(abstract.params),
            "state": ocp.args.StandardRestore({name: like(name) for name in stored}),
            "progress": ocp.args.JsonRestore(),
        }
        if "average_weight" in stored:
            parts = handler.metadata(folder / "average").tree
            items["average"] = ocp.args.StandardRestore({x: abstract.params[x] for x in parts})
        with ocp.Checkpointer(ocp.CompositeCheckpointHandler(), **alone) as checkpointer:
            read = checkpointer.restore(folder, ocp.args.Composite(**items))
        return Stored(read["params"], read["state"], read.get("average"), dict(read["progress"]))

    def save(self, step: int, state: TrainState, progress: dict[str, Any]) -> None:
        """Returns once the state is copied off the devices. Writing goes on behind."""
        # Orbax writes a slice from each replica, and the checksums must be of what it writes.
        state = with_equal_replicas(state)
        if not all(map(_array_is_finite, jax.tree.leaves(state.params))):
            raise Diverged(
                f"The weights are NaN or infinite at step {step}. Earlier checkpoints are kept. "
                "Try a lower optimizer.learning_rate."
            )
        # A model is loaded from a checkpoint's weights alone, so they have a checksum too.
        checksums = {"checksum": _checksum(state), "weights": _checksum(state.model_params)}
        items = {
            "params": ocp.args.StandardSave(state.params),
            "state": ocp.args.StandardSave(_other_arrays(state)),
            "progress": ocp.args.JsonSave(progress | checksums),
        }
        if state.average:
            items["average"] = ocp.args.StandardSave(state.average)
        with self._explaining_failure():
            self._manager = self._manager or self._open()
            if not (hosts.is_leader() or is_remote(self._folder)):
                threading.Thread(
                    target=self._refresh_until_saved, args=(step,), daemon=True
                ).start()
            milestone = bool(self._keep_every) and step % self._keep_every == 0
            self._manager.save(
                step, args=ocp.args.Composite(**items), metrics={"milestone": milestone}, force=True
            )

    def _refresh_until_saved(self, step: int) -> None:
        """Keeps listing an unfinished checkpoint, which drops an NFS client's cache of it.

        Orbax polls there for a folder that the leader makes, and would miss it for up to a minute.
        """
        while not self._closed.wait(_REFRESH_SECONDS):
            with contextlib.suppress(OSError):  # The leader renames these folders.
                if max(checkpoint_steps(self._workdir), default=-1) >= step:
                    return
                list(self._folder.glob(f"{step}.*/*/*"))

    def _open(self) -> Any:
        if not is_remote(self._folder):
            # Each host writes its shards in there, and has looked for it before it was made.
            hosts.from_leader(lambda: self._folder.mkdir(parents=True, exist_ok=True))
            wait_for(self._folder)
        policies = ocp.checkpoint_managers
        options = ocp.CheckpointManagerOptions(
            cleanup_tmp_directories=True,
            best_fn=lambda metrics: metrics["milestone"],
            preservation_policy=policies.AnyPreservationPolicy(
                [policies.LatestN(_KEPT), _Milestones()]
            ),
        )
        return ocp.CheckpointManager(self._folder, options=options)

    def close(self) -> None:
        """Waits for the last save, which is when Orbax tells whether it failed."""
        try:
            if self._manager:
                with self._explaining_failure():
                    self._manager.close()
        finally:
            self._closed.set()

    @contextlib.contextmanager
    def _explaining_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._manager = None
            if is_transient(error):
                raise
            raise RunError(
                f"Could not write a checkpoint to {self._folder}. Is the disk full? Earlier "
                f"checkpoints are intact. ({_brief(error)})"
            ) from None


class _Milestones:
    """Keeps what was saved as a milestone, even if a restart has since changed `keep_every`."""

    def should_preserve(self, checkpoints: Any, *, context: Any) -> list[bool]:
        return [bool(info.metrics and info.metrics["milestone"]) for info in checkpoints]
