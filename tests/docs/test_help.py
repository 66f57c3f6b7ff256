"""Each `--help` ends with an example that the command takes."""

import itertools
import shlex

import pytest

from clozejax.main import COMMANDS, _parse, main
from clozejax.spec.resolve import resolve


@pytest.mark.parametrize("name", [None, *COMMANDS])
def test_help_ends_with_an_example_that_parses(name, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([name, "--help"] if name else ["--help"])
    _, example = capsys.readouterr().out.split("\nexample:\n")
    (line,) = example.replace("\\\n", "").splitlines()
    program, *words = itertools.takewhile(">".__ne__, shlex.split(line))
    command, arguments = _parse(words)
    assert (program, command.__name__) == ("clozejax", f"clozejax.cli.{name or 'train'}")
    if "config" in arguments:
        resolve(arguments.config, arguments.overrides, needs_data=False, needs_model=False)
