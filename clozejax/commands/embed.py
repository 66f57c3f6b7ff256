"""Writes a NumPy file with one float32 row for each input."""

import argparse
import logging

from clozejax.commands import arguments as shared
from clozejax.disk.paths import as_path

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_model(parser)
    shared.add_input(parser)
    parser.add_argument("--out", type=as_path, required=True, metavar="FILE.npy")
    parser.add_argument("--layer", type=int, help="0 is the embeddings (default: -1, the last)")
    parser.add_argument("--pool", choices=["mean", "max", "cls"], help="default: mean")


def run(arguments: argparse.Namespace) -> None:
    from numpy.lib.format import write_array_header_1_0

    texts, rows = shared.checked_texts(arguments, arguments.file), 0
    with shared.replacing_file(arguments.out, ".npy") as partial, partial.open("wb") as file:
        model = shared.load_model(arguments)
        header, width = {"descr": "<f4", "fortran_order": False}, model.module.architecture.width
        # NumPy pads a header so that its first axis can grow in place.
        write_array_header_1_0(file, header | {"shape": (rows, width)})
        for group in texts.groups():
            batch = [text for _, text in group]
            file.write(model.embed(batch, layer=arguments.layer, pool=arguments.pool).tobytes())
            rows += len(group)
        file.seek(0)
        write_array_header_1_0(file, header | {"shape": (rows, width)})
    log.info("Wrote %d × %d to %s.", rows, width, arguments.out)
