import awkward as ak
import numpy as np
import pandas as pd
import pytest
import uproot

from jetwright.errors import InputError
from reco.events.container import Events
from reco.io.reading.dataset import Dataset
from reco.io.schema.column_map import validate_class_weights
from reco.io.schema.labels import Classes
from reco.io.schema.variables import Variables
from tests.support.helpers import EXAMPLE
from training.data.sources import open_class_sources, resolve_column_maps
from training.prepare import prepare

X = np.arange(1.0, 5.0)
WEIGHTS = np.array([300.0, -100.0, 200.0, 200.0])
VECTORS = ak.Array([[weight, 7.0, 8.0] for weight in WEIGHTS])


def build_column_maps(inputs, variables=None, saved_variables=None, features=("x",)):
    return resolve_column_maps(
        open_class_sources(inputs),
        Classes(),
        Variables.load(variables),
        None if saved_variables is None else Variables.load(saved_variables),
        lambda resolver: resolver.resolve_table_or_image(list(features), ()),
    )


def read_weights(*arguments, **options):
    column_maps = build_column_maps(*arguments, **options)
    validate_class_weights(column_maps)
    return Events.concatenate(list(Dataset.open(column_maps))).weights.tolist()


@pytest.mark.parametrize(
    "name", ["genWeight", "Generator_weight", "weight_mc", "weight_mc_NOSYS", "mcWeight", "mcEventWeight", "evtWeight"]
)
def test_generator_weight_is_the_default_and_is_named_in_a_warning(name, caplog):
    assert read_weights({"x": X, name: WEIGHTS}) == WEIGHTS.tolist()
    assert name in caplog.text
    assert "--weight none" in caplog.text


@pytest.mark.parametrize(
    ("name", "values"),
    [("mcEventWeights", VECTORS), ("EventInfoAuxDyn.mcEventWeights", VECTORS), ("Event.Weight", VECTORS[:, :1])],
)
def test_vector_branch_defaults_to_the_nominal_element(tmp_path, name, values):
    with uproot.recreate(tmp_path / "events.root") as file:
        file.mktree("Events", {"x": "float64", name: values.type.content}).extend({"x": X, name: values})
    assert read_weights(tmp_path / "events.root") == WEIGHTS.tolist()


def test_index_selects_an_element():
    table = {"x": X, "w": VECTORS, "w2": X}
    assert read_weights(table, {"weight": "w[2]"}) == [8] * 4
    assert read_weights(table, saved_variables={"weight": "w[1]"}) == [7] * 4
    with pytest.raises(InputError, match=r"entry 0: w\[3\] is empty"):
        read_weights(table, {"weight": "w[3]"})
    with pytest.raises(InputError, match=r"--weight 'w\[0\]'"):
        read_weights(table, {"weight": "w"})


def test_precedence_of_weight_none_and_model_inputs(caplog):
    table = {"x": X, "genWeight": WEIGHTS}
    assert read_weights(table | {"weight": X}) == X.tolist()
    assert read_weights(table, {"weight": None}) == [1] * 4
    assert read_weights(table, saved_variables={"weight": None}) == [1] * 4
    assert read_weights(table, features=["x", "genWeight"]) == [1] * 4
    assert not caplog.text


def test_weight_column_is_resolved_per_file(caplog):
    assert read_weights([{"x": X, "genWeight": WEIGHTS}, {"x": X, "mcWeight": X}]) == [*WEIGHTS, *X]
    assert "mcWeight" in caplog.text


@pytest.mark.parametrize("name", ["genWeight", "weight"])
def test_simulation_is_normalised_to_recorded_data(name):
    inputs = {"signal": {"x": X, name: WEIGHTS}, "background": {"x": X}}
    assert read_weights(inputs) == pytest.approx([1.5, -0.5, 1, 1, 1, 1, 1, 1])


def test_weight_column_missing_within_a_class_is_an_error():
    with pytest.raises(InputError, match="has no weight"):
        read_weights([{"x": X, "weight": WEIGHTS}, {"x": X}])


@pytest.mark.parametrize("placeholder", [0.0, np.nan])
def test_placeholder_column_of_recorded_data_yields_unit_weights(placeholder):
    assert read_weights({"x": X, "mcWeight": np.full(4, placeholder)}) == [1] * 4


def test_single_missing_weight_is_an_error():
    with pytest.raises(InputError, match=r"entry 2: genWeight is empty.*--weight none"):
        read_weights({"x": X, "genWeight": np.array([1, 1, np.nan, 1])})


def test_prepare_writes_unscaled_generator_weights_and_unit_weights_for_data(tmp_path):
    events = pd.read_csv(EXAMPLE, nrows=8).filter(regex=r"^jet\d")
    prepare([events[:4].assign(genWeight=WEIGHTS), events[4:]], tmp_path / "events.csv", topology="ttbar")
    assert pd.read_csv(tmp_path / "events.csv")["weight"].tolist() == [*WEIGHTS, 1, 1, 1, 1]
