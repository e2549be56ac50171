"""Events that a model was trained on are recognised and marked, and no others are."""

import logging

import numpy as np
import pandas as pd
import pytest

from reco.events.container import Events
from reco.events.hashing import TEST, assign_splits, hash_contents
from tests.support.helpers import EXAMPLE, STORED_RUN
from training import reco
from training.data.training_events import TrainingEvents, build_index_tables, compute_signatures, write_index_table
from training.tasks.assignment.schema import read_events


def test_apply_warns_of_and_marks_training_events(caplog):
    with caplog.at_level(logging.WARNING):
        predictions = reco.apply(EXAMPLE, STORED_RUN)
    assert "4,503 of these events" in caplog.text
    np.testing.assert_array_equal(predictions["in_training"], assign_splits(read_events(EXAMPLE).key) != TEST)


def test_rounded_and_recalibrated_copies_are_recognised(hh_run):
    events = pd.read_csv(EXAMPLE)
    expected = assign_splits(read_events(EXAMPLE).key) != TEST
    pt = events.filter(regex=r"jet\d_pt")
    smeared = pt * np.random.default_rng(0).normal(1, 0.02, pt.shape)
    recalibrated = events.round(3).assign(**smeared.where(smeared > 25, 0)).filter(regex="^(event|jet|photon)")
    for copy, min_fraction in ((events.round(2), 0.999), (events.round(1), 0.99), (recalibrated, 0.98)):
        is_marked = reco.apply(copy, hh_run)["in_training"] == 1
        assert is_marked[expected].mean() > min_fraction
        assert not is_marked[~expected].any()


def test_other_events_with_the_same_numbers_are_not_marked(hh_run):
    events = pd.read_csv(EXAMPLE).round(3)
    assert not reco.apply(events.assign(event=np.roll(events["event"], 1)), hh_run)["in_training"].any()


def test_run_with_folds_marks_no_events(folded_run):
    assert not reco.apply(EXAMPLE, folded_run)["in_training"].any()


@pytest.mark.parametrize("shape", [(3,), (30,), (6, 5, 2)])
def test_tables_and_images_with_repeated_event_numbers(tmp_path, shape):
    def build_events(values):
        inputs = {"features": values.astype("float32")}
        fingerprints = hash_contents(inputs["features"])
        identifiers = {"event": np.arange(len(values)) // 100}
        auxiliary = {"signature": compute_signatures(inputs)}
        return Events(inputs, identifiers, np.ones(len(values)), fingerprints, fingerprints, auxiliary=auxiliary)

    trained, other = np.random.default_rng(0).lognormal(2, 1, (2, 2000, *shape))
    for table in build_index_tables(build_events(trained)):
        write_index_table(tmp_path, [table], len(trained))
    index = TrainingEvents.load(tmp_path)
    assert index.contains(build_events(trained.round(2))).all()
    assert index.contains(build_events(other)).mean() < 0.005
