"""Pretraining objectives."""

from clozejax.families.family import Encoder
from clozejax.problems.objectives.causal import Causal
from clozejax.problems.objectives.cloze import Bilm, Cloze, Triplet
from clozejax.problems.objectives.masked import Masked
from clozejax.problems.objectives.objective import Objective, ObjectiveSettings
from clozejax.problems.objectives.permutation import Permutation
from clozejax.problems.objectives.streams import Streams
from clozejax.text.layout import Layout

OBJECTIVES: dict[str, type[Objective]] = {
    "cloze": Cloze,
    "bilm": Bilm,
    "triplet": Triplet,
    "masked": Masked,
    "permutation": Permutation,
    "streams": Streams,
    "causal": Causal,
}


def build_objective(encoder: Encoder, layout: Layout, settings: ObjectiveSettings) -> Objective:
    return OBJECTIVES[settings.name](encoder, layout, settings)
