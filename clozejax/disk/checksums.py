"""Computes checksums against damage and mix-ups. CRC-32 is several times quicker than a hash."""

import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np


def checksum(blocks: Iterable["bytes | np.ndarray"]) -> str:
    """Returns the CRC-32 of bytes or contiguous arrays, joined end to end."""
    total = 0
    for block in blocks:
        total = zlib.crc32(block, total)  # type: ignore[arg-type]
    return f"{total:08x}"


def file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return checksum(iter(lambda: file.read(2**22), b""))
