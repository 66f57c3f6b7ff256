"""The parts that a plug-in builds an objective, a family or a task from."""

from clozejax.families.family import Encoder, Family, WordHead, Work, block_weights
from clozejax.io.record import Record
from clozejax.layers.architecture import (
    Architecture,
    Batch,
    ClassTokenArchitecture,
    Features,
    Params,
)
from clozejax.layers.attention import AttentionInputs
from clozejax.layers.basic import Layer, Pooler, gather
from clozejax.layers.dropout import dropout_seeds
from clozejax.layers.fused import MaskSpec
from clozejax.layers.positions import absolute_sinusoids
from clozejax.layers.stack import Stack
from clozejax.objectives.cloze import Cloze
from clozejax.objectives.masked import Masked
from clozejax.objectives.objective import Objective
from clozejax.problem import Term
from clozejax.spec.keys import Key
from clozejax.tasks.classify.reader import ClassifyReader
from clozejax.tasks.heads import Head
from clozejax.tasks.metrics import Metrics
from clozejax.tasks.pooled import PooledTask
from clozejax.tasks.reader import Example, Reader
from clozejax.tasks.regress import RegressReader
from clozejax.tasks.task import Instance, Task, TaskDefaults, is_example, sum_losses

__all__ = [
    "Architecture",
    "AttentionInputs",
    "Batch",
    "ClassTokenArchitecture",
    "ClassifyReader",
    "Cloze",
    "Encoder",
    "Example",
    "Family",
    "Features",
    "Head",
    "Instance",
    "Key",
    "Layer",
    "MaskSpec",
    "Masked",
    "Metrics",
    "Objective",
    "Params",
    "PooledTask",
    "Pooler",
    "Reader",
    "Record",
    "RegressReader",
    "Stack",
    "Task",
    "TaskDefaults",
    "Term",
    "WordHead",
    "Work",
    "absolute_sinusoids",
    "block_weights",
    "dropout_seeds",
    "gather",
    "is_example",
    "sum_losses",
]
