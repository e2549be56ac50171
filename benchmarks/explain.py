"""SHAP values: their error against exact enumeration, and their time against `shap.KernelExplainer` at equal error.

python -m benchmarks.explain     writes to runs/benchmarks

Also prints the ratio of ranking time to training time for every existing run.
"""

import logging
import time
from functools import partial

import keras
import numpy as np
import pandas as pd
import shap

from benchmarks.commands import RUNS, print_result, read_json
from training.explain import explain

BACKGROUND_COUNT = 100
KERNEL_EVENT_COUNT = 10
KERNEL_SAMPLE_COUNTS = (250, 500, 1000, 2000, 4000)


def train_network(input_count: int, event_count: int) -> tuple[keras.Model, pd.DataFrame]:
    """The label depends on sums and products of all inputs except the last."""
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(20_000, input_count)).astype("float32")
    coefficients = np.linspace(1, 0.3, input_count - 1)
    logits = rows[:, :-1] @ coefficients + 2 * rows[:, 0] * rows[:, 1] + rows[:, 2] * rows[:, 3] ** 2
    dense = keras.layers.Dense
    model = keras.Sequential([keras.Input((input_count,)), dense(64, "gelu"), dense(64, "gelu"), dense(1, "sigmoid")])
    model.compile("adam", "binary_crossentropy")
    model.fit(rows, logits + rng.logistic(size=len(rows)) > 0, epochs=10, batch_size=256, verbose=0)
    return model, pd.DataFrame(
        rows[:event_count], columns=[*(f"x{index}" for index in range(input_count - 1)), "noise"]
    )


def predict_scores(model: keras.Model, rows: np.ndarray) -> np.ndarray:
    """Uses large batches: Keras's default of 32 would make `shap` far slower."""
    return np.asarray(model.predict(rows, batch_size=16_384, verbose=0)[:, 0])


def compare_with_exact_explainer() -> None:
    model, table = train_network(10, BACKGROUND_COUNT)  # so that the background is the entire table
    explanation = explain(model, table, RUNS / "shap_exact").explanation
    rows = table.to_numpy()
    masker = shap.maskers.Independent(rows, BACKGROUND_COUNT)
    exact = shap.ExactExplainer(partial(predict_scores, model), masker)(rows, silent=True).values
    error = np.abs(explanation.values - exact).max() / np.abs(exact).max()
    print_result("10 inputs: largest error, % of the largest exact value", 100 * error, maximum=2)
    residual = np.abs(explanation.values.sum(axis=1) + explanation.base_values - predict_scores(model, rows)).max()
    print_result("10 inputs: largest difference of the sum from the output, × 1e6", 1e6 * residual, maximum=10)
    ranking = pd.read_csv(RUNS / "shap_exact/ranking.csv")["variable"].tolist()
    print_result("10 inputs: rank of the noise input", ranking.index("noise") + 1, minimum=10)


def compare_with_kernel_explainer() -> None:
    """Each explainer is compared with converged values for its background, which isolates its sampling error."""
    model, table = train_network(30, 1000)
    start_time = time.perf_counter()
    values = explain(model, table, RUNS / "shap_timed").explanation.values
    seconds = time.perf_counter() - start_time
    converged = explain(model, table, RUNS / "shap_converged", permutations=64).explanation.values
    error = np.sqrt(np.mean((values - converged) ** 2))
    print(f"Jetwright: {seconds:.1f} s, with the pruning curve and the report; rms error {error:.5f}")

    rows = table.to_numpy()
    explainer = shap.KernelExplainer(partial(predict_scores, model), rows[-BACKGROUND_COUNT:])
    compute_values = partial(explainer.shap_values, rows[:KERNEL_EVENT_COUNT], l1_reg=False, silent=True)
    converged = compute_values(nsamples=60_000)
    errors = []
    durations = []
    for sample_count in KERNEL_SAMPLE_COUNTS:
        start_time = time.perf_counter()
        errors.append(np.sqrt(np.mean((compute_values(nsamples=sample_count) - converged) ** 2)))
        durations.append((time.perf_counter() - start_time) * len(rows) / KERNEL_EVENT_COUNT)
        duration = f"{durations[-1]:.0f} s, extrapolated from {KERNEL_EVENT_COUNT} events"
        print(f"KernelExplainer, {sample_count} samples: {duration}; rms error {errors[-1]:.5f}")
    kernel_seconds = np.exp(np.interp(-np.log(error), -np.log(errors), np.log(durations)))
    print_result("1,000 events of 30 inputs: speed-up at equal error", kernel_seconds / seconds, minimum=10)


def main() -> None:
    logging.disable(logging.INFO)
    compare_with_exact_explainer()
    compare_with_kernel_explainer()
    for path in sorted(RUNS.glob("*/run.json")):
        if "ranking_seconds" in (manifest := read_json(path)):
            ratio = manifest["ranking_seconds"] / manifest["fit_seconds"]
            print_result(f"{path.parent.name}: ranking time / training time", ratio, maximum=0.1)


if __name__ == "__main__":
    main()
