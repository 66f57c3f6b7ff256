"""The environment of `--tiny`. Its data and its models are made when they are first asked for."""

import concurrent.futures
import contextlib
import functools
import io
import resource
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.environment import (
    MINILM,
    NER_TAGGER,
    SMALL_BERT,
    SST2_CLASSIFIER,
    Environment,
    Finished,
    Overrides,
    temporary_folder,
)
from benchmarks.tiny.data import write_data

# All runs have the same shapes, so that they share their compiled programs.
SHORT_RUN = {
    "train.steps": 5,
    "train.batch_size": 4,
    "train.log_every": 1,
    "train.eval_batches": 1,
    "train.checkpoint_every": 0,
    "data.max_length": 32,
}
SMALL_MODEL = {
    "model.width": 16,
    "model.layers": 1,
    "model.heads": 2,
    "model.ffn_width": 32,
    "tokenizer.vocab_size": 300,
}
# Any other model of the hub predicts masked words.
_KINDS = {MINILM: "sentence", SST2_CLASSIFIER: "classify", NER_TAGGER: "tag"}


@functools.cache
def _data() -> Path:
    folder = temporary_folder()
    write_data(folder)
    return folder


@functools.cache
def _model(kind: str) -> str:
    from benchmarks.tiny.models import write_model

    folder = temporary_folder() / kind
    write_model(kind, folder)
    return str(folder)


class _InOrder(concurrent.futures.Executor):
    """Does each piece of work at once, since commands in one process cannot run side by side."""

    def submit(self, work: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        future: concurrent.futures.Future[Any] = concurrent.futures.Future()
        future.set_result(work(*args, **kwargs))
        return future


class TinyEnvironment(Environment):
    """Stands in random models for the hub's, cuts runs short, and runs commands in this process."""

    is_tiny = True

    @property
    def data(self) -> Path:
        return _data()

    @functools.cached_property
    def out(self) -> Path:
        return temporary_folder()

    @property
    def bert(self) -> str:
        return self.model(SMALL_BERT)

    @property
    def cloze(self) -> str:
        """It stands for a finished run of `cloze:tiny`."""
        return _model("cloze")

    def model(self, name: str) -> str:
        return _model(_KINDS.get(name, "masked")) if name.startswith("hf:") else name

    def overrides(self, overrides: Overrides) -> dict[str, Any]:
        from clozejax.spec.keys import LENGTH_KEYS
        from clozejax.store.runs import RunRecord

        keys = {name: value for name, value in overrides.items() if name not in LENGTH_KEYS}
        if parent := keys.get("resume_from"):
            return keys | SHORT_RUN | {"train.steps": RunRecord.read(parent).steps + 2}
        if "init_from" in keys:
            return keys | SHORT_RUN
        return keys | SHORT_RUN | SMALL_MODEL

    def command(self, *arguments: object, **variables: str) -> Finished:
        """Runs the command here, where JAX has read its variables and they would do nothing."""
        from clozejax.main import main

        words, start = list(map(str, arguments)), time.process_time()
        stdout = io.TextIOWrapper(io.BytesIO(), encoding="utf-8", newline="")
        with contextlib.redirect_stdout(stdout):
            exit_code = main(words)
        if exit_code:
            raise RuntimeError(f"clozejax {' '.join(words)} exited with {exit_code}.")
        stdout.seek(0)
        peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
        return Finished(stdout.read(), time.process_time() - start, peak_mib)

    def pool(self, workers: int, **options: Any) -> concurrent.futures.Executor:
        return _InOrder()
