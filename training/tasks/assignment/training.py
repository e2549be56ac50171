"""Train an assignment network on one fold."""

import dataclasses
import functools

import numpy as np

from jetwright.arrays import take_rows
from reco.assignment.assigner import Assigner
from reco.assignment.networks import NETWORKS
from reco.assignment.spec import AssignmentSpec
from reco.events.container import Events
from training.data.model_inputs import remap_truth_indices, select_hardest_objects
from training.data.splits import FoldData
from training.engine.batching import TrainingSet, build_training_sets
from training.engine.loop import build_validation_loss, train_model
from training.engine.schedule import Schedule, StoppingRule
from training.runner.protocols import TrainedModel
from training.tasks.assignment.options import RecoOptions
from training.tasks.assignment.schema import select_assignable

MAX_ADAPT_EVENTS = 200_000
MAX_VALIDATION_EVENTS = 100_000


def train_assigner(name: str, spec: AssignmentSpec, fold: FoldData, options: RecoOptions) -> TrainedModel:
    select_events = functools.partial(select_assignable, spec.topology)
    entry = NETWORKS[name]
    sizes = {option: size for option, size in options.network_sizes.items() if option in entry.options}
    network = entry.build_model(spec, name, **sizes)
    model = Assigner(network, name=name)
    weight_scale = np.abs(select_events(fold.train).weights).mean()
    if not network.trainable_weights:
        fold = fold._replace(train=fold.train[:MAX_ADAPT_EVENTS])
    in_memory, training_set = build_training_sets(
        fold, lambda events: _add_labels(model, _build_training_set(model, select_events(events), weight_scale))
    )
    sample = take_rows(in_memory.arrays, slice(MAX_ADAPT_EVENTS))
    network.adapt({key: sample[key] for key in spec.get_input_shapes()}, sample["truth"], sample["weight"])
    if not network.trainable_weights:
        return TrainedModel(model)
    stopping_rule: StoppingRule = "plateau" if network.trains_until_plateau else "planned"
    schedule = Schedule.from_sample_size(
        len(training_set), in_memory.typical_cost, options.epochs, options.batch_size, stopping_rule=stopping_rule
    )
    validation = _build_training_set(model, select_events(fold.validation)[:MAX_VALIDATION_EVENTS], weight_scale)
    compute_loss = build_validation_loss(network, _add_labels(model, validation), max(256, 2 * schedule.batch_size))
    history = train_model(network, training_set, compute_loss, schedule, options.seed)
    validation = dataclasses.replace(validation, cost=functools.partial(entry.estimate_cost, spec.topology))
    network.calibrate(compute_loss, validation.iter_ordered_batches(validation.build_buckets(4096)))
    return TrainedModel(model, history)


def _build_training_set(model: Assigner, events: Events, weight_scale: float) -> TrainingSet:
    assert events.truth is not None
    inputs, jet_order = select_hardest_objects(model.hardest, events)
    arrays = model.network.spec.preprocess_inputs(np, inputs) | {
        "truth": remap_truth_indices(events.truth, jet_order),
        "weight": (events.weights / weight_scale).astype("float32"),
    }
    if model.network.spec.classes:
        arrays["class"] = events.auxiliary["class"].astype("int32")
    return TrainingSet(arrays, model.network.training_cost, model.network.min_jets)


def _add_labels(model: Assigner, training_set: TrainingSet) -> TrainingSet:
    """Add the labels of the network's loss, and drop incomplete events unless the network trains on them."""
    arrays = training_set.arrays
    if not model.network.learns_from_incomplete_events:
        arrays = take_rows(arrays, (arrays["truth"] >= 0).all(axis=1))
    return dataclasses.replace(training_set, arrays=arrays | {"labels": model.network.labels(arrays["truth"])})
