"""A published tagger's labels, in whichever spelling and scheme its author used."""

import numpy as np
import pytest

from clozejax.families import build_encoder
from clozejax.io.record import Record
from clozejax.tasks.settings import TaskSettings
from clozejax.tasks.tag.task import Tag
from clozejax.text.vocabulary import train_tokenizer
from tests import samples

WORDS = ["the", "old", "barn", "cat", "owl", "sleeps"]
BIO = "B-place I-place I-place B-pet B-pet O"


@pytest.mark.parametrize("file_is_bio", [True, False])
@pytest.mark.parametrize(
    "tags",
    [
        "B_place I_place I_place B_pet B_pet O",
        "place-B place-I place-I pet-B pet-B O",
        "b.place i.place i.place b.pet b.pet o",
        "B-place M-place E-place S-pet S-pet O",
        "place_B place_M place_E pet_W pet_W 0",
        "B-place I-place L-place U-pet U-pet O",
    ],
)
def test_entities_are_grouped_and_scored_in_any_spelling(tags, file_is_bio):
    tags, labels = tags.split(), tuple(sorted(set(tags.split())))
    tokenizer = train_tokenizer([" ".join(WORDS)], "wordpiece", 60, True)
    encoder = build_encoder(samples.architecture("bert", vocab_size=tokenizer.vocab_size))
    template = tokenizer.template("cls0* A0 sep0 | cls0* A0 sep0 B1 sep1")
    task = Tag(encoder, template, TaskSettings("tag", 64, labels, numbered=True))
    record = {"words": WORDS, "tags": BIO.split() if file_is_bio else tags}
    example = task.reader(known_labels=labels).example(Record(record))
    (instance,) = task.encode(tokenizer, [example])
    answers = np.array([[labels.index(tag), 1.0] for tag in tags])

    prediction = task.decode(example, [(instance, answers)])
    assert prediction["tags"] == tags
    found = [(entity["type"], entity["text"]) for entity in prediction["entities"]]
    assert found == [("place", "the old barn"), ("pet", "cat"), ("pet", "owl")]
    metrics = task.metrics(task).compute([example], [prediction])
    assert (metrics["f1"], metrics["accuracy"]) == (1, 1)
