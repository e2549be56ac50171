import numpy as np
import pytest

from export import ExportError
from export.graph.parity import ParityReference

VALUES = np.random.default_rng(0).normal(size=(200, 3)).astype("float32")


def build_reference(function, values=VALUES):
    return ParityReference(lambda batch: {"y": function(batch["x"])}, [{"x": values}], [{"y": function(values)}])


def replace_row(values, value):
    values = values.copy()
    values[7] = value
    return values


@pytest.mark.parametrize(
    "corrupt_output",
    [
        lambda x: x * 1.002,
        lambda x: replace_row(x, np.nan),
        lambda x: replace_row(x, x[7] + 0.01),
        lambda x: x[:, ::-1],
        lambda x: x[:1],
        lambda x: x.reshape(7),
    ],
)
def test_mismatch_is_rejected(corrupt_output):
    with pytest.raises(ExportError, match="the export"):
        build_reference(lambda x: x).check_parity("the export", lambda batch: {"y": corrupt_output(batch["x"])})


def test_tolerance_is_computed_for_each_column():
    scales = np.float32([1e6, 1, 1])
    with pytest.raises(ExportError):
        build_reference(lambda x: x * scales).check_parity(
            "the export", lambda batch: {"y": batch["x"] * scales + 0.01}
        )


def test_different_class_is_tolerated_only_at_a_tie():
    def predict_other_class(batch):
        return {"y": replace_row(batch["x"].argmax(axis=1), 1)}

    tied = build_reference(lambda x: x.argmax(axis=1), replace_row(VALUES, [0.3, 0.3, 0]))
    untied = build_reference(lambda x: x.argmax(axis=1), replace_row(VALUES, [0.3, 0.299, 0]))
    assert tied.check_parity("the export", predict_other_class)["unstable_rows"] == 1
    with pytest.raises(ExportError):
        untied.check_parity("the export", predict_other_class)
