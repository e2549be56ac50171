import numpy as np
import pytest

from jetwright.errors import InputError
from reco.io.reading.event_cut import EventCut
from reco.physics.expressions import parse_bit_test, parse_cut


@pytest.mark.parametrize(("index", "expected"), [(0, 1), (1, 2), (62, 2**62)])
def test_bit_test_returns_the_value_of_an_integer_index(index, expected):
    assert parse_bit_test(parse_cut(f"bit(flags, {index})"))[1] == expected


@pytest.mark.parametrize("index", ["True", "False", "1.0", "63"])
def test_bit_test_rejects_a_boolean_float_or_out_of_range_index(index):
    text = f"bit(flags, {index})"
    assert parse_bit_test(parse_cut(text)) is None
    with pytest.raises(InputError, match="is not allowed"):
        EventCut(text).compute_mask({"flags": np.array([3])}, np.zeros(1))
