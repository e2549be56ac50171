"""Input that is encoded unlike the training data is rejected, and another process is not."""

import logging

import numpy as np
import pandas as pd
import pytest

from jetwright.errors import InputError
from reco.io.formats.memory import MemorySource
from reco.io.schema.column_map import ColumnMap
from tests.support.helpers import EXAMPLE, make_random_objects
from training import classify, reco
from training.data.distributions import MismatchCheck, summarise_inputs
from training.explain import explain
from training.tasks.assignment.schema import read_events

FIELDS = ["pt", "eta", "phi", "mass", "btag"]
JET_COLUMN_MAP = ColumnMap(MemorySource({}), {}, None, [], fields={"jets": FIELDS})
TABLE_COLUMN_MAP = ColumnMap(MemorySource({}), {}, None, [], values={"x": "x"})


def check_jets(field, convert, *, event_count=500, encode_btag=lambda rng, btag: btag):
    rng = np.random.default_rng(0)
    training = make_random_objects(rng, 2000, 6)
    jets = make_random_objects(rng, event_count, 6)
    for objects in (training, jets):
        objects[..., 4] = encode_btag(rng, objects[..., 4])
    for name in field.split():
        jets[..., FIELDS.index(name)] = convert(jets[..., FIELDS.index(name)])
    MismatchCheck(summarise_inputs(JET_COLUMN_MAP, {"jets": training}), False).check_inputs(
        JET_COLUMN_MAP, {"jets": jets}
    )


def check_column(training, actual):
    training, actual = ({"features": np.asarray(values, "float32")[:, None]} for values in (training, actual))
    MismatchCheck(summarise_inputs(TABLE_COLUMN_MAP, training), False).check_inputs(TABLE_COLUMN_MAP, actual)


def encode_discriminant(rng, btag):
    return np.abs(btag - rng.beta(0.5, 6, btag.shape))


@pytest.mark.parametrize(
    ("field", "convert"),
    [
        ("btag", lambda btag: 1 + 4 * btag),
        ("btag", lambda btag: 4 * btag),
        ("btag", lambda btag: 0 * btag - 999),
        ("btag", lambda btag: np.where(np.arange(6) == 5, -999, btag)),
        ("btag", lambda btag: 2 * btag - 1),
        ("btag", lambda btag: 0.05 + 0.9 * btag),
        ("mass", lambda mass: 1000 * mass),
        ("mass", lambda mass: mass / 1000),
        ("mass", lambda mass: mass + 200),
    ],
)
def test_another_encoding_of_a_jet_field_is_rejected(field, convert):
    with pytest.raises(InputError, match=rf"jet {field} ranges from \S+ to \S+, but from \S+ to \S+ in training"):
        check_jets(field, convert)


@pytest.mark.parametrize("convert", [np.round, lambda btag: np.ceil(5 * btag), lambda btag: 12 * btag - 6])
def test_another_encoding_of_a_discriminant_is_rejected(convert):
    check_jets("btag", lambda btag: btag, encode_btag=encode_discriminant)
    with pytest.raises(InputError, match="jet btag"):
        check_jets("btag", convert, encode_btag=encode_discriminant)


@pytest.mark.parametrize(
    ("field", "convert"), [("btag", lambda btag: btag - 999.0 - btag), ("mass", lambda m: m * 1e3)]
)
def test_one_event_is_enough(field, convert):
    with pytest.raises(InputError, match=field):
        check_jets(field, convert, event_count=1)


@pytest.mark.parametrize("event_count", [1, 3, 500])
@pytest.mark.parametrize(
    ("field", "convert"),
    [
        ("pt mass", lambda values: 15 * values),
        ("pt", lambda pt: pt + 1000),
        ("pt", lambda pt: pt - 15),
        ("mass", lambda mass: 3 * mass),
        ("mass", lambda mass: 0 * mass),
        ("btag", lambda btag: 0 * btag),
        ("btag", lambda btag: 0 * btag + 1),
        ("phi", lambda phi: phi + np.pi),
    ],
)
def test_another_process_is_accepted(field, convert, event_count):
    assert check_jets(field, convert, event_count=event_count) is None


def test_table_columns():
    rng = np.random.default_rng(0)
    spectrum = rng.exponential(100, 3000)
    flag = rng.random(3000) < 0.3
    count = rng.poisson(1, 3000)
    for training, actual in [
        (spectrum, 5000 + spectrum),
        (spectrum, np.full(500, 125)),
        (rng.normal(size=3000), rng.normal(-30, 1, 500)),
        (count, count + 6),
        (np.zeros(3000), np.full(500, 2)),
        (np.where(flag, -999, spectrum), np.full(500, -999)),
    ]:
        check_column(training, actual)
    for training, actual in [
        (spectrum, 1000 * spectrum),
        (spectrum, np.where(flag, -999, spectrum)),
        (flag, 1 + 4 * flag),
        (count, rng.random(500)),
        (rng.random(3000), rng.integers(1, 6, 500)),
    ]:
        with pytest.raises(InputError, match="x ranges from"):
            check_column(training, actual)


def test_commands_reject_a_mismatch_unless_it_is_allowed(hh_run, tmp_path, capsys, caplog):
    events = pd.read_csv(EXAMPLE, nrows=300)
    binned = events.assign(**events.filter(like="_btag") * 3 + 2)
    binned.to_csv(tmp_path / "binned.csv", index=False)
    arguments = [
        "-i",
        str(tmp_path / "binned.csv"),
        "-f",
        "0",
        "-o",
        str(hh_run),
        "--predictions",
        str(tmp_path / "p.csv"),
    ]
    assert reco.main(arguments) == 2
    assert "jet btag ranges from 2 to 5, but from 0 to 1 in training" in capsys.readouterr().err
    assert not (tmp_path / "p.csv").exists()
    assert reco.main([*arguments, "--allow-mismatch"]) == 0
    with caplog.at_level(logging.WARNING):
        assert len(reco.apply(binned, hh_run, allow_mismatch=True)["probability"]) == 300
    assert "jet btag ranges" in caplog.text
    with pytest.raises(InputError, match="jet btag"):
        explain(hh_run, binned, tmp_path / "explanation")
    varied = events.assign(**events.filter(like="_mass").add_suffix("Up") * 1000)
    with pytest.raises(InputError, match="jet mass"):
        reco.apply(varied, hh_run, variations={"up": {"jet_mass": "jet_massUp"}})


def test_a_fit_rejects_files_with_different_encodings(tmp_path):
    events = pd.read_csv(EXAMPLE, nrows=600)
    background = events[300:].assign(**events[300:].filter(like="_btag") * 0 - 999)
    with pytest.raises(InputError, match=r"jet btag .* -999"):
        classify.fit({"signal": events[:300], "background": background}, tmp_path / "run")


@pytest.mark.parametrize(("field", "value"), [("eta", -999), ("eta", 9), ("phi", -99), ("mass", -99), ("pt", 99999)])
def test_an_impossible_jet_is_padding_for_the_reader_and_the_graph(hh_run, field, value):
    from export import OnnxModel

    events = pd.read_csv(EXAMPLE, nrows=200)
    impossible = events.assign(**{f"jet0_{field}": value})
    removed = events.assign(jet0_pt=0).filter(regex="^(jet|photon)")
    expected = reco.apply(removed, hh_run)
    actual = reco.apply(impossible, hh_run)
    inputs = read_events(events).inputs
    inputs["jets"][:, 0, FIELDS.index(field)] = value
    assignment = OnnxModel(hh_run / "model.onnx")(inputs)["assignment"]
    assert (expected["w1_q1"] > 0).any()
    for index, product in enumerate(["w1_q1", "w1_q2", "w2_q1", "w2_q2"]):
        np.testing.assert_array_equal(actual[product], expected[product])
        np.testing.assert_array_equal(assignment[:, index], expected[product])
    assert not (read_events(impossible).truth == 0).any()
