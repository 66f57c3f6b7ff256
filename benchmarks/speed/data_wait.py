"""How full `cloze:tiny`'s rows are on a corpus, and how much of its time it waits for them.

python benchmarks/data_wait.py CORPUS
"""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

import numpy as np

from clozejax.cli.runtime import keep_freed_memory
from clozejax.runs import run
from clozejax.spec.resolve import resolve
from clozejax.store.runs import read_metrics


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    keys = {"data.train": parser.parse_args().corpus, "train.steps": 60, "train.eval_batches": 1}
    config = resolve("cloze:tiny", keys)
    with tempfile.TemporaryDirectory() as folder:
        batches = run.prepare(config, Path(folder))[1].batches
        rows = range(config.train.batch_size)
        full = np.mean([batches.at(step, rows)["segment_ids"] > 0 for step in range(200)])
        run.train(config, Path(folder))
        wait = statistics.mean(line["data_wait"] for line in read_metrics(Path(folder))[1:])
    print(json.dumps({"rows_full": round(float(full), 4), "data_wait": round(wait, 4)}))


if __name__ == "__main__":
    keep_freed_memory()
    main()
