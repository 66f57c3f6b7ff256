"""Converting weights between their flat names and our stacked tree, by a family's name table."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from clozejax.families.published import Names, Published
from clozejax.layers.architecture import ClassTokenArchitecture

Arrays = dict[str, np.ndarray]

# What a layer's form expands to: the end of their name, the end of our path, and its own form.
_LAYERS = {
    "dense": [(".weight", "/kernel", "transposed"), (".bias", "/bias", "")],
    "rotary": [(".weight", "/kernel", "transposed_pairs"), (".bias", "/bias", "pairs")],
    "norm": [(".weight", "/scale", ""), (".bias", "/bias", "")],
}


class Link(NamedTuple):
    names: list[str]
    """One name or, for a stacked weight, one for each block."""
    path: str
    form: str

    @property
    def stacked(self) -> bool:
        return self.path.startswith("stack/")


def links(names: Names, shape: ClassTokenArchitecture, prefix: str = "") -> Iterator[Link]:
    for name, target in names.items():
        path, _, form = target.partition(" ")
        for name_end, path_end, own_form in _LAYERS.get(form, [("", "", form)]):
            blocks = range(shape.layers if "{}" in name else 1)
            spelt = [prefix + name.format(block) + name_end for block in blocks]
            yield Link(spelt, path + path_end, own_form)


def head_names(family: Published, head: str, shape: ClassTokenArchitecture) -> Names:
    names = (family.heads | family.task_heads)[head]
    if "head/bias" in names.values() and not shape.tied_output:
        return names | {
            f"{family.decoder}.weight": "head/output_embedding",
            f"{family.decoder}.bias": "head/bias",
        }
    return names


def _to_ours(x: np.ndarray, form: str, heads: int) -> np.ndarray:
    if form.endswith("pairs"):
        # They turn neighbouring channels together, and we turn channels half a head apart.
        x = x.reshape(heads, -1, 2, *x.shape[1:]).swapaxes(1, 2).reshape(x.shape)
    if form in ("to_heads", "from_heads", "row"):
        x = x.reshape(len(x), -1)
    return x.T if form.startswith(("transposed", "from_heads")) else x


def _to_theirs(x: np.ndarray, form: str, heads: int) -> np.ndarray:
    if form.startswith(("transposed", "from_heads")):
        x = x.T
    if form in ("to_heads", "from_heads", "row"):
        x = x.reshape(len(x), 1 if form == "row" else heads, -1)
    if form.endswith("pairs"):
        x = x.reshape(heads, 2, -1, *x.shape[1:]).swapaxes(1, 2).reshape(x.shape)
    return x


def to_paths(tensors: Mapping[str, np.ndarray], table: list[Link], heads: int) -> Arrays:
    arrays = {}
    for link in table:
        parts = [_to_ours(tensors[name], link.form, heads) for name in link.names]
        array = np.stack(parts) if link.stacked else parts[0]
        arrays[link.path] = np.ascontiguousarray(array, np.float32)
    return arrays


def to_tensors(arrays: Mapping[str, np.ndarray], table: list[Link], heads: int) -> Arrays:
    tensors = {}
    for link in table:
        parts = arrays[link.path] if link.stacked else [arrays[link.path]]
        for name, part in zip(link.names, parts, strict=True):
            tensors[name] = np.ascontiguousarray(_to_theirs(part, link.form, heads))
    return tensors
