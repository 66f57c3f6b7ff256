"""Timings that can be compared: contenders take turns, so a drift in the machine meets them all."""

import os
import resource
import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any

import jax

from clozejax.layers.products import einsum

Work = Callable[[], float]
"""Does some work, waits for it, and gives how much that was: tokens, sentences or FLOPs."""


def clock() -> float:
    """Under `taskset -c 0` it is CPU time, commands' too, so other work on the core is left out."""
    if jax.default_backend() != "cpu" or len(os.sched_getaffinity(0)) > 1:
        return time.perf_counter()
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def take_turns(works: Mapping[Any, Work], repeats: int) -> dict[Any, dict[str, Any]]:
    """For each, its rate in every round, and the seconds of a first call that is left out."""
    found: dict[Any, dict[str, Any]] = {name: {"rates": []} for name in works}
    for turn in range(repeats + 1):
        for name, work in works.items():
            start, amount = clock(), work()
            seconds = clock() - start
            if turn:
                found[name]["rates"].append(amount / seconds)
            else:
                found[name]["first_seconds"] = round(seconds, 1)
    for own in found.values():
        own["rate"] = statistics.median(own["rates"])
    return found


def ratio(found: Mapping[str, Any], name: str, *others: str) -> float:
    """The median over the rounds, against whichever of the others is fastest."""
    best = max(others, key=lambda other: found[other]["rate"])
    pairs = zip(found[name]["rates"], found[best]["rates"], strict=True)
    return round(statistics.median(ours / theirs for ours, theirs in pairs), 3)


def summary(found: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: {"rate": float(f"{own['rate']:.4g}"), "first_seconds": own["first_seconds"]}
        for name, own in found.items()
    }


def products(dtype: Any) -> dict[str, Work]:
    """Large square matrix products, in two sizes."""
    product = jax.jit(lambda x: einsum("ab,bc->ac", x, x))

    def work(size: int, count: int) -> Work:
        square = jax.random.normal(jax.random.key(0), (size, size), dtype)

        def multiply() -> float:
            for _ in range(count):
                result = product(square)
            result.block_until_ready()
            return count * 2 * size**3

        return multiply

    base = 1024 if jax.default_backend() == "cpu" else 4096
    return {f"products {size}": work(size, count) for size, count in ((base, 32), (2 * base, 4))}
