"""Fine-tuning tasks. None of them asks which encoder it has."""

from clozejax.tasks.choice.task import Choice
from clozejax.tasks.classify.task import Classify
from clozejax.tasks.embed.task import Embed
from clozejax.tasks.parse.task import Parse
from clozejax.tasks.qa.task import QuestionAnswering
from clozejax.tasks.rank.task import Rank
from clozejax.tasks.regress import Regress
from clozejax.tasks.tag.task import Tag
from clozejax.tasks.task import AnyTask

TASKS: dict[str, type[AnyTask]] = {
    "classify": Classify,
    "regress": Regress,
    "tag": Tag,
    "choice": Choice,
    "parse": Parse,
    "qa": QuestionAnswering,
    "rank": Rank,
    "embed": Embed,
}
