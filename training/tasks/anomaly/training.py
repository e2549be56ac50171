"""Train an anomaly score: a weakly supervised classifier or an autoencoder."""

import dataclasses
import math
from typing import Any

import numpy as np

from reco.anomaly.encoder import Encoder
from reco.anomaly.mixture_autoencoder import MixtureAutoencoder
from reco.anomaly.model import AnomalyModel
from reco.anomaly.plain_autoencoder import PlainAutoencoder
from reco.anomaly.spec import AnomalySpec
from reco.anomaly.weakly_supervised import WeaklySupervised
from reco.events.container import Events
from reco.layers.batches import map_tensor_batches
from reco.statistics.anomaly import EFFICIENCIES, MIN_BACKGROUND_EVENTS
from reco.statistics.excess import WeightedPoints
from reco.statistics.regions import Regions
from reco.statistics.weighted import compute_effective_size, compute_quantiles
from training.engine.schedule import Schedule
from training.runner.protocols import TrainedModel
from training.tasks.anomaly import weak_supervision_keras as weak_supervision
from training.tasks.anomaly.options import AnomalyOptions
from training.tasks.anomaly.resampling import cancel_negative_weights, draw_unweighted_rows

# Limits on the sample to which an autoencoder's scaling and mixtures are adapted.
MAX_ADAPT_EVENTS = 50_000
MAX_ADAPT_VALUES = 1e8


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainedScore(TrainedModel):
    model: AnomalyModel = dataclasses.field(kw_only=False)
    background: WeightedPoints  # the model's variables for background events, which set its working points

    def compute_cuts(self) -> list[float]:
        """Return the score threshold for each of the leading `EFFICIENCIES` that has enough background events."""
        values, weights = self.background
        efficiencies = np.array(EFFICIENCIES)
        efficiencies = efficiencies[efficiencies * compute_effective_size(weights) >= MIN_BACKGROUND_EVENTS]
        return list(map(float, compute_quantiles(self.model.predict_scores(values), weights, 1 - efficiencies)))


def _extract_points(spec: AnomalySpec, events: Events, *leading_columns: str) -> WeightedPoints:
    if spec.image:
        return WeightedPoints(events.inputs["image"], events.weights)
    values = spec.select_columns(np, events.inputs["features"], [*leading_columns, *spec.variables])
    return WeightedPoints(values, events.weights)


def fit_weakly_supervised(
    spec: AnomalySpec, events: Events, regions: Regions | None, reference: Events | None, options: AnomalyOptions
) -> TrainedScore:
    """Train a classifier of `events` against `reference` or, if that is None, against a template or the side bands."""
    network = str(options.network)
    history: weak_supervision.History = {}
    encoder = Encoder(len(spec.variables), decorrelated=False)
    if reference is not None:
        data = _extract_points(spec, events)
        background = _extract_points(spec, reference)
    else:
        assert regions
        assert spec.mass
        values, weights = _extract_points(spec, events, spec.mass)
        mass = values[:, 0]
        in_window = regions.compute_masks(mass)[1]
        if options.method == "cwola":
            band_weights = regions.compute_band_weights(mass, weights)
            data = WeightedPoints(values[in_window, 1:], weights[in_window])
            background = WeightedPoints(values[band_weights != 0, 1:], band_weights[band_weights != 0])
        else:
            is_outside = ~in_window & np.isfinite(mass)
            outside = WeightedPoints(values[is_outside], weights[is_outside])
            template = weak_supervision.BackgroundTemplate(outside, regions.edges[1], options)
            data = WeightedPoints(values[in_window], weights[in_window])
            background = template.draw_sample(mass[in_window], weights[in_window])
            encoder = template.encoder
            history = {f"flow, {name}": losses for name, losses in template.history.items()}
    train_background = background
    if network != "bumps":  # trees and dense networks overfit their background, which would bias the working points
        is_held_out = np.arange(len(background.weights)) % 4 == 0
        train_background = WeightedPoints(background.inputs[~is_held_out], background.weights[~is_held_out])
        background = WeightedPoints(background.inputs[is_held_out], background.weights[is_held_out])
    encoded_background = weak_supervision.adapt_encoder(encoder, train_background)
    encoded_data = WeightedPoints(map_tensor_batches(encoder, data.inputs), data.weights)
    classifier, classifier_history = weak_supervision.fit_classifier(network, encoded_data, encoded_background, options)
    model = WeaklySupervised(spec, encoder, classifier, name=network).build_weights()
    return TrainedScore(model, history | classifier_history, background=background)


def fit_autoencoder(spec: AnomalySpec, train: Events, validation: Events, options: AnomalyOptions) -> TrainedScore:
    sizes: dict[str, Any] = {"latent": options.latent} | ({"members": options.ensemble} if options.ensemble else {})
    model_class = PlainAutoencoder if options.network == "plain" else MixtureAutoencoder
    model = model_class(spec, name=options.network, **sizes).build_weights()
    values, weights = _extract_points(spec, train)
    rng = np.random.default_rng(options.seed)
    # scikit-learn's mixtures accept no weights, so events are drawn with a probability proportional to their weight.
    rows = draw_unweighted_rows(cancel_negative_weights(WeightedPoints(values, weights), options.seed), rng)
    max_row_count = min(MAX_ADAPT_EVENTS, max(1000, int(MAX_ADAPT_VALUES / values[0].size)))
    model.adapt(values[rows[:max_row_count]], options.seed)
    history: weak_supervision.History = {}
    if model.trainable_weights:
        cost = max(1, math.prod(spec.image) / 2)
        rows = rng.permutation(len(weights))
        schedule = Schedule.from_sample_size(len(rows), cost, options.epochs, options.batch_size, stopping_rule="early")
        schedule = dataclasses.replace(schedule, weight_decay=0.0)
        arrays = {"values": values[rows], "weight": weights[rows]}
        history = weak_supervision.fit_arrays(model, arrays, schedule, options.seed, require_improvement=True)
    return TrainedScore(model, history, background=_extract_points(spec, validation))
