"""Builds the forms in which `transformers`' models compete.

`eager` and `compiled` are what its users run. Their products go through MKL, which is slow on AMD's
processors, so on a CPU `onednn` shows what is left of a lead when the peer has a faster library.
"""

import copy
import functools
from typing import Any

import torch

from benchmarks.environment import Environment
from benchmarks.speed.timing import Timing, Work, ratio


def _onednn_linear(layer: torch.nn.Linear, x: torch.Tensor) -> torch.Tensor:
    flat = x.reshape(-1, x.shape[-1]).to_mkldnn()
    product = torch.nn.functional.linear(flat, layer.weight, layer.bias)
    return product.to_dense().view(*x.shape[:-1], -1)


def compile_model(model: torch.nn.Module, env: Environment, dynamic: bool) -> Any:
    """Applies `torch.compile`, except with `--tiny`, where it would take most of the time."""
    return model if env.is_tiny else torch.compile(model, dynamic=dynamic)


def forms(model: Any, env: Environment, dynamic: bool) -> dict[str, Any]:
    # Past a few recompilations of the same code, a compiled model would silently run eagerly.
    torch.compiler.reset()
    models = {"eager": model, "compiled": compile_model(copy.deepcopy(model), env, dynamic)}
    if model.device.type == "cpu" and model.dtype == torch.float32:
        models["onednn"] = copy.deepcopy(model)
        for layer in models["onednn"].modules():
            if isinstance(layer, torch.nn.Linear):
                layer.forward = functools.partial(_onednn_linear, layer)
    return models


def leads(timings: dict[str, Timing], name: str) -> dict[str, float]:
    """Returns one contender's rate over that of the peer's fastest usual form, and of `onednn`."""
    usual = [form for form in timings if form.startswith(("eager", "compiled"))]
    ratios = {f"{name} / peer": ratio(timings, name, *usual)}
    if "onednn" in timings:
        ratios[f"{name} / onednn"] = ratio(timings, name, "onednn")
    return ratios


def matrix_products(size: int) -> dict[str, Work]:
    """Returns a product of square matrices in each of PyTorch's libraries for a CPU."""

    def multiply(square: torch.Tensor) -> float:
        for _ in range(4):
            torch.nn.functional.linear(square, square)
        return 4 * 2 * len(square) ** 3

    square = torch.randn(size, size)
    kinds = {"MKL": square, "oneDNN": square.to_mkldnn()}
    return {f"products {name}": functools.partial(multiply, x) for name, x in kinds.items()}
