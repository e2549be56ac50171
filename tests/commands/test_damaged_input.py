"""The parsers return a result or raise `InputError` for any input, and reject oversized input in bounded resources."""

import contextlib
import json
import resource
import subprocess
import sys

import h5py
import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import ops

from jetwright.errors import InputError
from reco.io.formats.discovery import open_sources
from reco.io.reading.event_cut import EventCut
from reco.io.schema.object_resolver import ObjectResolver
from reco.io.schema.selection_resolver import resolve_selection
from reco.io.schema.variables import Variables
from reco.physics.combinatorics import compute_jet_limit
from reco.physics.topology import load_topology
from tests.support.helpers import EXAMPLE, ROOT, make_random_objects
from training.tasks.assignment.schema import read_events

fuzz_settings = settings(max_examples=300)
FIELDS = ["pt", "eta", "phi", "mass", "btag"]
JETS = make_random_objects(np.random.default_rng(0), 4, 6)
TABLE = {f"Jet_{name}": JETS[..., index] for index, name in enumerate(FIELDS)} | {"Jet_id": np.arange(24).reshape(4, 6)}
TABLE |= {name: np.full(4, index) for index, name in enumerate(load_topology("ttbar").products)} | {
    "event": np.arange(4)
}

atoms = st.sampled_from("Jet_pt eta Jet_id njets event t1_b x 0 1 2 30 2.5 1e400 9**9**9 None True 'a' 1j".split())
expressions = st.recursive(
    atoms,
    lambda children: st.one_of(
        st.builds(
            "({} {} {})".format,
            children,
            st.sampled_from("+ - * / % ** // < > == != && || & in is @".split()),
            children,
        ),
        st.builds("{}({})".format, st.sampled_from("abs sqrt log sum any max bit eval - !".split()), children),
        st.builds("bit({}, {})".format, children, atoms),
        st.builds("{}[{}]".format, children, atoms),
    ),
    max_leaves=6,
) | st.text(max_size=12)
words = st.sampled_from("a b x y a_x a_y b_x b_y w EVENT jets pt eta prefix Jet Jet_pt Jet_id event truth use".split())
values = st.recursive(
    st.none() | st.integers(-2, 30) | words | st.text(max_size=3),
    lambda children: st.lists(children, max_size=3) | st.dictionaries(words, children, max_size=3),
    max_leaves=8,
)


@fuzz_settings
@given(expressions)
def test_event_cuts(expression):
    with contextlib.suppress(InputError):
        cut = EventCut(expression)
        columns = {name: TABLE[matches[0]] for name, matches in cut.resolve_columns(open_sources(TABLE)[0]).items()}
        assert cut.compute_mask(columns, np.full(4, 6)).shape == (4,)


@fuzz_settings
@given(expressions)
def test_object_cuts_agree_between_numpy_and_keras(expression):
    with contextlib.suppress(InputError):
        selection = resolve_selection(
            ObjectResolver(open_sources(TABLE)[0], Variables()), {"jets": FIELDS}, [expression], {}, None
        )
        jets = np.stack([TABLE[f"Jet_{name}"] for name in selection.fields["jets"]], axis=-1).astype("float32")
        actual = selection.apply_cuts(ops, {"jets": ops.convert_to_tensor(jets)})["jets"]
        np.testing.assert_array_equal(actual, selection.apply_cuts(np, {"jets": jets})["jets"])


@fuzz_settings
@given(
    st.dictionaries(
        st.sampled_from("resonances symmetries context optional_context pdg name INPUTS PERMUTATIONS".split()),
        values,
        max_size=2,
    ),
    st.sampled_from(["particles", "EVENT"]),
    st.just({"a": ["x", "y"], "b": ["x", "y"]}) | values,
)
def test_topologies(tmp_path_factory, content, key, particles):
    (path := tmp_path_factory.getbasetemp() / "fuzzed.yaml").write_text(yaml.safe_dump(content | {key: particles}))
    with contextlib.suppress(InputError):
        topology = load_topology(path)
        assert compute_jet_limit(topology) >= len(topology.products) >= 2


@fuzz_settings
@given(values)
def test_variables(content):
    with contextlib.suppress(InputError):
        assert (
            len(
                read_events(
                    TABLE, topology="ttbar", variables=content if isinstance(content, list | dict) else [content]
                )
            )
            == 4
        )


@fuzz_settings
@given(
    st.dictionaries(
        st.sampled_from(list(TABLE)),
        st.from_regex(r"(sub|lead)*(Jet|t1)?[ _./]?(0|1|99999|²|٣)?(_pt|_b|\W)?", fullmatch=True),
        max_size=3,
    )
)
def test_column_names(renamed):
    with contextlib.suppress(InputError):
        assert len(read_events(TABLE | {new: TABLE[old] for old, new in renamed.items()}, topology="ttbar")) == 4


def set_resource_limits():
    resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
    resource.setrlimit(resource.RLIMIT_CPU, (10, 10))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("reco -i {0}/jets.h5 -t ttbar", "the limit is 1,000"),
        ("classify -i {0}/images.h5", "1,048,576 values"),
        (f"reco -i {EXAMPLE} -t {{0}}/doubling.yaml", "contains a product twice"),
        (f"reco -i {EXAMPLE} -t {{0}}/symmetric.yaml", "more than 50,000 reorderings"),
        (f"reco -i {EXAMPLE} --max-jets 1000", "accepts 4 to 20"),
        ("prepare -i {0}/many_jets.h5 -t ttbar --permutations -o {0}/out.csv", "over 200,000,000 rows"),
    ],
    ids=["jets", "image", "nesting", "symmetries", "max-jets", "candidates"],
)
def test_input_above_a_limit_is_rejected(tmp_path, command, message):
    with h5py.File(tmp_path / "jets.h5", "w") as jets, h5py.File(tmp_path / "images.h5", "w") as images:
        for name in FIELDS:
            jets.create_dataset(f"jet_{name}", (10**5, 10**6), "float32", chunks=(1, 100))
        jets["jet_parton"] = np.zeros(10**5)
        images["label"] = np.arange(100) % 2
        images.create_dataset("image", (100, 10**5, 10**5), "float32", chunks=(1, 10, 10))
    with h5py.File(tmp_path / "many_jets.h5", "w") as file:
        file.update({f"jet_{name}": np.ones((20_000, 10)) for name in FIELDS})
    doubling = {f"r{index + 1}": [f"r{index}" if index else "p"] * 12 for index in range(11)}
    (tmp_path / "doubling.yaml").write_text(json.dumps({"particles": {"p": ["a", "b"]}, "resonances": doubling}))
    products = list("abcdefghijkl")
    (tmp_path / "symmetric.yaml").write_text(
        json.dumps({"particles": {"p": products}, "symmetries": [[f"p_{product}" for product in products]]})
    )
    arguments = [sys.executable, "-m", *f"training.{command.format(tmp_path)}".split()]
    if "-o" not in arguments:
        arguments += ["-o", tmp_path / "run"]
    result = subprocess.run(
        arguments, preexec_fn=set_resource_limits, capture_output=True, text=True, cwd=ROOT, check=False
    )
    assert (result.returncode, message in result.stderr) == (2, True), result.stderr
