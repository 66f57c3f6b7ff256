"""The forms in which `transformers`' models compete.

`eager` and `compiled` are what its users run. Their products go through MKL, which is slow on AMD's
processors, so on a CPU `onednn` shows what is left of a lead when the peer has a faster library.
"""

import copy
import functools
from typing import Any

import torch
from timing import Work, ratio


def _onednn_linear(layer: torch.nn.Linear, x: torch.Tensor) -> torch.Tensor:
    flat = x.reshape(-1, x.shape[-1]).to_mkldnn()
    product = torch.nn.functional.linear(flat, layer.weight, layer.bias)
    return product.to_dense().view(*x.shape[:-1], -1)


def forms(model: torch.nn.Module, dynamic: bool) -> dict[str, Any]:
    # Past a few recompilations of the same code, a compiled model would silently run eagerly.
    torch.compiler.reset()
    found = {"eager": model, "compiled": torch.compile(copy.deepcopy(model), dynamic=dynamic)}
    if model.device.type == "cpu" and model.dtype == torch.float32:
        found["onednn"] = copy.deepcopy(model)
        for layer in found["onednn"].modules():
            if isinstance(layer, torch.nn.Linear):
                layer.forward = functools.partial(_onednn_linear, layer)
    return found


def leads(found: dict[str, Any], name: str) -> dict[str, float]:
    usual = [form for form in found if form.startswith(("eager", "compiled"))]
    rivals = {"peer": usual} | ({"onednn": ["onednn"]} if "onednn" in found else {})
    return {f"{name} / {rival}": ratio(found, name, *own) for rival, own in rivals.items()}


def products() -> dict[str, Work]:
    """A large matrix product in each of PyTorch's libraries for a CPU."""

    def multiply(square: torch.Tensor) -> float:
        for _ in range(4):
            torch.nn.functional.linear(square, square)
        return 4 * 2 * len(square) ** 3

    square = torch.randn(2048, 2048)
    kinds = {"MKL": square, "oneDNN": square.to_mkldnn()}
    return {f"products {name}": functools.partial(multiply, x) for name, x in kinds.items()}
