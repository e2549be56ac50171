import numpy as np
import pytest

from reco.io.reading.dataset import Dataset
from reco.io.schema.labels import OptionalClasses
from reco.io.schema.variables import Variables
from tests.commands.test_spanet_format import LABEL, build_datasets, build_jet_columns
from training.data.sources import open_class_sources, resolve_column_maps
from training.tasks.assignment.schema import read_events
from training.tasks.classification.schema import mask_unlabelled_events


def test_input_mask_applies_in_memory():
    datasets = build_datasets(1) | {"INPUTS/Source/MASK": np.array([[True] * 5 + [False]]), "TARGETS/t2/q2": [-1]}
    jets = read_events(datasets).inputs["jets"]
    assert jets.shape == (1, 6, 5)
    assert (jets[0, :, 0] > 0).tolist() == [True] * 5 + [False]


def test_classifier_gives_unlabelled_events_weight_zero():
    sources = open_class_sources({"x": np.arange(3.0), LABEL: np.array([1, -1, 0])})
    column_maps = resolve_column_maps(
        sources,
        OptionalClasses(),
        Variables(label=LABEL),
        None,
        lambda resolver: resolver.resolve_table_or_image(["x"], ()),
    )
    dataset = Dataset.open(column_maps).add_transform(mask_unlabelled_events)
    (events,) = dataset
    assert events.weights.tolist() == [1, 0, 1]
    assert dataset.class_names == ["0", "1"]
    assert events.truth.tolist() == [1, -1, 0]


@pytest.mark.parametrize(
    ("prefixes", "expected"), [(["PFMET"], 40), (["PFMET", "PuppiMET"], 41), (["PFMET", "PuppiMET", "MET"], 42)]
)
def test_nanoaod_met_prefixes(prefixes, expected):
    columns = build_jet_columns(1) | {name: [index] for index, name in enumerate(["ht_b", "ht_q1", "ht_q2", "lt_b"])}
    for index, prefix in enumerate(prefixes):
        columns |= {f"{prefix}_pt": [40.0 + index], f"{prefix}_phi": [1.0]}
    assert read_events(columns).inputs["met"].tolist() == [[[expected, 1]]]
