"""Converts weights between the flat names of `transformers` and our tree of stacked blocks."""

from collections.abc import Container, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from clozejax.families.published import BLOCK, CLASSIFIER, HFMapping, Names
from clozejax.layers.architecture import ClassTokenArchitecture

Arrays = dict[str, np.ndarray]

# Each kind of layer has two weights: the suffix of the name in `transformers`, the suffix of our
# path, and the form of the conversion.
_LAYERS = {
    "dense": [(".weight", "/kernel", "transposed"), (".bias", "/bias", "")],
    "rotary": [(".weight", "/kernel", "transposed_pairs"), (".bias", "/bias", "pairs")],
    "norm": [(".weight", "/scale", ""), (".bias", "/bias", "")],
    "upright": [(".weight", "/kernel", ""), (".bias", "/bias", "")],
}
_LAYERS["later_norm"] = _LAYERS["norm"]


class Link(NamedTuple):
    """Ties weights of `transformers`, by name, to ours, by path."""

    names: list[str]
    """One name or, for a stacked weight, one for each block that has it."""
    paths: list[str]
    """One path, or several if `transformers` stores those weights side by side as one."""
    form: str
    """How the array is reshaped or transposed on the way. See `_to_ours`."""
    unused: np.ndarray | None = None
    """The filler in our stack for a first block that has no such weight."""

    @property
    def stacked(self) -> bool:
        return self.paths[0].startswith(BLOCK)


def links(names: Names, architecture: ClassTokenArchitecture, prefix: str = "") -> Iterator[Link]:
    """Expands a table of names into one link for each weight."""
    for name, target in names.items():
        path, _, form = target.partition(" ")
        folder, slash, leaves = path.rpartition("/")
        skipped = int(form == "later_norm")
        for name_end, path_end, leaf_form in _LAYERS.get(form, [("", "", form)]):
            if path_end == "/bias" and not architecture.bias and target != CLASSIFIER:
                continue
            blocks = range(skipped, architecture.layers if "{}" in name else 1)
            hf_names = [prefix + name.format(block) + name_end for block in blocks]
            paths = [folder + slash + leaf + path_end for leaf in leaves.split(",")]
            unused = (
                np.full(architecture.width, path_end == "/scale", np.float32) if skipped else None
            )
            yield Link(hf_names, paths, leaf_form, unused)


def encoder_links(
    mapping: HFMapping, architecture: ClassTokenArchitecture, prefix: str, paths: Container[str]
) -> list[Link]:
    """Returns the links of those encoder weights that a model with these `paths` has."""
    return [link for link in links(mapping.encoder, architecture, prefix) if link.paths[0] in paths]


def head_names(mapping: HFMapping, head: str, architecture: ClassTokenArchitecture) -> Names:
    """Returns a head's table of names, with the output layer if that is not tied."""
    names = (mapping.heads | mapping.task_heads)[head]
    if head not in mapping.heads or architecture.tied_output:
        return names
    bias = {f"{mapping.decoder}.bias": "head/bias"} if "head/bias" in names.values() else {}
    return names | {f"{mapping.decoder}.weight": "head/output_embedding"} | bias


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
    """Converts tensors by their names in `transformers` to arrays by our paths."""
    arrays = {}
    for link in table:
        parts = [_to_ours(tensors[name], link.form, heads) for name in link.names]
        parts = parts if link.unused is None else [link.unused, *parts]
        array = np.stack(parts) if link.stacked else parts[0]
        for path, part in zip(link.paths, np.array_split(array, len(link.paths), -1), strict=True):
            arrays[path] = np.ascontiguousarray(part, np.float32)
    return arrays


def to_tensors(arrays: Mapping[str, np.ndarray], table: list[Link], heads: int) -> Arrays:
    """Converts arrays by our paths to tensors by their names in `transformers`."""
    tensors = {}
    for link in table:
        array = np.concatenate([arrays[path] for path in link.paths], -1)
        parts = list(array) if link.stacked else [array]
        if link.stacked and link.unused is not None:
            parts = parts[1:]
        for name, part in zip(link.names, parts, strict=True):
            tensors[name] = np.ascontiguousarray(_to_theirs(part, link.form, heads))
    return tensors
