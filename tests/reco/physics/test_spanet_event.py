import itertools

import pytest
import yaml

from jetwright.errors import InputError
from reco.physics.combinatorics import Combinatorics
from reco.physics.topology import load_topology_and_variables

TOPS = {"t1": ["b", "q1", "q2"], "t2": ["b", "q1", "q2"]}
FEATURES = dict.fromkeys(["pt", "eta", "phi", "mass"], "none")


def load_event_file(tmp_path, **content):
    path = tmp_path / "event.yaml"
    path.write_text(yaml.safe_dump(content, sort_keys=False))
    return load_topology_and_variables(path)


def test_cycles_and_lists_produce_the_same_topology(tmp_path):
    lists = {"EVENT": [["t1", "t2"]], "t1": [["q1", "q2"], ["b"]], "t2": [["q1", "q2"]]}
    cycles = {"EVENT": [[["t1", "t2"]]], "t1": [[["q1", "q2"]]], "t2": [[["q1", "q2"]]]}
    expected, actual = (load_event_file(tmp_path, EVENT=TOPS, PERMUTATIONS=form)[0] for form in (lists, cycles))
    assert actual.model_dump() == expected.model_dump()
    assert actual.resonances == {"t1_q1_q2": ["t1_q1", "t1_q2"], "t2_q1_q2": ["t2_q1", "t2_q2"]}
    assert len(actual.group) == 8


@pytest.mark.parametrize(
    ("permutations", "expected"),
    [
        ([[["a", "b"], ["c", "d"]]], "abcd badc"),
        ([[["a", "b"]], [["c", "d"]]], "abcd bacd abdc badc"),
        ([["a", "b"], ["b", "c"]], "abcd acbd bacd bcad cabd cbad"),
        ([[["a", "b", "c"]], [["a", "b"]]], "abcd acbd bacd bcad cabd cbad"),
        ([[["a", "b"]], [["a", "c"], ["b", "d"]]], "abcd bacd abdc badc cdab dcab cdba dcba"),
        ([[["a", "b", "c", "d"]], [["a", "c"]]], "abcd bcda cdab dabc cbad adcb badc dcba"),
    ],
)
@pytest.mark.parametrize("owner", ["x", "EVENT"])
def test_group_equals_the_generated_group(tmp_path, permutations, expected, owner):
    particles = {"x": list("abcd")} if owner == "x" else {name: ["q"] for name in "abcd"}
    topology = load_event_file(tmp_path, EVENT=particles, PERMUTATIONS={owner: permutations})[0]
    assert {"".join("abcd"[index] for index in element) for element in topology.group} == set(expected.split())
    # The decoder lists each assignment exactly once up to this group.
    assignments = [
        tuple(row[index] for index in element)
        for row in Combinatorics(topology, 4).list_complete_arrangements().tolist()
        for element in topology.group
    ]
    assert sorted(assignments) == list(itertools.permutations(range(4)))


@pytest.mark.parametrize(
    ("permutations", "message"),
    [
        ({"x": [[["a", "b", "c"]]]}, "group of order 3 on a, b, c that a topology cannot express"),
        ({"x": [[["a", "b"], ["c", "d"]], [["a", "c"], ["b", "d"]]]}, "group of order 4"),
        ({"x": [[["a", "e"]]]}, "names e; expected one of a, b, c, d"),
        ({"x": [[["a", "a"]]]}, "repeats a name"),
        ({"y": [["a", "b"]]}, "names y, which is not in EVENT"),
    ],
)
def test_unsupported_permutations_are_rejected(tmp_path, permutations, message):
    with pytest.raises(InputError, match=message):
        load_event_file(tmp_path, EVENT={"x": list("abcd")}, PERMUTATIONS=permutations)


@pytest.mark.parametrize("products", [["b1", "b2"], [{"b1": "Jets"}, "b2"]])
def test_indices_with_an_offset_are_rejected(tmp_path, products):
    with pytest.raises(InputError, match="counts across Leptons, Jets"):
        load_event_file(tmp_path, INPUTS={"SEQUENTIAL": {"Leptons": FEATURES, "Jets": FEATURES}}, EVENT={"h": products})


def test_inputs_keep_their_roles(tmp_path):
    inputs = {
        "Sequential": {"Boosted": FEATURES, "Jets": FEATURES},
        "GLOBAL": {"Lepton": FEATURES, "Missing": {"pt": "log", "phi": "none"}},
    }
    variables = load_event_file(tmp_path, INPUTS=inputs, EVENT={"h": [{"b1": "Boosted"}, {"b2": "Boosted"}]})[1]
    assert [variables[name]["prefix"] for name in ("jets", "other_jets", "met")] == ["Boosted", "Jets", "Missing"]
    assert variables["scalars"] == ["Lepton_pt", "Lepton_eta", "Lepton_phi", "Lepton_mass"]
