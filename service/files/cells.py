"""Operations on a column of cells, and the cells that mean the same in every format."""

from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Cells: TypeAlias = Any  # A PyArrow array: text, or whatever type the format itself declares.
Mask: TypeAlias = NDArray[np.bool_]
Integers: TypeAlias = NDArray[np.int64]

# How people, databases and spreadsheets write "no value".
BLANK = (
    r"(?i)^(?:|-{1,3}|[–—?.]|[-+]?nan|nat|n/?a|n\.a\.|<na>|null|none|nil|undefined|missing|no data"
    r"|unavailable|unknown|\\N|#[a-z/0]+[!?]?|#+|Err:\d+)$"
)
# The label of a row that sums up others.
TOTAL = (
    r"(?i)^(?:grand |sub)?(?:total[es]?|totaal|sum|summe|(?:ins)?gesamt\w*|average|avg|mean|median"
    r"|min|max|count)\b|\b(?:total|ergebnis)$"
)


def is_text(cells: Cells) -> bool:
    return bool(pa.types.is_string(cells.type))


def as_text(cells: Cells) -> Cells:
    return cells.cast(pa.string()).fill_null("")


def tidy(cells: Cells) -> Cells:
    """Text with full-width digits, odd spaces and the like in their plain forms."""
    text = as_text(cells)
    if not pc.all(pc.string_is_ascii(text)).as_py():
        text = pc.replace_substring_regex(pc.utf8_normalize(text, "NFKC"), "[−–‐]", "-")
    return pc.utf8_trim_whitespace(text)


def mask(flags: Cells) -> Mask:
    return np.asarray(flags.fill_null(False).to_numpy(zero_copy_only=False))


def matches(text: Cells, pattern: str) -> Mask:
    return mask(pc.match_substring_regex(text, pattern))


def floats(cells: Cells) -> NDArray[np.float64]:
    """Nulls become NaN. Raises ArrowInvalid for text that is not a plain number."""
    return np.asarray(cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def integers(cells: Cells) -> Integers:
    return np.asarray(cells.cast(pa.int64()).to_numpy())


def encoded(cells: Cells) -> tuple[list[str], Integers]:
    """The distinct texts as they first appear, and which of them each cell holds."""
    found = as_text(cells).dictionary_encode()
    return found.dictionary.to_pylist(), integers(found.indices)
