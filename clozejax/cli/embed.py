"""Writes a NumPy file with one float32 row for each input."""

import argparse
import logging
import re
from pathlib import Path

from clozejax import ReadOptions, Share
from clozejax.cli import arguments as shared
from clozejax.cli.output import writing
from clozejax.cli.processes import add_share, share_of
from clozejax.disk.ownership import first_bytes
from clozejax.disk.paths import as_path
from clozejax.errors import InputError

log = logging.getLogger(__name__)

# The format allows any multiple of 64. NumPy gives a matrix 128, so this marks a file as ours.
_HEADER_BYTES = 192


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_model(parser)
    shared.add_input(parser)
    parser.add_argument("--out", type=as_path, required=True, metavar="FILE.npy")
    parser.add_argument("--layer", type=int, help="0 is the embeddings (default: -1, the last)")
    parser.add_argument("--pool", choices=["mean", "max", "cls"], help="default: mean")
    parser.add_argument("--normalize", action="store_true", help="scale each vector to length 1")
    parser.add_argument("--prompt", metavar="TEXT", help="put this before each text")
    parser.add_argument(
        "--prompt-name", metavar="NAME", help="or one of the model's own, such as query or document"
    )
    add_share(parser)


def _header(rows: int, width: int, share: Share) -> bytes:
    fields = f"{{'descr': '<f4', 'fortran_order': False, 'shape': ({rows}, {width}), }}"
    if share.count > 1:
        fields += f" # process {share.index} of {share.count}"
    length = _HEADER_BYTES - 10
    return b"\x93NUMPY\x01\x00" + length.to_bytes(2, "little") + f"{fields:{length - 1}}\n".encode()


def _share_in(header: bytes) -> Share:
    comment = re.search(rb"# process (\d+) of (\d+)", header)
    return Share(*map(int, comment.groups())) if comment else Share()


def _check_holds_no_other_share(out: Path, share: Share) -> None:
    """Refuses to replace another process's vectors, as one command line for all of them would."""
    other = _share_in(first_bytes(out, _HEADER_BYTES)) if out.is_file() else share
    if other.count == share.count and other.index != share.index:
        raise InputError(
            f"{out} holds the vectors of process {other.index}. Give each process its own --out."
        )


def _is_ours(path: Path) -> bool:
    header = first_bytes(path, _HEADER_BYTES)
    shape = re.search(rb"\((\d+), (\d+)\)", header)
    return shape is not None and header == _header(int(shape[1]), int(shape[2]), _share_in(header))


def run(arguments: argparse.Namespace) -> None:
    share, rows, width = share_of(arguments), 0, 0
    inputs = shared.existing(arguments.file), ReadOptions.of(vars(arguments)), share
    how = shared.pick(arguments, "layer", "pool", "normalize", "prompt", "prompt_name")
    _check_holds_no_other_share(arguments.out, share)
    with writing(arguments.out, _is_ours, arguments.file) as partial, partial.open("wb") as file:
        file.seek(_HEADER_BYTES)
        for vectors in shared.load_model(arguments).iter_embeddings(*inputs, **how):
            file.write(vectors.tobytes())
            rows, width = rows + len(vectors), vectors.shape[1]
        file.seek(0)
        file.write(_header(rows, width, share))
        _check_holds_no_other_share(arguments.out, share)
    log.info("Wrote %d × %d to %s.", rows, width, arguments.out)
