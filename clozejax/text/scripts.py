"""Writing systems: which of them have no spaces between words, and which a character is in."""

import functools
import re
import unicodedata

UNSPACED_RANGES = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3001-\u30ff\u3400-\u9fff\uf900-\ufaff"
    "\uff01-\uff0f\uff1a-\uff1f\U00020000-\U0003ffff"
)
"""Thai, Lao, Burmese, Khmer, kana, Han, and the punctuation that goes with them."""
UNSPACED = re.compile(f"[{UNSPACED_RANGES}]")


@functools.cache
def script_of(character: str) -> str:
    """Returns the start of a character's Unicode name, such as `KATAKANA`, `LATIN` or `DIGIT`."""
    return re.split("[ -]", unicodedata.name(character, ""))[0]
