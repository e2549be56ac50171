"""`--method counterfactual`."""

import dataclasses
import functools

import numpy as np

from jetwright.arrays import ArrayDict, map_batches, take_rows
from reco.counterfactual.distances import compute_nearest_distances, flatten_images
from reco.explain.integration import integrate_gradients
from reco.explain.masks import MaskCurves, compute_mask_curves
from reco.explain.variables import VariableMap
from reco.io.schema.name_index import normalise_name
from reco.statistics.weighted import compute_rate
from training.report.sections import build_loss_section
from training.workflows.explanation.adapters.base import COEFFICIENTS_KEY, build_class_coefficients
from training.workflows.explanation.generator.graph import Counterfactuals
from training.workflows.explanation.generator.image_pool import INFERENCE_BATCH_SIZE, ImagePool
from training.workflows.explanation.methods.gradients import explain_by_gradients
from training.workflows.explanation.options import ExplainOptions
from training.workflows.explanation.report import counterfactual as report
from training.workflows.explanation.results import ExplanationResult

INTERPOLATION_STEPS = np.linspace(0, 1, 21)


def integrate_from_counterfactuals(
    pool: ImagePool, generated: Counterfactuals, options: ExplainOptions
) -> ExplanationResult:
    """Compute the integrated gradients of the score of each image's class minus that of its target class."""
    baselines = {pool.input_name: generated.images.astype(pool.images.dtype)}
    class_names = np.array(pool.model.classes)
    class_columns = {"class": class_names[pool.labels[generated.rows]], "target": class_names[generated.targets]}
    inputs = _build_margin_inputs(pool, generated)
    return explain_by_gradients(pool.model, pool.events[generated.rows], inputs, baselines, options, class_columns)


def _build_margin_inputs(pool: ImagePool, generated: Counterfactuals) -> ArrayDict:
    coefficients = build_class_coefficients(pool.labels[generated.rows], pool.score_count)
    coefficients -= build_class_coefficients(generated.targets, pool.score_count)
    return take_rows(pool.inputs, generated.rows) | {COEFFICIENTS_KEY: coefficients}


def explain_by_counterfactuals(
    pool: ImagePool, generated: Counterfactuals, options: ExplainOptions
) -> ExplanationResult:
    classes = pool.model.classes
    labels = pool.labels[generated.rows]
    targets = generated.targets
    sources = np.nan_to_num(pool.images[generated.rows])
    result = integrate_from_counterfactuals(pool, generated, options)
    attributions = result.attributions
    curves = _compute_curves(pool, generated, attributions.arrays[f"attribution_{pool.input_name}"], options.seed)
    predicted = pool.classify_images(generated.rows, generated.images).argmax(axis=1)
    distances = np.linalg.norm(flatten_images(generated.images) - flatten_images(sources), axis=1)
    nearest_distances = compute_nearest_distances(sources, targets, pool.images, pool.labels)
    metrics = result.metrics | {
        "model_labelled": not pool.has_labels,
        "target_class": compute_rate(predicted == targets),
        "closer_than_real": compute_rate(distances < nearest_distances),
        "confusion": {
            target: {name: compute_rate(predicted[targets == row] == column) for column, name in enumerate(classes)}
            for row, target in enumerate(classes)
        },
        "quac": {name: float(curve.scores.mean()) for name, curve in curves.items()},
        "history": generated.history,
    }
    change = generated.images - sources
    path_scores = [pool.classify_images(generated.rows, sources + step * change) for step in INTERPOLATION_STEPS]
    identity_pairs = {"image": generated.pairs["image"], "reference": generated.pairs["image"], "target": labels}
    styles = map_batches(generated.generator, identity_pairs, INFERENCE_BATCH_SIZE)["style"]
    attributions.arrays["style"] = styles
    attributions.columns.update(given=np.array(classes)[predicted], distance=distances, nearest_real=nearest_distances)
    attributions.columns.update(smallest_mask=curves["counterfactual"].min_sizes, quac=curves["counterfactual"].scores)
    spectators = pool.model.column_maps[0].name_spectators(attributions.events)
    matches = (item for item in spectators.items() if normalise_name(item[0]) == normalise_name(options.property or ""))
    property_name, property_values = next(matches, ("pixel sum", sources.sum(axis=(1, 2, 3))))
    sections = [
        report.build_example_section(classes, labels, generated, curves["counterfactual"]),
        report.build_confusion_section(classes, metrics),
        report.build_change_section(classes, sources, generated),
        *result.sections,
        report.build_interpolation_section(classes, targets, INTERPOLATION_STEPS, np.stack(path_scores, axis=1)),
        report.build_mask_section(curves),
        report.build_style_section(np.array(classes)[labels], styles, property_name, property_values),
    ]
    if generated.history:
        text = "The validation loss is the fraction that miss the target class or are farther away than a real image."
        sections.append(dataclasses.replace(build_loss_section(generated.history), text=text))
    return ExplanationResult(attributions, metrics, sections)


def _compute_curves(
    pool: ImagePool, generated: Counterfactuals, attributions: np.ndarray, seed: int
) -> dict[str, MaskCurves]:
    """Return the mask curves of `attributions`, of those from a zero baseline, and of a random pixel order."""
    inputs = _build_margin_inputs(pool, generated)
    sources = inputs[pool.input_name]
    variables = VariableMap.from_inputs(inputs, pool.model.columns)
    baselines = {pool.input_name: np.zeros_like(sources)}
    from_zero = integrate_gradients(pool.model.compute_gradient, inputs, baselines, variables, seed).attributions
    maps = {"counterfactual": attributions, "zero": from_zero[pool.input_name], "random": np.zeros(sources.shape)}
    classify = functools.partial(pool.classify_images, generated.rows)
    rng = np.random.default_rng(seed)
    return {
        name: compute_mask_curves(classify, sources, generated.images, generated.targets, values, rng)
        for name, values in maps.items()
    }
