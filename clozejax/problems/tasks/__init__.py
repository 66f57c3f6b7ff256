"""Fine-tuning tasks. None of them asks which encoder it has."""

from clozejax.problems.tasks.choice import Choice
from clozejax.problems.tasks.classify import Classify
from clozejax.problems.tasks.embed import Embed
from clozejax.problems.tasks.parse import Parse
from clozejax.problems.tasks.qa import QuestionAnswering
from clozejax.problems.tasks.rank import Rank
from clozejax.problems.tasks.regress import Regress
from clozejax.problems.tasks.tag import Tag
from clozejax.problems.tasks.task import Task

TASKS: dict[str, type[Task]] = {
    "classify": Classify,
    "regress": Regress,
    "tag": Tag,
    "choice": Choice,
    "parse": Parse,
    "qa": QuestionAnswering,
    "rank": Rank,
    "embed": Embed,
}
