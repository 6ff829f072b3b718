"""Labels: a cell for each point, which says whether it is known to be an anomaly."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_HEALTHY = {
    *("", "-", "nan", "<na>", "na", "n/a", "null", "none", "false", "f", "no", "n", "off"),
    *("normal", "nominal", "ok", "good", "healthy", "benign", "pass", "inlier"),
}
LABELS = "a label is 0, false, empty or a word such as `normal`; or 1, true or a fault's name"


def is_marked(cell: object) -> bool | None:
    """None for a fraction, or a negative number, which conventions read in opposite ways."""
    if (word := str(cell).strip().casefold()) in _HEALTHY:
        return False
    try:
        number = float(word.replace(",", "."))
    except ValueError:
        return True
    return number > 0 if number >= 0 and number.is_integer() else None


def read_labels(cells: NDArray[Any]) -> NDArray[np.bool_]:
    if cells.dtype == np.bool_:
        return cells
    found, places = np.unique(cells.astype(str) if cells.dtype == object else cells, False, True)
    marks = list(map(is_marked, found))
    if None in marks:
        raise ValueError(f"{found[marks.index(None)]} is no label: {LABELS}")
    return np.array(marks, np.bool_)[places].reshape(cells.shape)


def marked_runs(marks: NDArray[np.bool_]) -> NDArray[np.intp]:
    """Runs × (first, last) of consecutive marked points."""
    edges = np.flatnonzero(np.diff(marks, prepend=False, append=False))
    return np.column_stack([edges[::2], edges[1::2] - 1])
