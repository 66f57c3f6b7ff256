"""JSON that every reader accepts."""

import json
from typing import Any


def json_text(values: Any, **options: Any) -> str:
    """`json.dumps`, with `null` for a number that is not finite: JSON has no `NaN`."""
    try:
        return json.dumps(values, allow_nan=False, **options)
    except ValueError:
        return json.dumps(json.loads(json.dumps(values), parse_constant=lambda _: None), **options)
