"""Counterfactual images: training or loading a generator, and running its exported graph."""

import logging
from pathlib import Path
from typing import NamedTuple

import numpy as np

from export.graph.interface import Interface, Port
from export.graph.runtime import OnnxModel
from jetwright.arrays import ArrayDict, map_batches, take_rows
from jetwright.errors import InputError
from reco.counterfactual.spec import GeneratorSpec
from reco.events.hashing import TEST
from training.runner import parity_inputs
from training.runner.run_directory import MODEL_FILE, Run
from training.workflows.explanation.generator.image_pool import INFERENCE_BATCH_SIZE, ImagePool
from training.workflows.explanation.options import ExplainOptions

log = logging.getLogger("jetwright")


class Counterfactuals(NamedTuple):
    rows: np.ndarray  # of the source images in the pool
    targets: np.ndarray  # class indices
    pairs: ArrayDict  # the generator's inputs
    images: np.ndarray
    generator: OnnxModel
    history: dict[str, list[float]]


def generate_counterfactuals(pool: ImagePool, count: int, options: ExplainOptions, directory: Path) -> Counterfactuals:
    """Translate up to `count` test images to other classes. A newly trained generator is exported to `directory`."""
    spec = GeneratorSpec(image=pool.images.shape[1:], classes=pool.model.classes)
    rows = pool.interleave_classes(TEST)
    rows = rows[pool.labels[rows] != pool.model.target][:count]
    pairs = pool.draw_pairs(rows, np.random.default_rng(options.seed), pool.model.target)
    history = {} if options.generator else _train_and_export(pool, spec, options, pairs, directory)
    generator = _load_generator(options.generator, spec) if options.generator else OnnxModel(directory / MODEL_FILE)
    images = map_batches(generator, pairs, INFERENCE_BATCH_SIZE)["counterfactual"]
    return Counterfactuals(rows, pairs["target"].astype(int), pairs, images, generator, history)


def _build_interface(spec: GeneratorSpec) -> Interface:
    inputs = tuple(Port(name, shape, indices=name == "target") for name, shape in spec.get_input_shapes().items())
    outputs = (Port("counterfactual", (None, *spec.image)), Port("style", (None, spec.style)))
    return Interface("generator", inputs, outputs, {"task": "counterfactual", "classes": spec.classes})


def _load_generator(directory: Path, spec: GeneratorSpec) -> OnnxModel:
    generator = Run.open(directory, "explain").model
    if (interface := generator.interface) != _build_interface(spec):
        raise InputError(
            f"{directory}: its generator is for images {list(interface.inputs[0].shape[1:])} of "
            f"{', '.join(interface.details['classes'])}, not {list(spec.image)} of {', '.join(spec.classes)}. Remove "
            "--generator to train a new one."
        )
    return generator


def _train_and_export(
    pool: ImagePool, spec: GeneratorSpec, options: ExplainOptions, test_pairs: ArrayDict, directory: Path
) -> dict[str, list[float]]:
    from export.convert.exporter import Exporter
    from export.options import DEFAULT_OPSET
    from training.workflows.explanation.generator.training import train_generator

    generator, history = train_generator(pool, spec, options)
    log.info("Exporting the generator, and checking the exports against Keras.")
    edge_cases = take_rows(test_pairs, slice(len(parity_inputs.PADDING_VALUES)))
    edge_cases["image"] = parity_inputs.insert_special_values(edge_cases["image"], np.random.default_rng(0))
    samples = [take_rows(test_pairs, slice(INFERENCE_BATCH_SIZE)), take_rows(test_pairs, slice(1)), edge_cases]
    exporter = Exporter.from_dict_model(generator, _build_interface(spec), samples, DEFAULT_OPSET)
    exporter.write_artifacts(directory, frozen_graph=False)
    generator.save(directory / "model.keras")
    return history
