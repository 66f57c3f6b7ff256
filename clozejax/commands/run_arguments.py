"""The spec and the workdir that a command's arguments name."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from clozejax.spec.keys import RunSpec


def read_run(arguments: argparse.Namespace) -> tuple["RunSpec", Path]:
    from clozejax.spec.reading import default_workdir, typed_values

    # A mistyped key is refused before JAX is imported.
    overrides = typed_values(arguments.overrides)
    from clozejax.spec.resolve import resolve

    spec = resolve(arguments.config, overrides)
    return spec, arguments.workdir or default_workdir(arguments.config)
