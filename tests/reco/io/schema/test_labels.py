import functools

import pytest

from reco.io.schema.labels import Classes


@pytest.mark.parametrize(
    ("labels", "by_file", "order"),
    [
        (["background", "signal"], True, "background signal"),
        (["Sig", "ttbar"], False, "ttbar Sig"),
        (["qcd", "hh"], True, "qcd hh"),
        (["hh", "ttbar"], True, "ttbar hh"),
        ([True, 0.0, "1", "FALSE"], False, "0 1"),
        ([10, 9, -1], False, "-1 9 10"),
    ],
)
def test_signal_is_the_last_class(labels, by_file, order):
    classes = functools.reduce(Classes.add_label, labels, Classes())
    assert classes.sort_for_model(by_file).names == order.split()
