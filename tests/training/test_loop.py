import pytest

from clozejax.training.loop import usual_seconds


@pytest.mark.parametrize(
    ("steps", "mean"),
    [([9.0, 0.1], 0.1), ([9.0, 0.1, 0.1, 8.0, 0.4], 0.2), ([3.0, 5.0], 4.0), ([0.0], 0.0)],
)
def test_the_time_left_counts_long_rows_but_not_compiling(steps, mean):
    assert usual_seconds(steps) == pytest.approx(mean)
