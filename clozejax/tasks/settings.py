"""What a fine-tuned model remembers of its task. Tasks and the saved formats both read it."""

import dataclasses
import math
from typing import Any

import numpy as np

from clozejax.text.word_splitter import WordSplitter

Label = str | int | float | bool


@dataclasses.dataclass(frozen=True)
class Columns:
    """The names of an example's fields. An empty one is looked for under the usual names."""

    text: str = ""
    pair: str = ""
    label: str = ""
    texts: int = 0
    """1 for single texts, 2 for pairs, and 0 for whichever a record has."""
    labels: tuple[str, ...] = ()
    """The names of labels that are given by number or as a row of flags, in order."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "labels", tuple(self.labels))


@dataclasses.dataclass(frozen=True)
class TaskSettings:
    name: str
    max_length: int
    labels: tuple[Label, ...] = ()
    """In the order of the head's outputs, and spelt as the training data first had them."""
    numbered: bool = False
    """A file may give a label by its index, as those that published heads were trained on do."""
    multi_label: bool = False
    share: float = 0.5
    """With several labels, the probability that a new head gives each: how many of them apply."""
    columns: Columns = dataclasses.field(default_factory=Columns)
    head: str = "linear"
    frozen: bool = False
    windows: bool = False
    """Whether a classifier reads all of a long text, in windows. Otherwise it truncates."""
    temperature: float = 1.0
    """A classifier's logits are divided by this, which calibrates its probabilities."""
    centre: float = 0.0
    spread: float = 1.0
    """A regression's head predicts (target - centre) / spread."""
    bounds: tuple[float, ...] = ()
    """Its lowest and highest training target."""
    sigmoid: bool = False
    """A published cross-encoder's score goes through a sigmoid."""
    tags: tuple[str, ...] = ()
    root: str = "TOP"
    """A parser's parts of speech, and what its treebank calls the bracket round a whole tree."""
    null_threshold: float | None = None
    """How far "no answer" must outscore the best span. None: every question has an answer."""
    parting: WordSplitter = dataclasses.field(default_factory=WordSplitter)
    """How a tagger splits raw text into words."""
    options: dict[str, Any] = dataclasses.field(default_factory=dict, hash=False)
    """The values of the config keys that a plug-in's task brings."""

    def activate(self, output: float) -> float:
        """Returns a head's one output as a published model gives it."""
        return math.exp(-np.logaddexp(0, -output)) if self.sigmoid else output

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> "TaskSettings":
        def frozen(values: dict[str, Any]) -> dict[str, Any]:
            return {k: tuple(v) if isinstance(v, list) else v for k, v in values.items()}

        columns, parting = values["columns"], values["parting"]
        fields = frozen(values)
        fields.update(columns=Columns(**frozen(columns)), parting=WordSplitter.from_json(parting))
        return cls(**fields)


def one_window_note(max_length: int) -> str:
    """Says how the export of a classifier with `windows` differs from it."""
    return (
        f"The export reads one window of {max_length} tokens, where clozejax reads all of a longer "
        "text. So their results can differ for such a text."
    )
