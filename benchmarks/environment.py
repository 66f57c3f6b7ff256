"""Where a benchmark gets its models and its sizes, and how it runs `clozejax` commands.

This module imports neither JAX nor any library that a bare GPU machine lacks.
"""

import atexit
import concurrent.futures
import json
import os
import queue
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from clozejax.cli.runtime import cache_compilations

T = TypeVar("T")
Overrides = Mapping[str, Any]

CLOZEJAX = [sys.executable, "-m", "clozejax.main"]
SMALL_BERT = "hf:google/bert_uncased_L-2_H-128_A-2"
MINILM = "hf:sentence-transformers/all-MiniLM-L6-v2"
SST2_CLASSIFIER = "hf:distilbert/distilbert-base-uncased-finetuned-sst-2-english"
NER_TAGGER = "hf:dslim/bert-base-NER"


class Finished(NamedTuple):
    """What a command printed, and what it cost."""

    output: str
    cpu_seconds: float
    peak_mib: int
    """A child's peak starts at its parent's size, so it means most while the parent is small."""

    @property
    def records(self) -> list[Any]:
        return [json.loads(line) for line in self.output.split("\n") if line]

    @property
    def cost(self) -> dict[str, float]:
        return {"seconds": round(self.cpu_seconds, 1), "MiB": self.peak_mib}


def config_flags(overrides: Overrides) -> list[str]:
    return [f"--config.{name}={value}" for name, value in overrides.items()]


def temporary_folder() -> Path:
    """Makes a folder that is removed when the process ends."""
    folder = tempfile.TemporaryDirectory(prefix="clozejax-benchmark-")
    atexit.register(folder.cleanup)
    return Path(folder.name)


def use_empty_cache() -> None:
    """Gives this process and its commands a cache of their own. Call it before importing JAX."""
    os.environ["CLOZEJAX_CACHE"] = str(temporary_folder())
    cache_compilations()


class Environment:
    """The real thing: published models, full sizes, and a process for each command."""

    is_tiny = False

    def model(self, name: str) -> str:
        """Returns the MODEL argument to use for this one."""
        return name

    def size(self, full: T, *, tiny: T) -> T:
        return tiny if self.is_tiny else full

    def cases(self, cases: Iterable[T], *, tiny: int) -> list[T]:
        """Returns all the cases or, with `--tiny`, only the first so many."""
        return list(cases)[: self.size(None, tiny=tiny)]

    def overrides(self, overrides: Overrides) -> dict[str, Any]:
        """Returns the config keys to use for a run that asks for these."""
        return dict(overrides)

    def command(self, *arguments: object, **variables: str) -> Finished:
        """Runs `clozejax` with these arguments and further environment variables."""
        words = [*CLOZEJAX, *map(str, arguments)]
        with tempfile.TemporaryFile() as stdout:
            process = subprocess.Popen(words, stdout=stdout, env=os.environ | variables)
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
            if process.returncode:
                raise subprocess.CalledProcessError(process.returncode, words)
            stdout.seek(0)
            output = stdout.read().decode()
        return Finished(output, usage.ru_utime + usage.ru_stime, usage.ru_maxrss // 1024)

    def pool(self, workers: int, **options: Any) -> concurrent.futures.Executor:
        """Returns threads from which to run commands."""
        return concurrent.futures.ThreadPoolExecutor(workers, **options)

    def train(self, preset: str, workdir: Path, overrides: Overrides, **variables: str) -> Path:
        """Trains or resumes a run, and returns its workdir."""
        flags = config_flags(self.overrides(overrides))
        self.command("train", "--config", preset, "--workdir", workdir, *flags, **variables)
        return workdir

    def evaluate(self, model: Path | str, *arguments: Path | str) -> dict[str, Any]:
        return json.loads(self.command("evaluate", model, *arguments).output)

    def map_on_cores(self, work: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
        """Maps with a core for each item, which gets small runs done sooner than all in turn."""
        cores: queue.Queue[int] = queue.Queue()
        for core in os.sched_getaffinity(0):
            cores.put(core)

        def pin() -> None:
            os.sched_setaffinity(0, {cores.get()})

        with self.pool(cores.qsize(), initializer=pin) as pool:
            return list(pool.map(work, items))
