"""The entry point: picks a command, and turns errors into messages and exit codes."""

import argparse
import importlib
import logging
import os
import signal
import sys
from collections.abc import Sequence
from types import ModuleType

from clozejax import __version__
from clozejax.cli import runtime
from clozejax.errors import InputError, explain, in_a_shell, suggestion
from clozejax.logs import StderrHandler

_BERT = "hf:distilbert/distilbert-base-uncased"
_MINILM = "hf:sentence-transformers/all-MiniLM-L6-v2"
# What each is for, and the arguments of the example that ends its --help.
COMMANDS = {
    "doctor": ("check this machine, and show what a run would use", "--json"),
    "preview": (
        "show what a run would read, without training",
        "--config finetune:classify --config.data.train=tickets.csv",
    ),
    "train": (
        "train a model; run it again to resume",
        "--config finetune:classify --workdir runs/tickets \\\n"
        f"--config.init_from={_BERT} \\\n--config.data.train=tickets.csv",
    ),
    "sweep": (
        "train with several learning rates and seeds, and keep the best",
        "--config finetune:classify --rates 3e-5,1e-4 --seeds 0,1 \\\n"
        f"--config.init_from={_BERT} \\\n--config.data.train=tickets.csv",
    ),
    "prepare": (
        "train the tokenizer and tokenise ahead of time",
        "--config cloze:small --config.data.train=my-text/",
    ),
    "plan": (
        "parameters, FLOPs and memory per device, without training",
        "--config cloze:large --devices 16 --memory 40",
    ),
    "evaluate": ("measure a model on files", "runs/tickets test.csv"),
    "predict": (
        "a fine-tuned model's answer for each example",
        "runs/tickets tickets.csv --format csv > labelled.csv",
    ),
    "score": ("the log-probability of each token and line", "runs/demo sentences.txt --words"),
    "proof": (
        "proofread prose: unlikely words, and what the model would write",
        f"{_BERT} notes.md --passes 6",
    ),
    "rescore": ("the best hypothesis of each n-best list", "runs/demo test.jsonl --tune dev.jsonl"),
    "fill": ("the likeliest tokens for each [MASK]", "runs/demo 'Return a [MASK] of the list.'"),
    "embed": ("a vector for each line", f"{_MINILM} faq.txt --out faq.npy"),
    "search": (
        "the nearest documents for each query",
        f"{_MINILM} faq.txt questions.txt --top 3",
    ),
    "export": (
        "write a model to a folder that stands alone",
        "runs/tickets my-classifier --format huggingface",
    ),
    "report": ("an HTML page on one or more runs", "runs/demo runs/mine --out both.html"),
}


def _end_with_example(parser: argparse.ArgumentParser, example: str) -> None:
    lines = example.replace("\n", "\n      ")
    parser.epilog = f"{parser.epilog or ''}\n\nexample:\n  {lines}".lstrip()
    parser.formatter_class = argparse.RawDescriptionHelpFormatter


def _parse(argv: list[str]) -> tuple[ModuleType, argparse.Namespace]:
    parser = argparse.ArgumentParser(
        prog="clozejax",
        description="Pretrain and use bidirectional text encoders. The default command is train.",
    )
    parser.add_argument("--version", action="version", version=f"clozejax {__version__}")
    listing = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, (summary, _) in COMMANDS.items():
        listing.add_parser(name, help=summary)
    _end_with_example(parser, "clozejax --config demo")
    if not argv or argv[0] in ("-h", "--help", "--version"):
        parser.parse_args(argv or ["--help"])
    name, *rest = ["train", *argv] if argv[0].startswith("-") else argv
    if name not in COMMANDS:
        raise InputError(f"There is no command {name}.{suggestion(name, COMMANDS)}")

    command = importlib.import_module(f"clozejax.cli.{name}")
    parser = argparse.ArgumentParser(f"clozejax {name}", description=command.__doc__)
    command.add_arguments(parser)
    _end_with_example(parser, f"{parser.prog} {COMMANDS[name][1]}")
    overrides: dict[str, str] = {}
    if parser.get_default("overrides") is not None:
        overrides, rest = _take_overrides(rest)
    arguments = parser.parse_intermixed_args(rest)
    arguments.overrides = overrides
    return command, arguments


def _take_overrides(argv: list[str]) -> tuple[dict[str, str], list[str]]:
    """Takes out `--config.KEY=VALUE` and `--config.KEY VALUE`. A key alone means true."""
    overrides, rest, waiting = {}, [], list(argv)
    while waiting:
        word = waiting.pop(0)
        if not word.startswith("--config."):
            rest.append(word)
            continue
        key, equals, value = word.removeprefix("--config.").partition("=")
        if not equals:
            value = waiting.pop(0) if waiting and not waiting[0].startswith("--") else "true"
        overrides[key] = value
    return overrides, rest


def main(argv: Sequence[str] | None = None) -> int:
    log = logging.getLogger("clozejax")
    log.handlers, log.propagate = [StderrHandler()], False
    log.setLevel(logging.INFO)
    try:
        with in_a_shell():
            command, arguments = _parse(list(sys.argv[1:] if argv is None else argv))
            command.run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader has all it wants, as with `| head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (Exception, KeyboardInterrupt) as error:
        if (explained := explain(error)) is None:
            raise
        log.error("%s", explained[1])
        return explained[0]
    return 0


def run() -> None:
    """`main`, with the settings that only the owner of a process should make."""
    runtime.cache_compilations()
    runtime.collect_less()
    runtime.allow_open_files()
    runtime.quieten_orbax()
    if sys.argv[1:2] != ["prepare"]:
        runtime.keep_freed_memory()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    sys.exit(main())


if __name__ == "__main__":
    run()
