"""A model's classes, and their columns in the predictions."""

import logging

import numpy as np

from export.graph.interface import deduplicate_names
from jetwright.arrays import ArrayDict
from reco.io.schema.column_map import ColumnMap

log = logging.getLogger("jetwright")


def build_score_columns(classes: list[str], scores: np.ndarray) -> ArrayDict:
    if scores.ndim == 1:
        return {"score": scores}
    names = deduplicate_names(f"score_{name.replace('/', '_')}" for name in classes)  # ROOT reads / as a path
    return dict(zip(names, scores.T, strict=True))


def get_model_classes(column_map: ColumnMap) -> list[str]:
    """Return the class names in the order of the scores. Raises `InputError` for a single class."""
    names = list(column_map.classes.names)
    if len(names) < 2:
        raise column_map.source.build_error(
            f"every event is of class {names[0]}. Pass at least two classes, as in -i signal=a.root background=b.root."
        )
    if len(names) == 2:
        log.info("The score is the probability of %s rather than %s.", names[1], names[0])
    return names
