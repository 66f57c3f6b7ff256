"""Writes a NumPy file with one float32 row for each input."""

import argparse
import logging
from pathlib import Path

from clozejax.commands import arguments as shared
from clozejax.errors import InputError

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_model(parser)
    shared.add_input(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="FILE.npy")
    parser.add_argument("--layer", type=int, help="0 is the embeddings (default: -1, the last)")
    parser.add_argument("--pool", choices=["mean", "max", "cls"], help="default: mean")


def run(arguments: argparse.Namespace) -> None:
    from numpy.lib.format import write_array_header_1_0

    out: Path = arguments.out.expanduser()
    if out.is_dir() or (out.exists() and out.suffix != ".npy"):
        raise InputError(f"{out} exists and is not a .npy file. Choose another --out.")
    texts = shared.checked_texts(arguments, arguments.file)
    model = shared.load_model(arguments)
    out.parent.mkdir(parents=True, exist_ok=True)
    partial = out.with_name(f".{out.name}.partial")
    rows, width = 0, model.module.architecture.width
    header = {"descr": "<f4", "fortran_order": False}
    try:
        with partial.open("wb") as file:
            # NumPy pads a header so that its first axis can grow in place.
            write_array_header_1_0(file, header | {"shape": (rows, width)})
            for group in texts.groups():
                batch = [text for _, text in group]
                file.write(model.embed(batch, layer=arguments.layer, pool=arguments.pool).tobytes())
                rows += len(group)
            file.seek(0)
            write_array_header_1_0(file, header | {"shape": (rows, width)})
        partial.replace(out)
    finally:
        partial.unlink(missing_ok=True)
    log.info("Wrote %d × %d to %s.", rows, width, out)
