"""The permutation network, ALPACA's networks with ALPACA's input, and a custom network."""

import keras
import numpy as np
import pandas as pd
import pytest

from export import OnnxModel
from reco.assignment.labeller import Labeller
from reco.assignment.networks import NETWORKS
from reco.physics.kinematics import compute_four_momentum
from tests.support.helpers import EXAMPLE, TTBAR, read_metrics, read_ranking
from training import reco
from training.tasks.assignment.schema import read_events


@pytest.fixture(scope="module")
def alpaca_file(tmp_path_factory):
    """In MeV and zero-padded, with a b tag, a scalar and spectators."""
    events = read_events(TTBAR)
    jets = events.inputs["jets"].astype("float64")
    px, py, pz, energy = np.moveaxis(1000 * compute_four_momentum(np, *np.split(jets[..., :4], 4, axis=-1)), 2, 0)
    partons = ((events.truth[:, :, None] == np.arange(jets.shape[1])) * np.arange(1, 7)[:, None]).sum(axis=1)
    blocks = {
        "jet_e": energy,
        "jet_px": px,
        "jet_py": py,
        "jet_pz": pz,
        "jet_tagged": jets[..., 4],
        "partonindex": partons,
    }
    frame = pd.concat({name: pd.DataFrame(values) for name, values in blocks.items()}, axis=1)
    frame["ht", 0] = 1000 * jets[..., 0].sum(axis=1)
    frame["mcChannel", 0] = 2**60 + np.arange(len(events))
    path = tmp_path_factory.mktemp("alpaca") / "ttbar.h5"
    frame.to_hdf(path, key="df")
    return path


@pytest.fixture(scope="module")
def config_path(alpaca_file):
    path = alpaca_file.with_name("analysis.yaml")
    path.write_text(f"""
        input: {alpaca_file}
        output: {alpaca_file.with_name("run")}
        predictions: {alpaca_file.with_name("out.parquet")}
        topology: ttbar
        network: dense
        layers: [32, 16]
        combinations: 12
        max-jets: 8
        variables: [tagged]
        scalars: [ht]
        spectators: mcChannel
    """)
    assert reco.main(["--config", str(path), "--network", "hydra"]) == 0
    return path


def test_hydra_trains_alpaca_scores_until_the_loss_plateaus(config_path):
    run_directory = config_path.with_name("run")
    metrics = read_metrics(run_directory)
    interface = OnnxModel(run_directory / "model.onnx").interface
    assert {port.name: port.shape[1:] for port in interface.inputs + interface.outputs} == {
        "jets": (None, 5), "scalars": (1,), "assignment": (6,), "probability": (),
        "from_top": (8,), "same_top": (5,), "is_b": (6,), "jet_order": (8,),
    }  # fmt: skip
    assert list(metrics["score_auc"]) == ["from_top", "same_top", "is_b"]
    assert min(metrics["score_auc"]["from_top"], metrics["score_auc"]["is_b"]) > 0.75
    assert np.argmin(metrics["history"]["validation"]) < len(metrics["history"]["validation"]) - 2
    assert {"ht", "jet_tagged"} <= set(read_ranking(run_directory))
    network = keras.saving.load_model(run_directory / "model.keras").network
    assert (network.tagger.lorentz[0].change.shape, network.tagger.dense.stack[1].units) == ((8, 12), 16)


def test_same_config_applies_the_run_and_copies_spectators(config_path, alpaca_file):
    assert reco.main(["--config", str(config_path), "-f", "0"]) == 0
    predictions = pd.read_parquet(config_path.with_name("out.parquet"))
    assert predictions["mcChannel_0"].tolist() == (2**60 + np.arange(len(predictions))).tolist()
    assert {"t1_b", "probability", "from_top_7", "same_top_4", "is_b_5", "jet_order_7"} <= set(predictions)
    assert "mcChannel_0" in reco.apply(alpaca_file, config_path.with_name("run"))  # stored in run.json


def test_cpp_replay(config_path, replay):
    replay(config_path.with_name("run"))


def test_permutation_network_outperforms_chi2(tmp_path):
    metrics = reco.fit(EXAMPLE, tmp_path / "run", network="permutation", epochs=15, max_jets=6)
    assert metrics["efficiency"]["all"]["value"] > metrics["baseline"]["efficiency"]["all"]["value"] + 0.05
    first_decile = metrics["calibration"][0]
    last_decile = metrics["calibration"][-1]
    assert max(first_decile["predicted"], first_decile["observed"]["value"]) < 0.2
    assert min(last_decile["predicted"], last_decile["observed"]["value"]) > 0.6


class CustomLabeller(Labeller):
    """The example in docs/networks.md."""

    def __init__(self, spec, **kwargs):
        super().__init__(spec, **kwargs)
        self.body = keras.Sequential(
            [keras.layers.Flatten(), keras.layers.Dense(64, activation="silu"), keras.layers.Dense(self.score_count)]
        )

    def logits(self, inputs, training):
        return self.body(keras.ops.arcsinh(inputs["jets"]), training=training)


def test_custom_network(tmp_path):
    reco.register_network("custom", CustomLabeller)
    try:
        metrics = reco.fit(EXAMPLE, tmp_path / "run", network="custom", epochs=3, max_jets=6)
    finally:
        del NETWORKS["custom"]
    assert metrics["score_auc"]["from_top"] > 0.58
    assert reco.apply(EXAMPLE, tmp_path / "run")["is_w1_0"].std() > 0  # needs no registration
    with pytest.raises(ValueError, match="built-in network"):
        reco.register_network("hydra", CustomLabeller)
    with pytest.raises(TypeError, match="subclass"):
        reco.register_network("other", keras.Sequential)
