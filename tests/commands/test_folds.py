import importlib
import json

import keras
import numpy as np
import pandas as pd
import pytest

from export import OnnxModel
from jetwright.errors import InputError
from tests.support.helpers import EXAMPLE, TTBAR, read_metrics
from training import reco
from training.tasks.assignment.schema import read_events
from training.tasks.assignment.trainer import AssignmentTrainer


def test_each_model_trains_on_all_other_folds(tmp_path, monkeypatch):
    splits = []

    def record_splits(trainer, plan, variant, fold_data, main):
        splits.append(fold_data[:2])
        if len(splits) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(AssignmentTrainer, "train", record_splits)
    with pytest.raises(KeyboardInterrupt):
        reco.fit(EXAMPLE, tmp_path / "run", folds=3)
    event_numbers = read_events(EXAMPLE).identifiers["event"].tolist()
    assert len(splits) == 3
    for fold, (train, validation) in enumerate(splits):
        used_numbers = [*train.identifiers["event"].tolist(), *validation.identifiers["event"].tolist()]
        assert sorted(used_numbers) == [number for number in event_numbers if number % 3 != fold]


def test_events_are_routed_by_exact_modulo_of_their_number(folded_run):
    events = read_events(EXAMPLE)[:300]
    folds = np.array([number % 3 for number in events.identifiers["event"].tolist()])
    importlib.import_module("reco.models")
    members = keras.saving.load_model(folded_run / "model.keras").members
    member_outputs = np.array([member(events.collections)["chi2"] for member in members])
    assert not np.allclose(member_outputs[0], member_outputs[1], rtol=1e-3)
    expected = member_outputs[folds, np.arange(300)]
    np.testing.assert_allclose(reco.apply(EXAMPLE, folded_run)["chi2"][:300], expected, rtol=1e-3, atol=1e-3)
    outputs = OnnxModel(folded_run / "model.onnx")(events.collections | {"fold": folds})
    np.testing.assert_allclose(outputs["chi2"], expected, rtol=1e-3, atol=1e-3)


def test_hash_determines_the_fold_without_event_numbers(ttbar_run, tmp_path):
    reco.apply(TTBAR, ttbar_run, predictions=tmp_path / "out.csv")
    apply_metrics = json.loads((tmp_path / "out.metrics.json").read_text())
    fit_metrics = read_metrics(ttbar_run)
    assert apply_metrics["events"] == fit_metrics["events"] == 3000
    assert apply_metrics["efficiency"] == fit_metrics["efficiency"]
    assert fit_metrics["efficiency"]["all"]["value"] > fit_metrics["baseline"]["efficiency"]["all"]["value"] > 0.4


def test_training_events_require_event_numbers(folded_run):
    with pytest.raises(InputError, match="event numbers"):
        reco.apply(pd.read_csv(EXAMPLE, nrows=20).drop(columns="event"), folded_run)
