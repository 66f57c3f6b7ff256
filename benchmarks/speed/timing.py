"""Times contenders in turns, so that a drift in the machine's speed affects them all alike."""

import os
import resource
import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax

from clozejax.layers.products import einsum

Work = Callable[[], float]
"""Does some work, waits for it, and returns how much that was: tokens, sentences or FLOPs."""


class Timing(NamedTuple):
    rates: list[float]
    """The work done in a second, in each round."""
    first_seconds: float
    """The time of a first call, which compiles and is in no round."""

    @property
    def rate(self) -> float:
        return statistics.median(self.rates)


def clock() -> float:
    """Returns wall time or, on one core, the CPU time of this process and its commands."""
    if jax.default_backend() != "cpu" or len(os.sched_getaffinity(0)) > 1:
        return time.perf_counter()
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def take_turns(works: Mapping[str, Work], repeats: int) -> dict[str, Timing]:
    timings = {}
    for turn in range(repeats + 1):
        for name, work in works.items():
            start, amount = clock(), work()
            seconds = clock() - start
            if turn == 0:
                timings[name] = Timing([], round(seconds, 1))
            else:
                timings[name].rates.append(amount / seconds)
    return timings


def ratio(timings: Mapping[str, Timing], name: str, *others: str) -> float:
    """Returns the median over the rounds of one's rate over that of the fastest of the others."""
    fastest = max(others, key=lambda other: timings[other].rate)
    pairs = zip(timings[name].rates, timings[fastest].rates, strict=True)
    return round(statistics.median(ours / theirs for ours, theirs in pairs), 3)


def summary(timings: Mapping[str, Timing]) -> dict[str, Any]:
    return {
        name: {"rate": float(f"{timing.rate:.4g}"), "first_seconds": timing.first_seconds}
        for name, timing in timings.items()
    }


def matrix_products(dtype: Any, size: int) -> dict[str, Work]:
    """Returns products of square matrices of this size, and of twice this size."""
    product = jax.jit(lambda x: einsum("ab,bc->ac", x, x))

    def work(size: int, count: int) -> Work:
        square = jax.random.normal(jax.random.key(0), (size, size), dtype)

        def multiply() -> float:
            for _ in range(count):
                result = product(square)
            result.block_until_ready()
            return count * 2 * size**3

        return multiply

    return {f"products {size}": work(size, 32), f"products {2 * size}": work(2 * size, 4)}
