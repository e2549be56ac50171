"""The training of a classifier on one fold."""

import logging

import numpy as np

from reco.classification.classifier import Classifier
from reco.events.container import Events
from training.data.model_inputs import select_hardest_objects
from training.data.splits import FoldData
from training.engine.batching import TrainingSet, build_training_sets
from training.engine.loop import build_validation_loss, train_model
from training.engine.schedule import Schedule
from training.options.groups import FitOptions
from training.runner.protocols import TrainedModel

log = logging.getLogger("jetwright")

MAX_VALIDATION_EVENTS = 200_000


def train_classifier(model: Classifier, fold: FoldData, class_factors: np.ndarray, options: FitOptions) -> TrainedModel:
    """Train `model` on `fold`. Each event's weight is multiplied by the entry of `class_factors` for its class."""
    weight_scale = np.abs(fold.train.weights * class_factors[fold.train.truth]).mean()

    def convert_events(events: Events) -> TrainingSet:
        assert events.truth is not None
        weights = events.weights * class_factors[events.truth] / weight_scale
        arrays = model.spec.preprocess_inputs(np, select_hardest_objects(model.hardest, events)[0])
        arrays |= {"labels": events.truth.astype("int32"), "weight": weights.astype("float32")}
        return TrainingSet(arrays, model.training_cost, model.min_jets)

    sample, training_set = build_training_sets(fold, convert_events)
    validation_set = convert_events(fold.validation[:MAX_VALIDATION_EVENTS])
    model.adapt({name: sample.arrays[name] for name in model.spec.get_input_shapes()})
    schedule = Schedule.from_sample_size(
        len(training_set),
        sample.typical_cost,
        options.epochs,
        options.batch_size,
        max_batch_size=model.max_batch_size,
        stopping_rule="early",
    )
    compute_loss = build_validation_loss(model, validation_set, max(512, 4 * schedule.batch_size))
    initial_loss = compute_loss()
    # Indistinguishable classes are a valid result, as in a closure test.
    history = train_model(model, training_set, compute_loss, schedule, options.seed, require_improvement=False)
    if min(history["validation"]) >= initial_loss:
        log.warning("The classifier does not separate the classes: validation loss never decreased. Check the labels.")
    return TrainedModel(model, history)
