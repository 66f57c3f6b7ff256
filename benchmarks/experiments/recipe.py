"""Short runs of equal length that choose settings, by the held-out loss of one hidden token.

    python benchmarks/recipe.py --data DATA [--only bert width] [--out runs/recipe]

`bert` gives BERT the tokenizer and the options of `cloze:tiny`, and varies its rate and masking.
`width` varies the two-tower model's rate at two widths.
"""

import argparse
from pathlib import Path
from typing import Any

from runs import (
    corpus_keys,
    evaluate,
    held_out_file,
    print_table,
    side_by_side,
    tokens_per_second,
    train,
)

RATE, SHARE = "optimizer.learning_rate", "objective.mask_share"
BERT = {"train.steps": 1200, "tokenizer.kind": "bpe"}
LIKE_CLOZE = {"model.activation": "relu2", "model.bias": False, "model.pre_norm": True}
LIKE_CLOZE |= {"model.ffn_width": 384, "model.layers": 5}
WIDTH = {"train.steps": 200, "train.batch_size": 16, "model.layers": 1}
STUDIES: dict[str, tuple[str, list[dict[str, Any]]]] = {
    "bert": (
        "bert:tiny",
        [
            *(BERT | {RATE: rate} for rate in (5e-3, 1e-2)),
            *(BERT | LIKE_CLOZE | {RATE: rate} for rate in (5e-3, 1e-2, 2e-2)),
            *(BERT | LIKE_CLOZE | {RATE: 1e-2, SHARE: share} for share in (0.2, 0.45, 0.6)),
        ],
    ),
    "width": (
        "cloze:tiny",
        [
            WIDTH
            | {
                "model.width": width,
                "model.heads": width // 32,
                "model.ffn_width": 3 * width,
                RATE: rate,
            }
            for width, rates in ((256, (2.5e-3, 5e-3, 1e-2)), (64, (1e-2, 2e-2, 4e-2)))
            for rate in rates
        ],
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, default=Path("runs/recipe"))
    parser.add_argument("--only", nargs="+", choices=STUDIES, default=list(STUDIES))
    arguments = parser.parse_args()
    held_out = held_out_file(arguments.data, arguments.out)

    def row(case: tuple[str, dict[str, Any]]) -> list[str]:
        preset, keys = case
        name = ",".join(f"{key.partition('.')[2]}={value}" for key, value in keys.items())
        keys = keys | corpus_keys(arguments.data) | {"train.eval_batches": 1}
        workdir = train(preset, arguments.out / name, keys)
        loss, speed = evaluate(workdir, held_out)["loss"], tokens_per_second(workdir)
        return [preset, name, f"{speed:,.0f}", f"{loss:.3f}"]

    cases = [(STUDIES[name][0], keys) for name in arguments.only for keys in STUDIES[name][1]]
    print_table(["preset", "changes", "tokens/s on one core", "loss"], side_by_side(row, cases))


if __name__ == "__main__":
    main()
