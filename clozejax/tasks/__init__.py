"""Fine-tuning tasks. None of them asks which encoder it has."""

from clozejax.tasks.choice import Choice
from clozejax.tasks.classify import Classify
from clozejax.tasks.parse import Parse
from clozejax.tasks.qa import QuestionAnswering
from clozejax.tasks.rank import Rank
from clozejax.tasks.regress import Regress
from clozejax.tasks.tag import Tag
from clozejax.tasks.task import Task

TASKS: dict[str, type[Task]] = {
    "classify": Classify,
    "regress": Regress,
    "tag": Tag,
    "choice": Choice,
    "parse": Parse,
    "qa": QuestionAnswering,
    "rank": Rank,
}
