"""The arguments that several commands share, and their output."""

import argparse
import contextlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import clozejax
from clozejax.disk import atomic
from clozejax.disk.json_text import json_text
from clozejax.disk.ownership import check_not_input, check_outside_runs, check_replaceable
from clozejax.disk.paths import as_path
from clozejax.disk.privacy import make_private, must_be_private
from clozejax.io.files import STDIN, find_files
from clozejax.io.records import Record
from clozejax.model.texts import with_fields

if TYPE_CHECKING:
    from clozejax.model.model import Model


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number above 0, not {text!r}")
    return int(text)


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


def add_processes(parser: Any) -> None:
    parser.add_argument("--num-processes", type=positive, metavar="N")
    parser.add_argument("--process-id", type=int, metavar="I", help="from 0 to N - 1")


def add_model(parser: argparse.ArgumentParser, computes: bool = True) -> None:
    parser.add_argument(
        "model", metavar="MODEL", help="a workdir, WORKDIR@STEP, a model's folder, or hf:NAME"
    )
    if computes:
        parser.add_argument(
            "--batch-size", type=positive, default=32, help="rows at once on each device"
        )
        parser.add_argument(
            "--precision", choices=["float32", "bfloat16", "float16", "auto"], default="float32"
        )


def load_model(arguments: argparse.Namespace) -> "Model":
    return clozejax.load(
        arguments.model, precision=arguments.precision, batch_size=arguments.batch_size
    )


def add_input(parser: argparse.ArgumentParser, several: bool = False, tasks: bool = False) -> None:
    parser.add_argument(
        "file",
        metavar="FILE",
        nargs="+" if several else None,
        help="plain lines, CSV, TSV or JSON Lines; a folder or a glob; - for standard input",
    )
    parser.add_argument("--text-column", help="the field that holds the text (default: text)")
    parser.add_argument("--encoding", default="utf-8")
    parser.add_argument(
        "--input-format",
        choices=["lines", "csv", "tsv", "jsonl", *["conll", "brackets"] * tasks],
        default="",
        help="how to read FILE (default: by its extension, else lines)",
    )


def add_within_word(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--within-word",
        action="store_true",
        help="BERT and XLNet: also hide the later pieces of each token's word",
    )


@contextlib.contextmanager
def writing(
    out: Path, is_ours: Callable[[Path], bool], *sources: str, read: Iterable[Path] = ()
) -> Iterator[Path]:
    """Gives a local file to write, which becomes `out` once it is whole.

    It is made from `sources`, as the user named them, and from the files that were `read`.
    """
    inputs = [*read, *(path for source in sources for path in find_files(source))]
    check_not_input(out, [path for path in inputs if path != STDIN])
    check_outside_runs(out)
    check_replaceable(out, is_ours)
    with atomic.replacing_file(out) as partial:
        if must_be_private(out, inputs):
            partial.touch(mode=0o600)
            make_private(partial)
        yield partial


def print_result(result: dict[str, Any], record: Record, *used: str | None) -> None:
    print_json(with_fields(result, record, *used))


def print_json(value: Any) -> None:
    line = json_text(value, ensure_ascii=False)
    # JSON allows these raw, but many readers would take them for the end of the line.
    print(line.translate({code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}))
