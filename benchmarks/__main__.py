"""The entry point: `python -m benchmarks NAME [options]`, from the repository's root.

A benchmark is a module with these members:

    add_arguments(parser)   adds its options
    run(arguments, env)     measures, and prints the results; `env` is an `Environment`
    TINY                    the options that `--tiny` implies, where `{env}` is a `TinyEnvironment`
    configure_process()     makes settings for the whole process, if it needs any

Only the chosen one is imported, since some must run on a machine that has little more than JAX.
"""

import argparse
import importlib
import sys
from collections.abc import Sequence

from benchmarks import options
from benchmarks.environment import Environment, use_empty_cache
from benchmarks.tiny.environment import TinyEnvironment

GROUPS = {
    "speed": {
        "step": "the pretraining step's tokens a second and memory, beside PyTorch",
        "finetuning": "fine-tuning beside PyTorch: its steps, or a whole run",
        "inference": "scoring, embedding and predicting beside PyTorch and ONNX Runtime",
        "search-scale": "the time and memory of a search as the documents grow in number",
        "corpus-size": "the time and memory of preparing and training as the corpus grows",
        "data-wait": "how full the sequences are, and how long training waits for them",
        "loader": "the time to a run's first batch, and the batches' tokens a second",
        "programs": "training steps compiled for GPUs that need not exist",
        "compiled-inference": "inference compiled for GPUs that need not exist",
        "gpu": "a report on this machine's GPUs, to send to us",
    },
    "experiments": {
        "learning": "what each pretraining preset learns in equal time",
        "transfer": "the two-tower model and BERT on four tasks, after equal pretraining",
        "recipe": "short pretraining runs that choose the presets' settings",
        "stages": "the three-stage recipe, beside one stage with as many tokens",
        "shuffle": "shuffling a few shards at a time, beside shuffling the whole corpus",
        "objectives": "the two-tower objectives, compared after fine-tuning",
        "masking": "a bandit that tunes the masking, against fixed shares",
        "tasks": "each task from two small encoders, beside a baseline",
        "packing": "each task's metric with packed batches and with padded ones",
        "labels": "the defaults beside a tuned run, with many labels",
        "small-sheet": "a classifier from a few examples of each class, and its honest figures",
        "attention-dropout": "fine-tuning with and without dropout on attention weights",
        "search": "fine-tuning for search and searching, beside sentence-transformers",
        "passages": "searching long files and part numbers, with and without BM25",
        "one-pass": "a model converted to one-pass scoring, beside its original",
        "conversion": "the conversion's settings, changed one at a time",
        "proof": "the proofreader's threshold, F0.5 and false alarms",
        "rescoring": "word error rates after rescoring n-best lists",
    },
}
MODULES = {
    name: f"benchmarks.{group}.{name.replace('-', '_')}"
    for group, names in GROUPS.items()
    for name in names
}
COMMAND = "python -m benchmarks"


def listing() -> str:
    lines = [f"usage: {COMMAND} NAME [--help] [--tiny] [options]"]
    for group, summaries in GROUPS.items():
        lines += ["", f"{group}:"]
        lines += [f"  {name:<20}{summary}" for name, summary in summaries.items()]
    return "\n".join(lines)


def main(argv: Sequence[str], owns_process: bool = False) -> int:
    """Runs a benchmark. Only a caller that `owns_process` lets it change the process's settings."""
    if not argv or argv[0] in ("-h", "--help"):
        print(listing())
        return 0
    name, *words = argv
    if name not in MODULES:
        print(f"There is no benchmark {name}.\n\n{listing()}", file=sys.stderr)
        return 2
    is_tiny = "--tiny" in words
    if is_tiny and owns_process:
        use_empty_cache()
    benchmark = importlib.import_module(MODULES[name])
    if owns_process and hasattr(benchmark, "configure_process"):
        benchmark.configure_process()

    parser = argparse.ArgumentParser(
        f"{COMMAND} {name}",
        description=benchmark.__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    benchmark.add_arguments(parser)
    options.add_tiny(parser)
    env = Environment()
    if is_tiny:
        print(
            "With --tiny the data and the models are made up: the figures mean nothing.",
            file=sys.stderr,
        )
        env = TinyEnvironment()
        # The user's own options come last, and so take the place of these.
        words = [word.format(env=env) for word in benchmark.TINY.split()] + ["--tiny", *words]
    benchmark.run(parser.parse_args(words), env)
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:], owns_process=True))
