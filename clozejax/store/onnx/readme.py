"""Writes the README of an exported folder: code that runs it, and what its outputs mean."""

import textwrap
from typing import Any, NamedTuple

from clozejax.store.onnx.signature import Signature
from clozejax.tasks.settings import one_window_note

_TEXTS = ["The film was wonderful .", "Maria lives in Lisbon ."]
_PAIRS = [("Where does Maria live?", text) for text in _TEXTS]
_FIELDS = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
_FIND_WORDS = """\
words = [[-1 if b else text[:a[1]].count(" ") for a, b in zip(row.offsets, row.special_tokens_mask)]
         for text, row in zip(texts, rows)]
starts = (np.diff(words, prepend=-1) > 0).astype(np.int64)  # 1 at each word's first piece"""
# For these, a text that is cut would lose some of its results.
_READ_WHOLE = ("scores", "tokens", "chain", "chart", "ends", "beam")
_CHECK_LENGTH = 'assert not any(row.overflowing for row in rows), "Split the texts: one was cut."'
_WORDS = "Put one space between words, as the training data parted them."
_SPANS = "Positions outside the context and the class token have -1e9."


class _Form(NamedTuple):
    meaning: str
    code: str
    """What follows the run, whose results are in `found`."""
    left_out: str = ""


_FORMS = {
    "vectors": _Form(
        "`sentence_embedding` is each text's vector, and `last_hidden_state` each token's.",
        'print(found["sentence_embedding"])',
    ),
    "states": _Form(
        "`last_hidden_state` is each token's vector.",
        'print(found["last_hidden_state"])',
        "There is no sentence_embedding, since clozejax cannot follow this model's own pooling.",
    ),
    "scores": _Form(
        "`token_logprobs` is the log-probability of each token given the others, and 0 for special "
        "tokens. `sentence_embedding` is each text's vector, and `last_hidden_state` each token's.",
        'print(found["token_logprobs"].sum(1))',
    ),
    "label": _Form(
        "`logits` has a column for each label. Their softmax gives the probabilities.",
        'print([about["labels"][best] for best in found["logits"].argmax(1)])',
    ),
    "labels": _Form(
        "`logits` has a column for each label, which applies if that is above 0.",
        'print([[x for x, y in zip(about["labels"], row) if y > 0] for row in found["logits"]])',
    ),
    "number": _Form(
        "`logits` is a regression's value, or the score of a document or of an option. Give each "
        "candidate its own row, paired with the query or the context.",
        'print(found["logits"][:, 0])',
    ),
    "probability": _Form(
        "The sigmoid of `logits` is each row's score.",
        'print(1 / (1 + np.exp(-found["logits"][:, 0])))',
    ),
    "tokens": _Form(
        f"`logits` has a column for each label. A word's are those of its first piece. {_WORDS}",
        'print([about["labels"][best] for best in found["logits"][1, starts[1] > 0].argmax(1)])',
    ),
    "chain": _Form(
        "`logits` holds each word's emissions at its pieces. `transitions[a, b]` scores label b "
        f"after label a, and its last row and column are the sentence's edges. {_WORDS}",
        """\
moves, (first, *rest) = found["transitions"], found["logits"][1, starts[1] > 0]
best, paths = moves[-1, :-1] + first, [[label] for label in about["labels"]]
for word in rest:
    totals = best[:, None] + moves[:-1, :-1] + word
    best, paths = totals.max(0), [paths[a] + [b] for a, b in zip(totals.argmax(0), about["labels"])]
print(paths[(best + moves[:-1, -1]).argmax()])""",
        "The graph gives the CRF's scores, not its tags. The README's code decodes them.",
    ),
    "chart": _Form(
        "`logits[row, a, b]` scores each label for the words from a up to b. Label 0 is no "
        "constituent, and the best tree has the highest sum. `tag_logits[row, a]` scores the "
        f"`tags` for word a. {_WORDS}",
        """\
best = found["logits"][1].argmax(-1)
print([(int(a), int(b), about["labels"][best[a, b]]) for a, b in np.argwhere(best)])""",
        "The graph gives the scores of spans, not a tree. Finding the best tree takes CKY.",
    ),
    "ends": _Form(
        "A row is a question and its context. `logits[..., 0]` scores each token as the answer's "
        f"first, and `logits[..., 1]` as its last. {_SPANS}",
        """\
(first, last), row = found["logits"][1].T, rows[1]
totals = np.where(np.array(row.sequence_ids)[:, None] == 1, first[:, None] + last, -np.inf)
a, b = max(((a, b) for a, b in np.ndindex(totals.shape) if 0 <= b - a < 50 and row.sequence_ids[b]),
           key=totals.__getitem__)
print(texts[1][1][row.offsets[a][0] : row.offsets[b][1]])""",
        "The graph gives the scores of starts and ends. The README's code picks the answer.",
    ),
    "beam": _Form(
        "A row is a question and its context. `logits` scores each token as the answer's first, "
        "`starts` has the five best, and `end_logits` scores the last token given each of those. "
        f"`null_logits` is the log-odds that there is no answer. {_SPANS}",
        """\
a, row = found["starts"][1, 0], rows[1]
b = max((b for b in range(a, min(a + 50, len(row))) if row.sequence_ids[b]),
        key=found["end_logits"][1, 0].__getitem__)
print(texts[1][1][row.offsets[a][0] : row.offsets[b][1]])""",
        "The graph gives the scores of starts and ends. The README's code picks an answer.",
    ),
}


def left_out(signature: Signature) -> str:
    """Says what the graph leaves for its caller to compute, if anything."""
    if signature.windows:
        return one_window_note(signature.max_length)
    return _FORMS[signature.kind].left_out


def _code(signature: Signature, record: dict[str, Any]) -> str:
    form, prompt = _FORMS[signature.kind], signature.pooling.prompt if signature.pooling else ""
    texts = ascii(_PAIRS if signature.texts > 1 else [prompt + text for text in _TEXTS])
    expressions = {name: f"[row.{field} for row in rows]" for name, field in _FIELDS.items()}
    if signature.pooling:
        unpooled = signature.prompt_lengths.get(signature.pooling.default_prompt_name or "", 0)
        expressions["prompt_mask"] = (
            f"[[int(at < {unpooled}) for at in range(len(row))] for row in rows]"
        )
    feed = ",\n        ".join(
        f'"{name}": {expressions.get(name, "starts")}' for name in record["inputs"]
    )
    lines = [
        "import json, numpy as np, onnxruntime, tokenizers",
        'about = json.load(open("export.json", encoding="utf-8"))',
        'session = onnxruntime.InferenceSession("model.onnx")',
        'tokenizer = tokenizers.Tokenizer.from_file("tokenizer.json")',
        "tokenizer.enable_padding()",
        "tokenizer.encode_special_tokens = True  # the name of a special token stays text",
        f"rows = tokenizer.encode_batch(texts := {texts})",
    ]
    if signature.kind in _READ_WHOLE:
        lines.append(_CHECK_LENGTH)
    if signature.kind in ("tokens", "chain", "chart"):
        lines.append(_FIND_WORDS)
    lines += [
        f"feed = {{{feed}}}",
        'found = dict(zip(about["outputs"], session.run(None, feed)))',
        form.code,
    ]
    return "\n".join(lines)


def readme(signature: Signature, record: dict[str, Any]) -> str:
    form = _FORMS[signature.kind]
    shapes = [
        f"| {side[:-1]} | `{name}` | {' × '.join(map(str, shape))} |"
        for side in ("inputs", "outputs")
        for name, shape in record[side].items()
    ]
    notes = [
        f"{form.meaning} {left_out(signature)}",
        f"Inputs are int64, and may be padded on either side. The tokenizer cuts a row to "
        f"{signature.max_length} tokens. The weights are {record['weights']}. `export.json` has "
        "any labels and prompts, and how far each output was from clozejax's own on a few texts.",
    ]
    if signature.pooling and (signature.pooling.query_length or signature.pooling.document_length):
        notes.append(
            f"A query is cut to {record['query_length']} tokens, and a document to "
            f"{record['document_length']}. Before you encode either, call "
            f"`tokenizer.enable_truncation(LENGTH, direction={record['truncation_side']!r})`."
        )
    if signature.prompt_lengths:
        notes.append(
            "A prompt is not pooled. `prompt_mask` is 1 at a sequence's first tokens, as many as "
            "`prompt_lengths` in `export.json` gives for the prompt that you put before the text."
        )
    parts = [
        "# An ONNX model from clozejax",
        # Release 1 of tokenizers has another interface.
        'Run `pip install onnxruntime "tokenizers<1"`, and then this, in this folder:',
        f"```python\n{_code(signature, record)}\n```",
        "\n".join(["| | name | shape |", "|---|---|---|", *shapes]),
        *(textwrap.fill(note, 100) for note in notes),
    ]
    return "\n\n".join(parts) + "\n"
