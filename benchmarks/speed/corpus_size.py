"""Memory and time for preparing and training, on a corpus and on one ten times its size.

    python benchmarks/corpus_size.py DATA/text

The larger corpus is ten copies, each with its own letter swapped, so that it has new words too.
Memory is the peak of what the process holds besides mapped files. It needs Linux.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from runs import COMMAND, print_table

from clozejax.corpus.corpus import Corpus


def write_copies(source: str, folder: Path, copies: int) -> None:
    folder.mkdir()
    text = "\n\n".join(passage.text for passage in Corpus(source))
    for copy, letter in enumerate("qzxjkvbywg"[:copies]):
        (folder / f"{copy}.txt").write_text(text.replace(letter, "q"), encoding="utf-8")


def measured(arguments: list[str], cache: Path) -> tuple[float, float]:
    """Seconds, and the peak of anonymous memory in MiB."""
    start, peak = time.perf_counter(), 0
    environment = os.environ | {"CLOZEJAX_CACHE": str(cache)}
    process = subprocess.Popen([*COMMAND, *arguments], env=environment, stdout=sys.stderr)
    while process.poll() is None:
        if found := re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
            peak = max(peak, int(found[1]))
        time.sleep(0.05)
    if process.returncode:
        sys.exit(process.returncode)
    return time.perf_counter() - start, peak / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    source, found = parser.parse_args().corpus, {}
    for copies in (1, 10):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            write_copies(source, folder / "text", copies)
            keys = ["--config=cloze:tiny", f"--workdir={folder / 'run'}", "--config.train.steps=20"]
            keys += [f"--config.data.train={folder / 'text'}", "--config.train.eval_batches=2"]
            for command in ("prepare", "train"):
                found[command, copies] = measured([command, *keys], folder / "cache")
    rows = []
    for command in ("prepare", "train"):
        pairs = zip(found[command, 1], found[command, 10], strict=True)
        rows.append([command, *(f"{a:.0f} → {b:.0f} ({b / a:.2f}×)" for a, b in pairs)])
    print_table(["", "seconds", "anonymous MiB"], rows)


if __name__ == "__main__":
    main()
