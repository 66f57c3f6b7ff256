"""The spec and the workdir that a command's arguments name."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from clozejax.spec.keys import RunSpec


def read_run(arguments: argparse.Namespace) -> tuple["RunSpec", Path]:
    from clozejax.spec.reading import default_workdir
    from clozejax.spec.resolve import resolve

    spec = resolve(arguments.config, arguments.overrides)
    return spec, arguments.workdir or default_workdir(arguments.config)
