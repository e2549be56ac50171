"""The training loop of all networks."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import keras
import numpy as np
import tensorflow as tf
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from jetwright.errors import RunFailedError
from training.engine.backends.tensorflow.distribution import average_across_hosts, get_strategy
from training.engine.backends.tensorflow.step import TrainingStep, sum_weighted_losses
from training.engine.batching import StreamedTrainingSet, TrainingSet
from training.engine.checkpoint import load_checkpoint, save_checkpoint
from training.engine.context import get_context
from training.engine.schedule import Schedule

log = logging.getLogger("jetwright")


def _filter_retracing_warnings(record: logging.LogRecord) -> bool:
    return "tf.function retracing" not in record.getMessage()


def initialise_tensorflow(seed: int) -> None:
    context = get_context()
    get_strategy(context.hosts.count, context.device_count)
    keras.utils.set_random_seed(seed)
    # The step is intentionally traced for each batch shape.
    tf.get_logger().addFilter(_filter_retracing_warnings)
    # TensorFloat-32 has three significant digits, too few for an invariant mass.
    tf.config.experimental.enable_tensor_float_32_execution(False)


def train_model(
    model: keras.Model,
    training_set: TrainingSet | StreamedTrainingSet,
    validate: Callable[[], float],
    schedule: Schedule,
    seed: int,
    *,
    require_improvement: bool = True,
) -> dict[str, list[float]]:
    """Minimise `model.event_losses(batch, training)`, restore the best epoch's weights, and return the loss history."""
    context = get_context()
    strategy = get_strategy(context.hosts.count, context.device_count)
    checkpoint_path = context.allocate_checkpoint_path()
    run_step = TrainingStep(model, schedule, training_set.mean_weight, strategy, context.mixed_precision)
    device_type = "GPU" if tf.config.list_logical_devices("GPU") else "CPU"
    is_open_ended = schedule.stopping_rule == "plateau"
    duration = "until the validation loss stops decreasing" if is_open_ended else f"up to {schedule.epochs} epochs"
    devices = f"{strategy.num_replicas_in_sync} {device_type}s" if strategy else f"the {device_type}"
    log.info("Training on %s: %s, in batches of %d.", devices, duration, schedule.batch_size)

    def compute_validation_loss() -> float:
        return average_across_hosts(strategy, validate()) if context.hosts.count > 1 else validate()

    initial_loss = compute_validation_loss() if require_improvement else np.inf
    history: dict[str, list[float]] = {"training": [], "validation": []}
    best_weights: list[np.ndarray] = []
    if checkpoint_path and context.resume and checkpoint_path.exists():
        checkpoint = load_checkpoint(checkpoint_path)
        for variable, values in zip(run_step.state, checkpoint["state"], strict=True):
            variable.assign(values)
        history = {name: checkpoint[name][0].tolist() for name in history}
        best_weights = checkpoint.get("best", [])
        log.info("Resuming after epoch %d.", len(history["training"]))
    start_epoch = len(history["training"])
    start_step = start_epoch * schedule.steps_per_epoch
    batches = training_set.iter_batches(schedule, seed, start_step)
    console = Console(stderr=True)
    is_interactive = console.is_terminal or console.is_jupyter
    columns = (TextColumn("{task.description}"), BarColumn(), TimeRemainingColumn(elapsed_when_finished=True))
    with Progress(*columns, console=console, refresh_per_second=2, disable=not is_interactive) as progress:
        bar = progress.add_task("compiling", total=None if is_open_ended else schedule.step_count, completed=start_step)
        for epoch in range(start_epoch, schedule.epochs):
            if schedule.should_stop(plateau_count := schedule.count_plateaus(history["validation"])):
                break
            loss_sum = 0.0
            for step in range(epoch * schedule.steps_per_epoch, (epoch + 1) * schedule.steps_per_epoch):
                learning_rate = schedule.compute_learning_rate(step, plateau_count)
                loss_sum += run_step(next(batches), learning_rate, schedule.compute_averaging_rate(step))
                progress.advance(bar)
            with _override_variables(model.trainable_variables, run_step.moving_averages):
                validation_loss = compute_validation_loss()
                if validation_loss < min([initial_loss, *history["validation"]]):
                    best_weights = model.get_weights()
            if not np.isfinite([loss_sum, validation_loss]).all():
                raise RunFailedError(f"The loss is not finite in epoch {epoch + 1}. Check the inputs and the weights.")
            history["training"].append(loss_sum / schedule.steps_per_epoch)
            history["validation"].append(validation_loss)
            if checkpoint_path and context.hosts.is_chief:
                state = {"state": [variable.numpy() for variable in run_step.state], "best": best_weights}
                save_checkpoint(checkpoint_path, state | {name: [np.array(history[name])] for name in history})
            counter = f"{epoch + 1}" if is_open_ended else f"{epoch + 1}/{schedule.epochs}"
            status = f"epoch {counter}: loss {history['training'][-1]:.4f}, validation {validation_loss:.4f}"
            progress.update(bar, description=status)
            if not is_interactive:
                log.info("%s", status)
    if not best_weights:
        raise RunFailedError("The validation loss never decreased. Check the truth labels and the event weights.")
    model.set_weights(best_weights)
    return history


@contextmanager
def _override_variables(variables: list[keras.Variable], values: list[tf.Variable]) -> Iterator[None]:
    original_values = [variable.numpy() for variable in variables]
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)
    yield
    for variable, value in zip(variables, original_values, strict=True):
        variable.assign(value)


def build_validation_loss(model: keras.Model, validation_set: TrainingSet, batch_size: int) -> Callable[[], float]:
    """Return a function for the mean loss with the current weights. It runs too rarely to benefit from XLA."""
    sum_batch_loss = tf.function(
        lambda batch: sum_weighted_losses(model.event_losses(batch, training=False), batch["weight"]),
        input_signature=[validation_set.build_signature()],
        autograph=False,
    )
    buckets = validation_set.build_buckets(batch_size)
    weight = float(validation_set.arrays["weight"].sum(dtype="float64"))
    return lambda: sum(float(sum_batch_loss(batch)) for batch in validation_set.iter_ordered_batches(buckets)) / weight
