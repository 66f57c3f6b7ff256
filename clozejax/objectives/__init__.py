"""The pretraining objectives, by name."""

from clozejax.families.family import Encoder
from clozejax.objectives.causal import Causal
from clozejax.objectives.cloze import Bilm, Cloze, Triplet
from clozejax.objectives.masked import Masked
from clozejax.objectives.objective import Objective, ObjectiveSettings
from clozejax.objectives.permutation import Permutation
from clozejax.objectives.streams import Streams
from clozejax.text.template import Template

OBJECTIVES: dict[str, type[Objective]] = {
    "cloze": Cloze,
    "bilm": Bilm,
    "triplet": Triplet,
    "masked": Masked,
    "permutation": Permutation,
    "streams": Streams,
    "causal": Causal,
}


def build_objective(encoder: Encoder, template: Template, settings: ObjectiveSettings) -> Objective:
    return OBJECTIVES[settings.name](encoder, template, settings)
