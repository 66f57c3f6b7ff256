"""The conversion's settings, changed one at a time, on a small BERT.

python benchmarks/conversion.py --data DATA
"""

import argparse
from pathlib import Path
from typing import Any

from one_pass import held_out, prose
from runs import SMALL_BERT, print_table

import clozejax
from clozejax.cli.runtime import keep_freed_memory

CHANGES: dict[str, dict[str, Any]] = {
    "the preset": {},
    "no teacher": {"objective.teacher": 0.0},
    "Muon": {"optimizer.name": "muon"},
    "a lower rate for lower blocks": {"optimizer.layer_decay": 0.7},
    "rows of 256 tokens": {"data.max_length": 256, "train.batch_size": 2},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=100, help="of 512 tokens each")
    arguments = parser.parse_args()
    keep_freed_memory()
    sets = {name: held_out(texts) for name, texts in prose(arguments.data).items()}

    def losses(model: clozejax.Model, **options: Any) -> list[str]:
        return [f"{model.evaluate(texts, **options)['loss']:.3f}" for texts in sets.values()]

    def converted(keys: dict[str, Any]) -> clozejax.Model:
        keys = keys | {"train.steps": arguments.steps, "train.eval_batches": 1}
        text = arguments.data / "text" / "train"
        return clozejax.train("convert", init_from=original, train=text, overrides=keys)

    original = clozejax.load(SMALL_BERT)
    rows = [["exact", *losses(original)], ["3 passes", *losses(original, passes=3)]]
    print_table(["held-out loss", *sets], rows)
    for name, keys in CHANGES.items():
        print("|", " | ".join([name, *losses(converted(keys))]), "|", flush=True)


if __name__ == "__main__":
    main()
