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
    from clozejax.runs.workdir import Workdir
    from clozejax.spec.resolve import resolve

    workdir = arguments.workdir or default_workdir(arguments.config)
    return resolve(arguments.config, overrides, stored=Workdir(workdir).stored_values()), workdir


def read_sweep(arguments: argparse.Namespace) -> tuple["RunSpec", Path]:
    from clozejax.spec.reading import default_workdir, typed_values

    overrides = typed_values(arguments.overrides)
    from clozejax.runs.sweep import stored_values
    from clozejax.spec.resolve import resolve

    default = default_workdir(arguments.config)
    workdir = arguments.workdir or default.with_name(f"{default.name}-sweep")
    return resolve(arguments.config, overrides, stored=stored_values(workdir)), workdir
