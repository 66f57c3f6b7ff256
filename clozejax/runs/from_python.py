"""A run inside someone else's process, which it leaves as it found it."""

import contextlib
import logging
import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from clozejax.disk.paths import as_path
from clozejax.errors import Stopped, require
from clozejax.io.find import as_data
from clozejax.model.model import Model, saved_model_of
from clozejax.spec.resolve import resolve
from clozejax.store.logs import root_logger_left_alone
from clozejax.store.runs import weights_checksum


@contextlib.contextmanager
def _shown_logs() -> Iterator[None]:
    """Our messages go to stderr, unless the program has set logging up."""
    ours, handler = logging.getLogger("clozejax"), logging.StreamHandler()
    with contextlib.ExitStack() as undo:
        if not ours.hasHandlers():
            ours.addHandler(handler)
            undo.callback(ours.removeHandler, handler)
            if not ours.level:
                ours.setLevel(logging.INFO)
                undo.callback(ours.setLevel, logging.NOTSET)
        yield


@contextlib.contextmanager
def trained(
    config: Any, start: Any, data: Mapping[str, Any], workdir: Any, overrides: Mapping[str, Any]
) -> Iterator[Path]:
    """Gives the finished run's folder. Without a `workdir`, that is gone afterwards."""
    loaded = saved_model_of(start) if isinstance(start, Model) else None
    if loaded:
        # A restart compares this, and so the weights.
        start = f"<a loaded model, {weights_checksum(loaded)}>"
    require(isinstance(start, str | os.PathLike | None), f"init_from={start!r:.40} is no MODEL.")
    sources = {f"data.{k}": as_data(x, k) for k, x in data.items() if x is not None}
    with _shown_logs(), root_logger_left_alone(), contextlib.ExitStack() as stack:
        from clozejax.runs.run import train
        from clozejax.runs.workdir import Workdir

        overrides = {**overrides, **({"init_from": start} if start else {})}
        stored = None if workdir is None else Workdir(as_path(workdir)).stored_values()
        spec = resolve(config, overrides, sources=sources, stored=stored)
        if workdir is not None:
            train(spec, path := as_path(workdir), loaded)
        else:
            scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="clozejax-"))
            changes = {"data.cache": spec.data.cache or scratch, "train.checkpoint_every": 0}
            try:
                train(spec.changed(changes), path := Path(scratch, "run"), loaded, lasting=False)
            except Stopped:
                raise KeyboardInterrupt("Stopped. A run needs a workdir to resume.") from None
        yield path
