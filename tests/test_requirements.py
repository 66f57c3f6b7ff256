"""The declared requirements admit the releases that work, and none that are known not to."""

import tomllib

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.samples import ROOT

DECLARED = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
PINNED = [x for x in (ROOT / "constraints.txt").read_text().splitlines() if x[0] != "#"]


def admits(lines, name, version, python):
    return all(
        version in requirement.specifier
        for requirement in map(Requirement, lines)
        if canonicalize_name(requirement.name) == name
        and (not requirement.marker or requirement.marker.evaluate({"python_version": python}))
    )


def test_the_ml_dtypes_that_jax_0_12_2_needs_is_admitted_where_that_jax_runs():
    assert admits(DECLARED + PINNED, "ml-dtypes", "0.7.0", python="3.12")
    assert not admits(DECLARED, "ml-dtypes", "0.7.0", python="3.11")


def test_no_calamine_is_admitted_that_panics_on_a_large_date_or_duration():
    assert not any(admits(DECLARED, "python-calamine", x, "3.11") for x in ("0.4.0", "0.5.0"))
