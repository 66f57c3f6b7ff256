"""A small labelled set for each task, in the words that the tests' tokenizers know."""

import itertools
import json

from tests.samples import PLACES, SOUNDS

CASES = list(itertools.product(SOUNDS, PLACES))
PETS = ("cat", "dog")


def _record(task, animal, place):
    sound, animals = SOUNDS[animal], list(SOUNDS)
    text, words = f"The {animal} {sound} {place}.", ["The", animal, sound, *place.split(), "."]
    first, *rest = place.split()
    if task == "classify":
        return {"text": text, "label": "pet" if animal in PETS else animal}
    if task == "several":
        return {"text": text, "label": ["pet"] * (animal in PETS) + ["late"] * ("night" in place)}
    if task == "regress":
        return {
            "text": f"The {animal}",
            "text_pair": place,
            "label": 1000 + 50 * animals.index(animal),
        }
    if task == "tag":
        return {"words": words, "tags": ["O", "S-WHO", "O", "B-AT", *["I-AT"] * len(rest), "O"]}
    if task == "choice":
        options = [f"The {animal}", *PLACES[: 1 + len(first) % 2]]
        label = len(place) % len(options)
        options[0], options[label] = options[label], options[0]
        return {"text": f"The {animal} {place}", "options": options, "label": label}
    if task == "parse":
        inner = " ".join(f"(N {word})" for word in rest)
        phrase = f"(VP (V {sound}) (PP (P {first}) (NP {inner})))"
        return {"tree": f"(ROOT (S (NP-SBJ (D The) (N {animal})) (X {phrase}) (. .)))"}
    if task == "qa":
        # The answer lies beyond the first window.
        context = "  ".join(["all day " * 12, text])
        answers = [{"text": f"{animal} {sound}", "answer_start": context.index(animal)}]
        if place == PLACES[0]:
            context, answers = "all day " * 3, []
        return {
            "id": f"{animal}/{place}",
            "question": "The",
            "context": context,
            "answers": answers,
        }
    ids = {"query_id": place, "query": f"The cat {place}", "doc_id": animal}
    return ids | {"text": text, "label": int(animal == "cat")}


def records(task):
    return [_record(task, animal, place) for animal, place in CASES]


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path


def arguments(task, start, data, workdir, **changes):
    keys = {
        "init_from": start,
        "data.train": data,
        "data.valid": data,
        "data.max_length": 24,
        "train.batch_size": 20,
        "train.steps": 120,
        "train.eval_every": 60,
        "train.log_every": 1,
        "optimizer.learning_rate": 5e-3,
        "optimizer.head_rate": 5e-3,
    }
    keys |= {name.replace("__", "."): value for name, value in changes.items()}
    flags = [f"--config.{name}={value}" for name, value in keys.items() if value is not None]
    preset = f"finetune:{'classify' if task == 'several' else task}"
    return ["--config", preset, "--workdir", str(workdir), *flags]
