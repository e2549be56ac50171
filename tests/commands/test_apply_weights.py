import json

import numpy as np
import pandas as pd

from tests.support.helpers import EXAMPLE, STORED_RUN
from training import reco

EVENTS = pd.read_csv(EXAMPLE, nrows=300)


def test_weights_are_not_read_without_truth(tmp_path, caplog):
    data = EVENTS.filter(regex=r"^(jet|photon)").assign(weight=np.where(EVENTS.index % 2, 1, np.nan))
    assert len(reco.apply(data, STORED_RUN, predictions=tmp_path / "out.csv")["probability"]) == len(EVENTS)
    assert "weight" not in caplog.text.replace(str(tmp_path), "")  # the path contains the name of the test


def test_metrics_use_the_generator_weight(tmp_path, caplog):
    def compute_metrics(events, **options):
        reco.apply(events, STORED_RUN, predictions=tmp_path / "out.csv", **options)
        return json.loads((tmp_path / "out.metrics.json").read_text())["summary"]

    weights = np.random.default_rng(0).exponential(size=len(EVENTS))
    simulation = EVENTS.assign(genWeight=weights)
    expected = compute_metrics(EVENTS.assign(weight=weights))
    assert compute_metrics(simulation) == expected
    assert "genWeight" in caplog.text
    assert compute_metrics(simulation, weight="none") != expected
