import json
import re

import keras
import numpy as np
import pandas as pd
import pytest

import reco.models  # noqa: F401
from export import OnnxModel
from reco.physics.dijet import COLUMNS, compute_dijet_variables
from reco.statistics.excess import WeightedPoints
from tests.support.helpers import make_dijets, read_metrics, read_ranking
from training import anomaly
from training.runner import fit
from training.tasks.anomaly.options import ScoreOptions
from training.tasks.anomaly.weak_supervision_keras import BackgroundTemplate, fit_classifier

WINDOW = (3300, 3700)
TEST_DIJETS = make_dijets(100_000, 2000, seed=1).assign(noise=np.random.default_rng(1).random(102_000))


def build_default_table(dijets):
    variables = compute_dijet_variables(np, dijets[COLUMNS].to_numpy())
    names = ("mjj", "m_light", "delta_m", "tau21_heavy")
    return pd.DataFrame({name: variables[name][:, 0] for name in names} | {"label": dijets["label"]})


@pytest.fixture(scope="module")
def template_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("template")
    dijets = make_dijets(40_000, 1000)
    dijets.assign(noise=np.random.default_rng(0).random(len(dijets))).to_hdf(directory / "events.h5", key="df")
    (directory / "variables.json").write_text('["delta_r", "noise"]')
    paths = f"-i {directory}/events.h5 -o {directory}/run -j {directory}/variables.json"
    assert anomaly.main(f"{paths} --window 3300 3700 --inject 150 --epochs 5".split()) == 0
    return directory / "run"


def test_template_detects_injected_signal_despite_a_mass_correlated_input(template_run, tmp_path):
    metrics = read_metrics(template_run)
    interface = OnnxModel(template_run / "model.onnx").interface
    assert interface.inputs[0].columns == (*COLUMNS, "noise")
    assert metrics["auc"] > 0.98
    assert int(re.search(r"for (\d+) signal", metrics["summary"])[1]) > 780  # includes all non-injected signal
    assert {"m_light", "delta_m"} == set(read_ranking(template_run)[:2])
    assert {"sic", "rejection", "spectrum", "input_4"} <= {path.stem for path in template_run.glob("plots/*.png")}
    anomaly.apply(TEST_DIJETS, template_run, predictions=tmp_path / "out.csv")
    assert json.loads((tmp_path / "out.metrics.json").read_text())["sic"]["0.01"] > 8


def test_working_point_efficiency_is_independent_of_mass(template_run):
    background = TEST_DIJETS[TEST_DIJETS["label"] == 0]
    model = OnnxModel(template_run / "model.onnx")
    cuts = {point["background_efficiency"]: point["cut"] for point in model.interface.details["working_points"]}
    score = anomaly.apply(background, template_run)["score"]
    mass = build_default_table(background)["mjj"]
    for low, high in ((2900, 3300), WINDOW, (3700, 4300)):
        assert (score[mass.between(low, high)] > cuts[0.01]).mean() == pytest.approx(0.01, rel=0.35)


def test_score_is_finite_and_batch_independent_and_matches_keras(template_run):
    features = TEST_DIJETS[[*COLUMNS, "noise"]][-300:].to_numpy("float32")
    model = OnnxModel(template_run / "model.onnx")
    features[:3, 4] = 0  # τ1
    features[3] = np.nan
    features[4] = 0
    batch_scores = model({"features": features})["score"]
    assert np.isfinite(batch_scores).all()
    row_scores = [model({"features": row[None]})["score"][0] for row in features]
    np.testing.assert_allclose(row_scores, batch_scores, atol=1e-2)
    keras_model = keras.saving.load_model(template_run / "model.keras")
    np.testing.assert_allclose(keras_model({"features": features})["score"], batch_scores, atol=1e-2, rtol=1e-3)


def test_scores_are_independent_of_labels_and_row_order(tmp_path):
    table = build_default_table(make_dijets(30_000, 200))
    scores = []
    for index, inputs in enumerate([table, table.drop(columns="label")[::-1]]):
        metrics = anomaly.fit(inputs, tmp_path / str(index), method="cwola", window=WINDOW, ensemble=2)
        scores.append(anomaly.apply(table, tmp_path / str(index))["score"])
    np.testing.assert_array_equal(*scores)
    assert metrics["auc"] is None
    assert np.median(scores[0][-200:]) > np.quantile(scores[0][:-200], 0.99)


@pytest.mark.parametrize(("network", "options"), [("trees", {"folds": 2}), ("dense", {"epochs": 4, "layers": 16})])
def test_trees_and_dense_networks_train_against_a_reference(tmp_path, replay, network, options):
    data = build_default_table(make_dijets(4000, 600))
    reference = build_default_table(make_dijets(4000, seed=2))
    metrics = anomaly.fit(data, tmp_path / "run", reference=reference, network=network, ensemble=2, **options)
    assert (metrics["method"], len(metrics["members"])) == ("cwola", 2)
    assert metrics["auc"] > 0.95
    features = {"features": data.iloc[:5, :4].to_numpy()} | ({"fold": np.zeros(5)} if "folds" in options else {})
    keras_score = keras.saving.load_model(tmp_path / "run/model.keras")(features)["score"]
    np.testing.assert_allclose(keras_score, OnnxModel(tmp_path / "run/model.onnx")(features)["score"], atol=1e-4)
    replay(tmp_path / "run")


def test_default_score_selects_both_a_cluster_and_a_ridge(tmp_path):
    rng = np.random.default_rng(0)
    cluster = rng.normal([1.5, -1.5, 0], 0.2, (150, 3))
    ridge = rng.normal([-1, 0, 0], 0.1, (200, 3)) + rng.normal(size=(200, 1)) * [0, 0.7, 0.7]
    data = pd.DataFrame(np.r_[cluster, ridge, rng.normal(size=(5000, 3))], columns=list("abc"), dtype="float32")
    reference = pd.DataFrame(rng.normal(size=(10_000, 3)), columns=list("abc"))
    anomaly.fit(data, tmp_path / "run", reference=reference, ensemble=2)
    score = anomaly.apply(data, tmp_path / "run")["score"]
    is_selected = score > np.quantile(score[350:], 0.97)
    assert is_selected[:150].mean() > 0.85
    assert is_selected[150:350].mean() > 0.85
    keras_score = keras.saving.load_model(tmp_path / "run/model.keras")({"features": data.to_numpy()})["score"]
    np.testing.assert_allclose(keras_score, score, atol=1e-2, rtol=1e-3)


def make_prong_images(count, prongs, seed):
    rng = np.random.default_rng(seed)
    row, column = np.indices((14, 13))
    centres = rng.normal([[7, 6]] if prongs == 1 else [[3.5, 6], [10.5, 6]], 0.7, (count, prongs, 2))
    distance = (row - centres[..., :1, None]) ** 2 + (column - centres[..., 1:, None]) ** 2
    return (rng.poisson(20 * np.exp(-distance / 3).mean(axis=1)) / 100).astype("float32")


@pytest.mark.parametrize(("background_prongs", "signal_prongs"), [(1, 2), (2, 1)])
def test_mixture_autoencoder_flags_both_simpler_and_more_complex_events(tmp_path, background_prongs, signal_prongs):
    inputs = {
        "background": make_prong_images(1500, background_prongs, 0),
        "signal": make_prong_images(700, signal_prongs, 1),
    }
    options = {"contamination": [0.001, 0.3]} if background_prongs == 1 else {"inject": 0}
    metrics = anomaly.fit(inputs, tmp_path / "run", ensemble=4, **options)
    assert metrics["auc"] > 0.97
    assert (tmp_path / "run/plots/reconstruction.png").exists()
    if background_prongs == 1:
        assert metrics["contamination"]["0.001"]["auc"] > metrics["contamination"]["0.3"]["auc"] + 0.1
        images = make_prong_images(20, 1, 2)
        images[:10, 0, 0] = 1  # a pixel that the latent space does not represent
        score = anomaly.apply(images, tmp_path / "run")["score"]
        assert score[:10].min() > score[10:].max()


def test_plain_autoencoder_separates_images(tmp_path, replay):
    inputs = {"background": make_prong_images(1000, 1, 0), "signal": make_prong_images(100, 2, 1)}
    assert anomaly.fit(inputs, tmp_path / "run", network="plain", latent=3, inject=0, epochs=6)["auc"] > 0.9
    replay(tmp_path / "run")


@pytest.mark.parametrize("options", [{}, {"network": "plain", "epochs": 30, "latent": 1}], ids=["mixture", "plain"])
def test_autoencoders_detect_a_reversed_correlation_in_a_table(tmp_path, options):
    rng = np.random.default_rng(0)
    x = rng.normal(size=4000)
    is_signal = np.arange(4000) < 300
    table = {"a": x, "b": np.where(is_signal, -x, x) + rng.normal(0, 0.05, 4000), "label": is_signal}
    assert anomaly.fit(table, tmp_path / "run", method="autoencoder", inject=0, **options)["auc"] > 0.85


def test_cpp_replay_matches_the_template_run(template_run, replay):
    replay(template_run)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-i events.csv", "requires --window"),
        ("-i events.csv --window 3.3 3.7", r"window 3\.3 to 3\.7 has 0 events.*mjj ranges from 2\d{3}"),
        ("-i events.csv --window 2000 2900", "side band 1550 to 2000 has 0 events"),
        ("-i events.csv --window 3700 3300", "lower edge first"),
        ("-i events.csv --window 3300 3700 --side-bands 3400 3900", "enclose"),
        ("-i events.csv --window 3300 3700 --method cwola -j delta_r.json", "differ in delta_r .*template"),
        ("-i events.csv --window 3300 3700 -j mass.json", "would sculpt a bump"),
        ("-i events.csv --window 3300 3700 --inject 51", "has 50 signal events"),
        ("-i events.csv --window 3300 3700 --inject 5 --label none", "has no labels"),
        ("-i events.csv --window 3300 3700 --network plain", "accepts bumps, trees, dense"),
        ("-i events.csv --window 3300 3700 --latent 3", "--latent does not apply"),
        ("-i events.csv --window 3300 3700 --mass mjjj", "no column mjjj"),
        ("-i events.csv --reference events.csv", "count its events twice"),
        ("-i events.csv --reference events.csv --method template", "requires --method cwola"),
        ("-i events.csv --method autoencoder --contamination 0.5", "requires .* signal events"),
    ],
)
def test_invalid_input_is_rejected_before_training(arguments, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(fit, "_train_variants", lambda *_: pytest.fail("training started"))
    make_dijets(6000, 50).to_csv("events.csv")
    (tmp_path / "delta_r.json").write_text('["delta_r"]')
    (tmp_path / "mass.json").write_text('["mjj"]')
    assert anomaly.main(arguments.split()) == 2
    assert re.search(f"error: .*{message}", capsys.readouterr().err)


def test_template_preserves_the_independence_of_integer_variables():
    rng = np.random.default_rng(0)
    values = np.c_[rng.exponential(300, 20_000), rng.poisson(0.5, 20_000), rng.random(20_000) < 0.1].astype("float32")
    template = BackgroundTemplate(WeightedPoints(values, np.ones(len(values))), 200, ScoreOptions(epochs=3))
    losses = template.history
    assert losses["validation"][-1] == pytest.approx(losses["training"][-1], abs=0.15)
    generated = template.draw_sample(values[:, 0], np.ones(len(values))).inputs
    assert generated.mean(axis=0)[1:] == pytest.approx([0.5, 0.1], rel=0.1)
    assert abs(np.corrcoef(generated[:, 1:].T)[0, 1]) < 0.03


def test_trees_resolve_a_narrow_peak_but_do_not_split_a_repeated_value():
    rng = np.random.default_rng(0)
    data, reference = rng.normal(size=(2, 20_000, 2)).astype("float32")
    smear = rng.random((2, 6000)) * 2e-4
    data[:6000, 0] = -1 + smear[0]
    reference[:6000, 0] = -1 - smear[1]
    data[-600:, 1] = 0.005 + rng.random(600) * 0.004
    samples = (WeightedPoints(values, np.ones(len(values))) for values in (data, reference))
    trees, _ = fit_classifier("trees", *samples, ScoreOptions(ensemble=2))
    left, right, peak, off_peak = np.mean(
        trees(np.float32([[-1.0001, 1], [-0.9999, 1], [1, 0.007], [1, -0.012]])), axis=1
    )
    assert left == right
    assert peak > off_peak + 0.5
