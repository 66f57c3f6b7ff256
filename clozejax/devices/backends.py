"""Which of JAX's backends a process has, and options for their compilers."""

import jax


def chosen_platforms() -> list[str]:
    """Returns the platforms that `JAX_PLATFORMS` limits JAX to, and none if it is not set."""
    return [name for name in (jax.config.jax_platforms or "").split(",") if name]  # type: ignore[attr-defined]


def keep_cpu_backend() -> None:
    """Adds the CPU to the chosen platforms, as the last. Call it before JAX finds its devices."""
    if (platforms := chosen_platforms()) and "cpu" not in platforms:
        jax.config.update("jax_platforms", ",".join([*platforms, "cpu"]))


def untuned() -> dict[str, int]:
    """Returns compiler options for a program that runs once, whose tuning would never pay."""
    return {"xla_gpu_autotune_level": 0} if jax.default_backend() == "gpu" else {}
