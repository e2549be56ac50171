import re

import numpy as np
import pandas as pd
import pytest
import uproot

from reco.statistics.bump_hunt import fit_windows
from tests.support.helpers import make_dijets, read_metrics
from training import search
from training.tasks.anomaly import weak_supervision_keras
from training.workflows.resonance_search.plan import Scan, SearchOptions
from training.workflows.resonance_search.training import select_events


def test_search_detects_a_signal_invisible_in_the_inclusive_spectrum(tmp_path):
    make_dijets(60_000, 1000).to_parquet(tmp_path / "data.parquet")
    (tmp_path / "variables.json").write_text('["delta_r"]')
    paths = f"-i {tmp_path}/data.parquet -o {tmp_path}/run -j {tmp_path}/variables.json"
    assert search.main(f"{paths} --inject 200 --epochs 4 --ensemble 2 --range 2700 4500".split()) == 0
    metrics = read_metrics(tmp_path / "run")
    assert metrics["best_window"][0] < 3500 < metrics["best_window"][1]
    assert metrics["local_z"] > 5
    assert metrics["closure"]["passed"]
    assert metrics["attenuations"]["delta_r"] < 0.9 < 0.99 < metrics["attenuations"]["tau21_light"]
    assert metrics["local_p"] < metrics["global_p"] <= len(metrics["tests"]) * metrics["local_p"] * 1.001
    best = max(metrics["tests"], key=lambda test: test["local_z"])
    with uproot.open(tmp_path / "run/histograms.root") as file:
        data, edges = file[f"{best['histograms']}/data_obs"].to_numpy()
        background = file[f"{best['histograms']}/background"].values()
    in_window = (edges[:-1] >= best["window"][0]) & (edges[1:] <= best["window"][1])
    assert data[in_window].sum() == best["observed"]
    assert background[in_window].sum() == pytest.approx(best["expected"])


def test_blind_search_reports_only_fit_quality(tmp_path):
    metrics = search.search(make_dijets(30_000, 300), tmp_path / "run", method="cwola", window=(3300, 3700), blind=True)
    assert metrics["global_p"] is metrics["best_window"] is None
    assert [3300, 3700] in [test["window"] for test in metrics["tests"]]
    assert set(metrics["tests"][0]) == {"window", "efficiency", "order", "fit_p", "spurious", "spurious_z"}
    file_names = {path.name for path in (tmp_path / "run").rglob("*.*")}
    assert file_names == {"metrics.json", "report.html", "run.json", "fit_quality.png", "spurious.png"}


def make_toy(count, seed, is_signal=False):
    rng = np.random.default_rng(seed)
    if is_signal:
        return {"mass": rng.normal(1500, 25, count), "x": rng.normal(1.5, 0.1, count), "y": rng.normal(-1, 0.1, count)}
    return {"mass": rng.uniform(1000, 2000, count), "x": rng.normal(size=count), "y": rng.normal(size=count)}


TOY_OPTIONS = {"range": (1000, 2000), "width": 160, "efficiencies": [0.02], "ensemble": 1, "folds": 3}


def test_variables_that_determine_the_mass_give_no_excess(tmp_path, caplog):
    """The rows are also repeated, which would double every significance."""
    table = make_toy(20_000, 0)
    table["y"] = table["mass"] / 200 - table["x"]
    table = {name: np.tile(values, 4) for name, values in table.items()}
    metrics = search.search(table, tmp_path / "run", epochs=4, **TOY_OPTIONS)
    assert "60,000 of 80,000 rows duplicate" in caplog.text
    assert metrics["events"] == 20_000
    assert metrics["attenuations"]["y"] < 0.05 < 0.95 < metrics["attenuations"]["x"]
    assert metrics["global_p"] > 0.01


def test_failed_closure_reports_no_significance_and_names_the_variables(tmp_path):
    """x and y together determine the mass, but the distribution of each is the same in both side bands."""
    table = make_toy(20_000, 0)
    table |= {"x": table["x"] % 1, "y": (table["mass"] / 1000 + table["x"]) % 1, "noise": table["y"]}
    metrics = search.search(table, tmp_path / "run", method="cwola", **TOY_OPTIONS)
    assert metrics["global_p"] is metrics["local_z"] is None
    assert not metrics["closure"]["passed"]
    assert re.search(r"closure test failed.* mainly on (x, y|y, x)\.", metrics["summary"])
    assert not any("local_z" in test for test in metrics["tests"])
    assert not (tmp_path / "run/histograms.root").exists()


def test_limit_covers_the_signal_in_the_data(tmp_path):
    background = make_toy(20_000, 0)
    data = {name: np.r_[background[name], values] for name, values in make_toy(100, 1, is_signal=True).items()}
    signal = {"peak": pd.DataFrame(make_toy(260, 2, is_signal=True))}
    metrics = search.search(data, tmp_path / "run", method="cwola", signal=signal, **TOY_OPTIONS)
    limit = metrics["limits"]["peak"]
    assert limit["window"][0] < 1500 < limit["window"][1]
    assert 100 < limit["observed"] < 160
    bands = [limit["expected_2sigma"][0], limit["expected_1sigma"][0], limit["expected"], limit["expected_1sigma"][1]]
    assert bands == sorted(bands)
    assert 20 < limit["expected"] < 100
    assert limit["injections"][0]["local_z"] < 3 < limit["injections"][-1]["local_z"]
    assert (tmp_path / "run/plots/limits.png").exists()


def test_weighted_simulation_gives_only_expected_limits(tmp_path):
    simulation = make_toy(6000, 0) | {"weight": np.tile([5.0, 6.0, -1.0], 2000)}
    options = TOY_OPTIONS | {"range": (1200, 1800), "method": "cwola", "signal": make_toy(230, 2, is_signal=True)}
    metrics = search.search(simulation, tmp_path / "run", **options)
    (limit,) = metrics["limits"].values()
    assert metrics["events"] == pytest.approx(0.6 * 20_000, rel=0.06)
    assert metrics["global_p"] is limit["observed"] is None
    assert 20 < limit["expected"] < 100


def test_coarse_values_are_retained_unless_events_are_repeated():
    table = {name: values.round(1) for name, values in make_toy(30_000, 0).items() if name != "y"}
    table["mass"] = table["mass"].round().clip(max=1999)
    options = SearchOptions(**TOY_OPTIONS)
    assert len(Scan.from_inputs(table, options).values) == 30_000
    with pytest.raises(search.InputError, match="more than chance explains"):
        Scan.from_inputs({name: np.tile(values[:8000], 4) for name, values in table.items()}, options)


def test_overfitted_classifier_does_not_bias_the_significance(monkeypatch):
    class OverfittedClassifier:
        """Scores an event by its proximity to a training event in the window."""

        def __init__(self, data):
            self.train_values = np.sort(data.inputs[:, 0])

        def __call__(self, inputs):
            values = np.asarray(inputs)[:, :1]
            indices = np.searchsorted(self.train_values, values) % len(self.train_values)
            return -np.abs(self.train_values[indices] - values)

        def combine_members(self, members):
            return members[:, 0]

    monkeypatch.setattr(
        weak_supervision_keras, "fit_classifier", lambda network, data, *_: (OverfittedClassifier(data), {})
    )
    options = SearchOptions(method="cwola", width=300, efficiencies=[0.1])
    significances = []
    for seed in range(25):
        rng = np.random.default_rng(seed)
        scan = Scan.from_inputs({"mass": rng.uniform(3000, 5000, 20_000), "x": rng.random(20_000)}, options)
        pass_masks = select_events(scan, "", options).masks
        significances += [fit.z for fit in fit_windows(scan.tests, scan.bin_indices, pass_masks, scan.bin_counts)]
    assert abs(np.mean(significances)) < 0.25
    assert 0.8 < np.std(significances) < 1.15


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--window 3.3 3.7", r"contains no events.* ranges from 2\d{3}"),
        ("--range 3 6", "no window from 3 to"),
        ("--width 0.4", "too many windows"),
        ("--efficiencies 0.1 0.0001", "too few events for a cut of 0.0001"),
        ("--window 3300 3700 --width 100", "--width does not apply"),
        ("--weight mj1", "a search counts events"),
        ("--signal few.parquet", "has 50 unweighted signal events"),
        ("--signal signal.parquet --range 3900 6000", "contains 5% of this signal"),
        ("--method cwola -j variables.json", "differ in delta_r"),
    ],
)
def test_invalid_input_is_rejected_before_training(arguments, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_dijets(20_000).to_parquet("data.parquet")
    make_dijets(0, 50).to_parquet("few.parquet")
    make_dijets(0, 500).to_parquet("signal.parquet")
    (tmp_path / "variables.json").write_text('["delta_r"]')
    assert search.main(["-i", "data.parquet", *arguments.split()]) == 2
    assert re.search(f"error: .*{message}", capsys.readouterr().err)
    assert not (tmp_path / "runs").exists()
