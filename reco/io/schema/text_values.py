"""Numbers that are stored as text."""

import numpy as np

from reco.io.formats.csv_header import MISSING_VALUES

TEXT_DTYPE_KINDS = "OSTU"
MISSING_MARKERS = {*MISSING_VALUES, "<na>"}


def parse_numbers(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Convert strings or objects to float64, with NaN for missing values. Also return the mask of invalid ones."""
    numbers = np.full(len(values), np.nan)
    is_invalid = np.zeros(len(values), bool)
    for row, value in enumerate(values.tolist()):
        try:
            numbers[row] = float(value)
        except TypeError, ValueError, OverflowError:
            is_invalid[row] = str(value).strip().lower() not in MISSING_MARKERS
    return numbers, is_invalid
