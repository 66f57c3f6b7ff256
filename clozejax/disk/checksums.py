"""Checksums against damage and mix-ups. CRC-32 is several times quicker than a hash."""

import functools
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any


def checksum(blocks: Iterable[Any]) -> str:
    """Of bytes or contiguous arrays, end to end."""
    return f"{functools.reduce(lambda total, block: zlib.crc32(block, total), blocks, 0):08x}"


def file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return checksum(iter(lambda: file.read(2**22), b""))
