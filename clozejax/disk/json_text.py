"""Writes JSON that every reader accepts, and names the type of parsed JSON."""

import json
from typing import Any

JsonObject = dict[str, Any]
"""A parsed JSON object, whose fields have not been checked."""


def json_text(values: object, indent: int | None = None, ensure_ascii: bool = True) -> str:
    """Serialises as `json.dumps` does, but writes `null` for NaN and infinity, which JSON lacks."""
    try:
        return json.dumps(values, allow_nan=False, indent=indent, ensure_ascii=ensure_ascii)
    except ValueError:
        finite = json.loads(json.dumps(values), parse_constant=lambda _: None)
        return json.dumps(finite, indent=indent, ensure_ascii=ensure_ascii)
