"""Shows a confusion matrix beside the model's most confident mistakes."""

from clozejax.disk.json_text import JsonObject
from clozejax.report.page import Markup, element, table

_SIDE_BY_SIDE = "display:flex;flex-wrap:wrap;gap:1em 2.5em;align-items:flex-start"
_CELL = "padding:.1em .3em;min-width:1.3em;text-align:center;border:1px solid #e1e5ea"
_UPRIGHT = "writing-mode:vertical-rl;transform:rotate(180deg)"
_RIGHT, _WRONG = "11,107,58", "194,59,75"
_LONGEST_NAME = 24


def _label(name: str, style: str = "") -> Markup:
    shown = name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…"
    return element("span", shown, title=name, style=f"font-weight:400;white-space:nowrap;{style}")


def _confusion_matrix(review: JsonObject) -> Markup:
    rows, columns = review["rows"], review["columns"]
    square = columns[: len(rows)] == rows

    def table_row(row: int, counts: list[int]) -> Markup:
        # Unless the columns are the labels themselves, the first one counts the right answers.
        correct_column = row if square else 0
        cells = []
        for column, count in enumerate(counts):
            # The square root lets one mistake in a hundred show.
            opacity = 0.6 * (count / max(sum(counts), 1)) ** 0.5
            colour = _RIGHT if column == correct_column else _WRONG
            style = f"{_CELL};background:rgba({colour},{opacity:.2f})"
            cells.append(element("td", count or "", style=style))
        return element("tr", element("th", _label(rows[row]), style="padding:0 .5em 0 0"), *cells)

    style = f"{_CELL};border:0;vertical-align:bottom"
    header = [element("th", _label(name, _UPRIGHT), style=style) for name in columns]
    table_rows = (table_row(row, counts) for row, counts in enumerate(review["counts"]))
    grid = element(
        "table", element("tr", element("th"), *header), *table_rows, style="font-size:12px"
    )
    note = "Rows are the true labels" + (", and columns the predictions." if square else ".")
    if review["labels"] > len(rows):
        note += f" These are the {len(rows)} of {review['labels']:,} with the most mistakes."
    caption = element("figcaption", "Confusion matrix")
    return element(
        "figure", caption, grid, element("p", note, class_="note"), style="max-width:100%"
    )


def mistakes_section(review: JsonObject) -> Markup:
    """Builds the section from a task's error analysis of its validation data."""
    rows = [
        [mistake["text"], mistake["label"], mistake["predicted"], f"{mistake['probability']:.3f}"]
        for mistake in review["mistakes"]
    ]
    listed = table(["text", "label", "predicted", "probability"], rows)
    most_confident = element(
        "figure",
        element("figcaption", "The most confident mistakes"),
        listed if rows else element("p", "There are none."),
        style="flex:1 1 24em;min-width:0;font-size:13px;overflow-wrap:break-word",
    )
    return element("div", _confusion_matrix(review), most_confident, style=_SIDE_BY_SIDE)


def uncertainty_section(review: JsonObject, best: JsonObject) -> Markup:
    """Shows a classifier's figures with their intervals, and what they were measured on."""
    rows = [
        [name, f"{best[name]:.3f}", f"{low:.3f} to {high:.3f}"]
        for name, (low, high) in review["intervals"].items()
    ]
    how = "by cross-validation on" if review.get("cross_validated") else "on"
    note = f"Measured {how} {review['examples']:,} examples."
    if unmeasured := review["unmeasured"]:
        note += f" No example of these labels was measured: {', '.join(map(str, unmeasured))}."
    figures = table(["metric", "value", "95% interval"], rows)
    return element("div", figures, element("p", note, class_="note"))


def doubtful_labels_section(doubts: list[JsonObject]) -> Markup:
    note = (
        "A model that was trained on the other rows disagrees with these labels. Those that it "
        "finds least likely come first. Further down, it is more often the model that errs."
    )
    rows = [
        [x["where"], x["text"], x["label"], x["predicted"], f"{x['probability']:.4f}"]
        for x in doubts
    ]
    listed = table(["row", "text", "label", "predicted", "probability of the label"], rows)
    style = "max-height:32em;overflow:auto;font-size:13px;overflow-wrap:break-word"
    return element("div", element("p", note, class_="note"), element("div", listed, style=style))
