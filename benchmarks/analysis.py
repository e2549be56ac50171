"""Unknown masses, systematic variations, the physics outputs, and decays that require beam search.

python -m benchmarks.analysis [DATA_DIRECTORY [SECTION ...]]     writes to runs/benchmarks
"""

import json
import sys
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.commands import RUNS, measure_command, print_result
from benchmarks.samples import build_columns, read_sample
from benchmarks.timing import measure_microseconds
from export import OnnxModel
from jetwright.arrays import map_batches
from reco.events.hashing import TEST, assign_splits
from reco.physics.combinatorics import BEAM_WIDTH
from reco.physics.topology import load_topology
from reco.statistics.assignment import compute_masses, is_correctly_assigned
from tests.support.toy_decays import CASCADE_TOPOLOGY, CASCADES, FOUR_TOPS, make_toy_events
from training import reco

HELD_OUT_MASS = 1000
TRAINING_MASSES = (600, 800, 1250, 1500)


def measure_unknown_masses(data_directory: Path) -> None:
    """All models are evaluated on events at `HELD_OUT_MASS` that none was trained on."""
    events = read_sample(data_directory / "trijet_masses.root", "trijet_pair")
    topology = load_topology("trijet_pair")
    is_held_out = events.auxiliary["mass_point"] == HELD_OUT_MASS
    is_test = is_held_out & ((assign_splits(events.key) == TEST) | (np.arange(len(events)) % 2 == 0))
    test = events[is_test & events.is_complete]
    truth = np.asarray(test.truth)
    fits = {"all": (~is_test, None), "blind": (~is_held_out, None), "not_blind": (~is_held_out, False)}
    true_mass = np.median(compute_masses(topology, test.inputs["jets"], truth))
    efficiency = {}
    for name, (mask, blind) in fits.items():
        options = {"topology": "trijet_pair", "scale_blind": blind, "background": data_directory / "multijet.root"}
        reco.fit(build_columns(events[mask], topology), RUNS / f"masses_{name}", **options)
        assignment = OnnxModel(RUNS / f"masses_{name}/model.onnx")(test.inputs)["assignment"].astype(int)
        efficiency[name] = 100 * is_correctly_assigned(topology, assignment, truth).mean()
        print_result(f"{name}: efficiency in {len(test):,} complete events at {HELD_OUT_MASS} GeV, %", efficiency[name])
        bias = 100 * abs(np.median(compute_masses(topology, test.inputs["jets"], assignment)) / true_mass - 1)
        print_result(f"{name}: median mass bias relative to the truth, %", bias, maximum=2 if blind is None else None)
    print_result("efficiency loss at the held-out mass, points", efficiency["all"] - efficiency["blind"], maximum=3)
    reco.fit(data_directory / "trijet.root", RUNS / "masses_one", topology="trijet_pair")
    reco.fit(data_directory / "trijet.root", RUNS / "masses_one_blind", topology="trijet_pair", scale_blind=True)


def measure_sculpting(data_directory: Path) -> None:
    """Requires the runs of `measure_unknown_masses`."""
    topology = load_topology("trijet_pair")
    jets = read_sample(data_directory / "multijet.root", "trijet_pair").inputs["jets"]
    for name, masses, maximum in (("blind", TRAINING_MASSES, 3), ("one_blind", (900,), 3), ("one", (900,), None)):
        predictions = reco.apply(data_directory / "multijet.root", RUNS / f"masses_{name}", units="GeV")
        spectrum = compute_masses(topology, jets, np.transpose([predictions[product] for product in topology.products]))
        excess = max(_compute_excess(spectrum.mean(axis=1), mass) for mass in masses)
        print_result(f"{name}: largest multijet excess at a training mass, σ", excess, maximum=maximum)


def _compute_excess(spectrum: np.ndarray, mass: float) -> float:
    """Return the significance within 10% of the reconstructed `mass`, over a side-band fit and its uncertainty."""
    counts, edges = np.histogram(np.log(spectrum / (0.97 * mass)), np.linspace(-0.6, 0.6, 37))
    centres = (edges[1:] + edges[:-1]) / 2
    in_window = np.abs(centres) < 0.1
    powers = np.vander(centres, 5)[in_window]
    mask = ~in_window & (counts >= 10)
    curve, covariance = np.polyfit(centres[mask], np.log(counts[mask]), 4, w=np.sqrt(counts[mask]), cov="unscaled")
    expected = np.exp(powers @ curve)
    gradient = expected @ powers
    variance = expected.sum() + gradient @ covariance @ gradient
    return float((counts[in_window].sum() - expected.sum()) / np.sqrt(variance))


def measure_variations(data_directory: Path) -> None:
    """Requires the ttbar run of benchmarks.assignment."""
    columns = build_columns(read_sample(data_directory / "ttbar_train.h5", "ttbar"))
    variations = {f"v{index}": {"jet_pt": f"pt_{letter}"} for index, letter in enumerate("abcdefghij")}
    for index, variation in enumerate(variations.values()):
        columns[variation["jet_pt"]] = columns["jet_pt"] * np.float32(0.95 + index / 100)
    table = {f"{name}_{index}": column for name, values in columns.items() for index, column in enumerate(values.T)}
    pd.DataFrame(table).to_parquet(path := RUNS / "varied.parquet")
    (RUNS / "variations.json").write_text(json.dumps(variations))
    output_path = RUNS / "varied.out.parquet"
    command = ("training.reco", "-i", path, "-f", 0, "-o", RUNS / "ttbar", "--predictions", output_path)
    seconds = measure_command(*command, "--variations", RUNS / "variations.json").seconds
    combined = pd.read_parquet(output_path)
    durations = []
    equal_count = 0
    for name, variation in variations.items():
        (RUNS / "one.json").write_text(json.dumps({"jets": {"pt": variation["jet_pt"]}}))
        durations.append(measure_command(*command, "-j", RUNS / "one.json").seconds)
        separate = pd.read_parquet(output_path).drop(columns="in_training")  # which has no variations
        equal_count += all((combined[f"{column}_{name}"] == values).all() for column, values in separate.items())
    print_result("time of the nominal and ten variations / one run", seconds / float(np.median(durations)), maximum=10)
    print_result("variations that are bit-identical to a separate run", equal_count, minimum=10)


def _export_variant(run: Path, jets: np.ndarray, **spec_updates: Any) -> OnnxModel:
    """Export the network of `run` with `spec_updates`, and check its parity on the first events of `jets`."""
    from export.convert.exporter import Exporter
    from export.external.loading import load_model
    from export.graph.interface import Interface, Port
    from reco.assignment.assigner import Assigner

    trained = load_model(run / "model.keras", ["reco.models"]).network
    network = type(trained)(trained.spec.model_copy(update=spec_updates)).build_weights()
    network.set_weights(trained.get_weights())
    sample = {"jets": jets[:16]}
    outputs = tuple(Port(name, (None, *values.shape[1:])) for name, values in Assigner(network)(sample).items())
    interface = Interface("variant", (Port("jets", (None, None, 5)),), outputs)
    return OnnxModel(Exporter.from_dict_model(Assigner(network), interface, [sample], 15).export_onnx())


def measure_physics_outputs(data_directory: Path) -> None:
    """Requires the ttbar run of benchmarks.assignment."""
    events = read_sample(data_directory / "ttbar_test.h5", "ttbar")
    jets = events.inputs["jets"]
    graph = _export_variant(RUNS / "ttbar", jets, physics=True)
    feed = {"jets": jets[events.count_jets() == 7][:1, :7]}
    latencies = measure_microseconds(partial(OnnxModel(RUNS / "ttbar/model.onnx"), feed), partial(graph, feed))
    print(f"A 7-jet event: {latencies[0]:.0f} µs, and {latencies[1]:.0f} with --physics")
    outputs = map_batches(graph, {"jets": jets}, 8)
    topology = load_topology("ttbar")
    assignment = outputs["assignment"].astype(int)
    is_correct = is_correctly_assigned(topology, np.asarray(events.truth), assignment, topology.members["t1"])
    deciles = np.array_split(np.argsort(probability := outputs["particle_probabilities"][:, 0]), 10)
    error = max(abs(probability[rows].mean() - is_correct[rows].mean()) for rows in deciles)
    print_result("t1_probability: largest calibration error in a decile", error)


def measure_beam_search(data_directory: Path) -> None:
    """Uses toy events. Exact decoding is compared on as many of the hardest jets as it can enumerate."""
    (RUNS / "cascades.yaml").write_text(CASCADE_TOPOLOGY)
    decays = {"four_top": (FOUR_TOPS, 4, 12, 6000, 20), "cascades": (CASCADES, 5, 13, 1000, 5)}
    for name, (steps, extra_jets, max_jets, event_count, epochs) in decays.items():
        topology = name if name == "four_top" else RUNS / "cascades.yaml"
        run = RUNS / name
        metrics = reco.fit(make_toy_events(steps, event_count, extra_jets, 0), run, topology=topology, epochs=epochs)
        error = max(abs(decile["predicted"] - decile["observed"]["value"]) for decile in metrics["calibration"])
        print(f"{name}: {metrics['summary']} Largest calibration error: {error:.2f}.")
        test = read_sample(make_toy_events(steps, 2000, extra_jets, seed=1), topology)
        jets = test.inputs["jets"]
        feed = {"jets": jets[test.count_jets() == jets.shape[1]][:1]}
        latency = measure_microseconds(partial(OnnxModel(run / "model.onnx"), feed))[0] / 1e3
        print_result(f"{name}: one {jets.shape[1]}-jet event, ms", latency, maximum=5 if name == "four_top" else None)
        graphs = (_export_variant(run, jets, max_jets=max_jets, beam=width) for width in (None, BEAM_WIDTH))
        exact, beam = (map_batches(graph, {"jets": jets}, 8) for graph in graphs)
        agreement = 100 * is_correctly_assigned(load_topology(topology), beam["assignment"], exact["assignment"]).mean()
        print_result(f"{name}, {max_jets} hardest jets: beam search equals exact decoding, %", agreement, minimum=99.5)
        print_result(f"{name}: mean probability difference", np.abs(beam["probability"] - exact["probability"]).mean())


def fit_spanet_sample(data_directory: Path) -> None:
    path = data_directory / "public/spanet_tth.h5"
    print(reco.fit(path, RUNS / "tth", label="CLASSIFICATIONS/EVENT/signal", folds=3)["summary"])


SECTIONS = {
    "unknown_masses": measure_unknown_masses,
    "peaks": measure_sculpting,
    "variations": measure_variations,
    "physics": measure_physics_outputs,
    "beam": measure_beam_search,
    "spanet": fit_spanet_sample,
}


def main(data_directory: str = "../shared/data", *sections: str) -> None:
    RUNS.mkdir(parents=True, exist_ok=True)
    for section in sections or SECTIONS:
        SECTIONS[section](Path(data_directory))


if __name__ == "__main__":
    main(*sys.argv[1:])
