import contextlib
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jetwright.arrays import count_rows
from jetwright.errors import InputError
from reco.io.formats.discovery import open_sources
from reco.io.reading.event_cut import EventCut
from reco.io.schema.object_resolver import ObjectResolver
from reco.io.schema.selection_resolver import resolve_selection
from reco.io.schema.variables import Variables
from reco.physics.object_selection import ObjectSelection

COLUMNS = {
    "pt": np.ma.masked_invalid([[50, 20, np.nan], [90, 60, 40], [np.nan] * 3]),
    "event": np.array([2**53 + 1, 2**53 + 2, 2**63 + 3], "uint64"),
    "flag": np.array([True, False, True]),
}


def evaluate_cut(text):
    return EventCut(text).compute_mask(COLUMNS, np.array([2, 3, 0])).astype(int).tolist()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("njets >= 2 and flag", [1, 0, 0]),
        ("njets > 2 || !flag && njets > 0", [0, 1, 0]),
        ("njets > 1 & njets < 3", [1, 0, 0]),
        ("sum(pt > 30) == 1", [1, 0, 0]),
        ("30 < pt[0] < 60", [1, 0, 0]),
        ("not pt[2] > 50", [0, 1, 0]),
        ("pt[7] > 0 or flag", [1, 0, 1]),
        ("all(pt > 30)", [0, 1, 1]),
        ("any(pt > max(pt) / 2 and pt < 70)", [1, 1, 0]),
        ("event % 2 == 1", [1, 0, 1]),
        ("flag & njets > 1", [1, 0, 0]),
        ("~flag | (njets == 0)", [0, 1, 1]),
        ("(!flag) + 1 == 2", [0, 1, 0]),
        ("!njets", [0, 0, 1]),
        ("not njets == 2", [0, 1, 1]),
        ("njets > 1 and\n-njets > -3", [1, 0, 0]),
        ("all(pt > pt[2] - 1)", [0, 1, 1]),
    ],
)
def test_expression_selects_expected_events(text, expected):
    assert evaluate_cut(text) == expected


@pytest.mark.parametrize(
    "text", ["__import__('os')", "pt.real", "pt > 3", "njets = 3", "[1] * 9", "flag[0]", "pt[True]", "(" * 900]
)
def test_unsupported_syntax_is_rejected(text):
    with pytest.raises(InputError, match="--cut"):
        evaluate_cut(text)


@given(
    st.lists(
        st.sampled_from(["pt", "flag", "9", "**", "/", "-", "(", ")", "[0]", ">", "&&", "!", "sum(", "0"]), max_size=7
    )
)
def test_arbitrary_text_returns_a_mask_or_raises_input_error(tokens):
    with contextlib.suppress(InputError):
        assert len(evaluate_cut(" ".join(tokens))) == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(njets & event) != 0", r"njets has the value 2.*bit\(flags, k\)"),
        ("flag | njets", "njets has the value 2"),
        ("njets & event == event", "njets has the value 2"),
        ("~njets", "njets has the value 2"),
        ("njets & 2", "constant operand"),
        ("njets ^ 2 > 1", r"Use \*\*"),
        ("njets > 1  # comment\n and flag", "comment"),
        ("njets > 1 // 2", "comment"),
        ("!flag == njets", "operand of !"),
        ("!(flag) + (1)", "operand of !"),
        ("~njets > 1", "operand of ~"),
        ("flag | njets > 2 && njets > 0", "precedence"),
        ("not (njets > 1) & flag", "operand of `not`"),
        ("njets > 1 == flag", "comparisons"),
        ("pt[0] < 100\n-2 < njets", "starts with a sign"),
        ("pt[-1] > 0", "negative indices"),
        ("bit(event", "YAML list"),
        ("flag == 'a & b'", "text cannot be compared"),
    ],
)
def test_ambiguous_syntax_is_rejected(text, message):
    with pytest.raises(InputError, match=message):
        evaluate_cut(text)


def test_all_cuts_are_applied():
    assert EventCut("flag", "njets > 2 or njets > 1").compute_mask(COLUMNS, np.array([2, 3, 0])).tolist() == [1, 0, 0]


def test_lists_of_different_lengths_are_not_broadcast():
    with pytest.raises(InputError, match="different lengths"):
        EventCut("any(a > b)").compute_mask({"a": np.ones((2, 3)), "b": np.ones((2, 1))}, np.zeros(2))


def test_names_are_not_normalised():
    name = "\N{SCRIPT SMALL L}_pt"
    source = open_sources({name: np.ones(1), "l_pt": np.zeros(1)})[0]
    assert EventCut(f"!({name} < 1) && l_pt < 1").resolve_columns(source) == {name: [name], "l_pt": ["l_pt"]}


def select_jets(text, columns):
    """Return the mask of the jets, one for each entry of `columns`, that pass `--select text`."""
    jet_count = count_rows(columns)
    columns = dict.fromkeys(["pt", "eta", "phi", "mass"], np.ones(jet_count)) | columns
    source = open_sources({f"Jet_{name}": np.array([values]) for name, values in columns.items()})[0]
    selection = resolve_selection(ObjectResolver(source, Variables()), {"jets": list(columns)[:4]}, [text], {}, None)
    jets = np.stack([columns[name] for name in selection.fields["jets"]], axis=-1)[None].astype("float32")
    return (selection.apply_cuts(np, {"jets": jets})["jets"][0, :, 0] > 0).tolist()


def test_object_cuts_accept_only_flags_as_operands_of_ampersand():
    assert select_jets("Jet_a & ~Jet_b", {"a": [1, 1, 0], "b": [0, 1, 0]}) == [True, False, False]
    with pytest.raises(InputError, match="a has the value 2"):
        select_jets("Jet_a & Jet_b", {"a": [1, 2], "b": [1, 4]})


def test_a_numeric_field_name_is_not_read_as_a_constant():
    with pytest.raises(InputError, match="the field 1 is a number"):
        select_jets("Jet_1 > 0", {"1": [0, 1]})


def test_saved_cuts_retain_their_semantics():
    selection = ObjectSelection(fields={"jets": ["pt", "a", "b"]}, cuts={"jets": "(a and b) and (not a == 3)"})
    jets = np.array([[[9, 2, 4], [9, 3, 4], [9, 0, 4]]], "float32")
    assert selection.apply_cuts(np, {"jets": jets})["jets"][0, :, 0].tolist() == [9, 0, 0]


def generate_cut(rng, columns, depth):
    """Return the text of a random cut, its precedence, and its values computed without a parser."""
    if depth == 0:
        if rng.random() < 0.3:
            return "flag", 3, columns["flag"] == 1
        left, right = rng.sample(["a", "b", "flag"], 2)
        symbol, function = rng.choice([("+", np.add), ("-", np.subtract), ("*", np.multiply)])
        comparison, compare = rng.choice([("<", np.less), (">=", np.greater_equal), ("!=", np.not_equal)])
        return f"{left} {symbol} {right} {comparison} 1", 2, compare(function(columns[left], columns[right]), 1)

    def generate_operand(min_precedence):
        text, precedence, values = generate_cut(rng, columns, rng.randrange(depth))
        return (f"({text})" if precedence < min_precedence or rng.random() < 0.2 else text), values

    precedence = rng.choice([0, 1, 3])
    left_text, left_values = generate_operand(precedence)
    if precedence == 3:
        return rng.choice("!~") + left_text, 3, ~left_values
    right_text, right_values = generate_operand(precedence)
    symbol = rng.choice(["&", "&&", " and ", "\n&& "] if precedence else ["|", "||", " or ", " ||\n"])
    values = left_values & right_values if precedence else left_values | right_values
    return left_text + symbol + right_text, precedence, values


def test_random_cuts_equal_an_independent_evaluation():
    rng = random.Random(0)
    columns = dict(zip(["a", "b", "flag"], np.mgrid[-2:3, -2:3, 0:2].reshape(3, -1), strict=True))
    errors = []
    for _ in range(300):
        text, _, expected = generate_cut(rng, columns, 4)
        try:
            actual = EventCut(text).compute_mask(columns, np.zeros(len(expected)))
        except InputError as error:
            errors.append(str(error))
        else:
            assert actual.tolist() == select_jets(text, columns) == expected.tolist(), text
    assert len(errors) < 30
    assert all("precedence of |" in message for message in errors)
