"""`-f 1`: read, train, export, check, evaluate, rank and report."""

import dataclasses
import functools
import logging
import time
import uuid
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from export.graph.interface import Interface
from export.graph.runtime import OnnxModel
from jetwright.arrays import count_rows
from jetwright.atomic import find_storage_error, find_unused_path
from jetwright.errors import ExportError, RunFailedError
from jetwright.manifest import lock_output
from reco.events.container import Events
from reco.events.hashing import assign_folds, hash_contents
from reco.io.schema.variables import Variables
from training.data.distributions import summarise_inputs
from training.data.splits import FoldData, Splits, read_splits
from training.engine import checkpoint
from training.engine.context import Hosts, TrainingContext, use_context
from training.options.groups import FitOptions, FoldOptions, ParallelOptions
from training.parallel.executor import map_jobs
from training.report.sections import build_loss_section, build_ranking_section
from training.runner.inference import predict_events
from training.runner.input_checks import TrainingInputCheck
from training.runner.protocols import Evaluation, EventResults, ModelVariant, Predictor, TrainedModel, Trainer
from training.runner.ranking import write_ranking
from training.runner.run_directory import BASELINE_FILE, MODEL_FILE, open_run_writer

if TYPE_CHECKING:
    import keras

log = logging.getLogger("jetwright")

type AnyTrainer = Trainer[Any, Any]


class _TrainedVariant(NamedTuple):
    variant: ModelVariant
    members: list[TrainedModel]  # one for each fold
    interface: Interface
    model: keras.Model  # of all folds
    seconds: float


def run_fit(trainer: AnyTrainer, variables: Variables, output: Path) -> dict[str, Any]:
    """Write the run directory and return its metrics. Of several hosts, all but the first only train, and return {}."""
    options: FitOptions = trainer.options
    hosts = Hosts.from_tf_config()
    if hosts.count > 1:
        options.reject("several hosts, which use all their GPUs", ParallelOptions, "devices")
    if not hosts.is_chief:
        with lock_output(output.with_name(f"{output.name}.{uuid.uuid4().hex[:8]}")) as scratch_directory:
            splits, spec = _read_sample(trainer, scratch_directory)
            digest = checkpoint.compute_fit_digest(options, splits)
            _train_variants(trainer, spec, splits, checkpoint.get_checkpoint_directory(output) / digest, hosts)
        return {}
    with open_run_writer(output, trainer.command, options, trainer.dataset.sources) as writer:
        splits, spec = _read_sample(trainer, writer.directory.parent)
        splits.write_training_index(writer.directory)
        digest = checkpoint.compute_fit_digest(options, splits)
        with checkpoint.open_checkpoint_directory(output, digest, bool(options.resume)) as checkpoint_directory:
            main, *others = _train_variants(trainer, spec, splits, checkpoint_directory, hosts)
        distributions = summarise_inputs(trainer.dataset.column_maps[0], splits.events.inputs)
        splits = splits.release_training_events()
        try:
            predictor = trainer.build_predictor(spec, main.interface, main.members)
            models, checks = _export_variants(predictor, main, others, splits.test, options, writer.directory)
            log.info("Evaluating the exported graph, and ranking the variables.")
            results = _compare_models(predictor, models, splits.test)
            training_results = (
                _compare_models(predictor, models, splits.events, 0) if trainer.checks_overtraining else None
            )
            metrics, sections = predictor.evaluate_results(
                Evaluation(trainer.dataset, models, results, training_results)
            )
            start_time = time.perf_counter()
            ranking = predictor.rank_variables(models[main.variant.name], splits.test, options.seed)
            ranking_seconds = time.perf_counter() - start_time
            write_ranking(writer.directory, ranking)
            metrics["history"] = _merge_histories(main.members)
            if metrics["history"]:
                sections.append(build_loss_section(metrics["history"]))
            origin = "each scored by a model that was not trained on its fold" if splits.folds else "of the test split"
            writer.write_results(
                predictor.title,
                metrics,
                [*sections, build_ranking_section(ranking)],
                f"From the exported ONNX graph, on {len(splits.test):,} {trainer.row_name} {origin}.",
                network=main.variant.name,
                variables=variables.to_dict(),
                **distributions.model_dump(),
                checks=checks,
                fit_seconds=round(main.seconds, 1),
                ranking_seconds=round(ranking_seconds, 2),
            )
        except Exception as error:
            if find_storage_error(error):  # The model cannot be saved either; --resume continues from the checkpoint.
                raise
            failed_directory = find_unused_path(output.resolve().with_name(f"{output.resolve().name}.failed"))
            failed_directory.mkdir()
            main.model.save(failed_directory / "model.keras")
            note = f"The trained weights are saved in {failed_directory / 'model.keras'}."
            if isinstance(error, ExportError):
                raise RunFailedError(f"{error} {note}") from error
            error.add_note(note)
            raise
    checkpoint.remove_checkpoints(output)
    return metrics


def _read_sample(trainer: AnyTrainer, scratch_directory: Path) -> tuple[Splits, Any]:
    """Return the splits and the spec, after every check that needs no Keras."""
    dataset = trainer.dataset.add_transform(TrainingInputCheck(trainer.options.allow_mismatch))
    splits = read_splits(dataset, trainer, trainer.options.get_group(FoldOptions).folds, scratch_directory)
    spec = trainer.build_spec(splits)
    for fold in splits.iter_folds():
        trainer.validate_fold(spec, fold)
    return splits, spec


def _train_variants(
    trainer: AnyTrainer, spec: Any, splits: Splits, checkpoint_directory: Path, hosts: Hosts
) -> list[_TrainedVariant]:
    from reco.models import Folds  # also registers every class that a worker may return

    trained: list[_TrainedVariant] = []
    for variant_index, variant in enumerate(trainer.list_variants(spec)):
        start_time = time.perf_counter()
        jobs = (
            functools.partial(
                _train_fold,
                trainer,
                (spec, variant, fold, trained[0].members[index] if variant.reuses_main_model else None),
                index,
                checkpoint_directory / f"{variant_index}-{index}",
                hosts,
            )
            for index, fold in enumerate(splits.iter_folds())
        )
        members = list(map_jobs(jobs, len(splits.fold_indices), seeded=True))
        interface = trainer.build_interface(spec, variant, members)
        model = members[0].model
        if splits.folds:
            interface = dataclasses.replace(interface, inputs=(*interface.inputs, splits.folds.to_port()))
            shapes = {port.name: [size or 0 for size in port.shape[1:]] for port in interface.outputs}
            model = Folds([member.model for member in members], shapes)
        trained.append(_TrainedVariant(variant, members, interface, model, time.perf_counter() - start_time))
    return trained


def _train_fold(
    trainer: AnyTrainer,
    arguments: tuple[Any, ModelVariant, FoldData, TrainedModel | None],
    fold_index: int,
    checkpoint_prefix: Path,
    hosts: Hosts,
) -> TrainedModel:
    from training.engine.loop import initialise_tensorflow

    options: FitOptions = trainer.options
    context = TrainingContext(
        checkpoint_prefix, bool(options.resume), hosts, options.devices or 1, bool(options.mixed_precision)
    )
    with use_context(context):
        initialise_tensorflow((options.seed + fold_index) % 2**31)
        return trainer.train(*arguments)


def _merge_histories(members: list[TrainedModel]) -> dict[str, list[float]]:
    if len(members) == 1:
        return members[0].history
    return {
        f"{name}, fold {index}": losses
        for index, member in enumerate(members)
        for name, losses in member.history.items()
    }


def _export_variants(
    predictor: Predictor,
    main: _TrainedVariant,
    others: list[_TrainedVariant],
    events: Events,
    options: FitOptions,
    directory: Path,
) -> tuple[dict[str, OnnxModel], dict[str, Any]]:
    """Return each variant's graph, and the results of the main one's parity checks."""
    from export.convert.exporter import Exporter

    log.info("Exporting, and checking the exports against Keras.")
    batches = predictor.build_parity_inputs(events)
    if (port := main.interface.inputs[-1]).modulo:
        for index, batch in enumerate(batches):
            keys = hash_contents(batch[port.hash_of]) if port.hash_of else index + np.arange(count_rows(batch))
            batches[index] = batch | {port.name: assign_folds(keys, port.modulo).astype("float32")}
    exporter = Exporter.from_dict_model(main.model, main.interface, batches, options.opset)
    checks = exporter.write_artifacts(directory, options.frozen_graph)
    main.model.save(directory / "model.keras")
    models = {main.variant.name: OnnxModel(directory / MODEL_FILE)}
    for other in others:
        try:
            graph = Exporter.from_dict_model(other.model, other.interface, batches, options.opset).export_onnx()
        except ExportError as error:
            if not other.variant.is_baseline:
                raise
            log.warning("The run has no %s baseline, because its export failed: %s", other.variant.name, error)
            continue
        models[other.variant.name] = OnnxModel(graph)
        if other.variant.is_baseline:
            (directory / BASELINE_FILE).write_bytes(graph)
    return models, checks


def _compare_models(
    predictor: Predictor, models: dict[str, OnnxModel], events: Events, fold: int | None = None
) -> EventResults:
    outputs = {name: predict_events(predictor, model, events, fold) for name, model in models.items()}
    return predictor.compare_outputs(events, outputs)
