import pytest

from clozejax.runs.unrolling import unrolled_if_it_pays
from clozejax.spec.resolve import resolve
from tests import samples


@pytest.mark.parametrize(
    ("steps", "asked", "unrolled"), [(10, None, False), (10**6, None, True), (10**6, False, False)]
)
def test_only_a_long_run_unrolls_its_blocks_unless_the_user_says(steps, asked, unrolled):
    problem = samples.objective(samples.architecture("bert", layers=6))
    spec = resolve("bert:tiny", {}, needs_data=False).changed({"train.unroll": asked})
    assert unrolled_if_it_pays(problem, spec, None, steps).encoder.execution.unroll == unrolled
