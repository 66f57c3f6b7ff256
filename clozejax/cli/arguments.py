"""The arguments that several commands share."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

import clozejax
from clozejax.disk.paths import as_path
from clozejax.io.find import Files, find_sources
from clozejax.io.options import FLAGS

if TYPE_CHECKING:
    from clozejax.model.model import Model
    from clozejax.spec.keys import RunSpec

Group = Any
"""A parser, or a group of its arguments, whose classes argparse keeps private."""

FILE_HELP = "plain lines, a table or JSON; a folder or a glob; - for standard input"


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number above 0, not {text!r}")
    return int(text)


def existing(name: str) -> Files:
    """Returns the files that an argument names. It refuses missing ones before a model loads."""
    find_sources(name)
    return Files(name)


def pick(arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
    """Returns these flags as the keywords of the same names."""
    return {name: getattr(arguments, name) for name in names}


def add_config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config",
        required=True,
        help="a preset (demo, cloze:tiny), a Python file[:variant], or a run's config.json",
    )
    parser.add_argument(
        "--workdir", type=as_path, help="the run's folder, also gs:// (default: runs/<preset>)"
    )
    parser.epilog = "Set any key of the config with --config.KEY=VALUE."
    parser.set_defaults(overrides={})


def read_run(arguments: argparse.Namespace) -> tuple["RunSpec", Path]:
    """Returns the spec and the workdir that the flags of `add_config` name."""
    from clozejax.spec.reading import default_workdir, typed_values

    # A mistyped key is refused before JAX is imported.
    overrides = typed_values(arguments.overrides)
    from clozejax.runs.workdir import Workdir
    from clozejax.spec.resolve import resolve

    workdir = arguments.workdir or default_workdir(arguments.config)
    return resolve(arguments.config, overrides, stored=Workdir(workdir).stored_values()), workdir


def add_processes(group: Group) -> None:
    group.add_argument("--num-processes", type=positive, metavar="N")
    group.add_argument("--process-id", type=int, metavar="I", help="from 0 to N - 1")


def add_model(parser: argparse.ArgumentParser, computes: bool = True) -> None:
    parser.add_argument(
        "model", metavar="MODEL", help="a workdir, WORKDIR@STEP, a model's folder, or hf:NAME"
    )
    if computes:
        parser.add_argument(
            "--batch-size", type=positive, default=32, help="sequences at once on each device"
        )
        parser.add_argument(
            "--precision", choices=["float32", "bfloat16", "float16", "auto"], default="float32"
        )


def load_model(arguments: argparse.Namespace) -> "Model":
    return clozejax.load(arguments.model, **pick(arguments, "precision", "batch_size"))


def add_read_options(group: Group, *names: str) -> None:
    """Adds a flag for each of these fields of `ReadOptions`."""
    for field in map(FLAGS.__getitem__, names):
        how: dict[str, Any] = {
            "default": field.default,
            "choices": field.metadata["choices"] or None,
        }
        if field.type is bool:
            how = {"action": "store_true"}
        elif field.type is int:
            how["type"] = positive
        elif field.name.endswith("_column"):
            how["metavar"] = "NAME"
        group.add_argument(f"--{field.name.replace('_', '-')}", help=field.metadata["help"], **how)


def add_input(parser: argparse.ArgumentParser, several: bool = False) -> None:
    parser.add_argument("file", metavar="FILE", nargs="+" if several else None, help=FILE_HELP)
    add_read_options(parser, "text_column", "encoding", "input_format")


def add_within_word(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--within-word",
        action=argparse.BooleanOptionalAction,
        help="whether to hide the later subwords of each token's word (default: yes, unless a "
        "one-pass model was trained to see them)",
    )


def add_passes(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--passes",
        type=positive,
        metavar="K",
        help="a masked model hides every K-th token at once (default: one token at a time)",
    )


def add_html(group: Group) -> None:
    group.add_argument(
        "--html",
        nargs="?",
        const="-",
        metavar="OUT.html",
        help="in place of JSON, a page coloured by surprise (default: to stdout)",
    )


def add_task(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("fine-tuned models")
    add_read_options(group, "pair_column", "label_column", "depth", "query_ids")
    group.add_argument("--max-length", type=positive, help="in tokens (default: as trained)")
    group.add_argument(
        "--null-threshold", type=float, help="qa: answer nothing when that wins by more than this"
    )
    group.add_argument(
        "--task",
        help="regress or rank: how to use a published head's one output; embed: use no head",
    )


def add_prompts(parser: argparse.ArgumentParser) -> None:
    for role in ("query", "document"):
        parser.add_argument(
            f"--{role}-prompt",
            metavar="TEXT",
            help=f"put this before each {role} (default: the embedding model's own)",
        )
