"""Counterfactuals of coloured digits and of jet images, for test images that the generator was not trained on.

python -m benchmarks.counterfactuals [DATA_DIRECTORY]     writes to runs/benchmarks
"""

from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.coloured_digits import write_coloured_digits
from benchmarks.commands import RUNS, get_data_directory, measure_command, print_result, read_json
from training import classify


def generate_counterfactuals(
    name: str, inputs: list[str], *options: str
) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """Return the table of explained images, the images, and their counterfactuals."""
    output = RUNS / f"{name}_counterfactuals"
    measure_command("training.classify", "-i", *inputs, "-o", RUNS / name)
    arguments = ("-m", RUNS / name, "-i", *inputs, "-o", output, "--method", "counterfactual", *options)
    print_result(f"{name}: total minutes", measure_command("training.explain", *arguments).seconds / 60, maximum=15)
    quac = read_json(output / "metrics.json")["quac"]
    for baseline in ("zero", "random"):
        label = f"{name}: QuAC score, against the {baseline} attribution"
        print_result(label, quac["counterfactual"], minimum=round(quac[baseline], 3))
    arrays = np.load(output / "attributions.npz")
    return pd.read_csv(output / "attributions.csv"), arrays["input_image"], arrays["baseline_image"]


def main(data_directory: Path) -> None:
    RUNS.mkdir(parents=True, exist_ok=True)
    write_coloured_digits(data_directory / "public/mnist_5k.csv.gz", RUNS / "digits.h5", seed=8)
    table, images, generated = generate_counterfactuals("digits", [f"{RUNS}/digits.h5"], "--property", "hue")
    intensities = (batch.max(axis=3).reshape(len(batch), -1) for batch in (images, generated))
    has_same_shape = np.array([np.corrcoef(pair)[0, 1] >= 0.9 for pair in zip(*intensities, strict=True)])
    is_converted = table["given"] == table["target"]
    print_result(f"digits: of {len(table)}, % with the target class", 100 * is_converted.mean())
    print_result("  and the same shape", 100 * (is_converted & has_same_shape).mean(), minimum=90)

    inputs = [f"qcd={data_directory}/jet_images_background.h5", f"w={data_directory}/jet_images_signal.h5"]
    table, images, generated = generate_counterfactuals("jets", inputs)
    measure_command("training.classify", "-i", *inputs, "-o", RUNS / "jets_independent", "--seed", 1)
    # Generated images may contain many near-zero pixels, which the mismatch check could reject as another unit.
    is_classified_w = classify.apply(generated, RUNS / "jets_independent", allow_mismatch=True)["score"] > 0.5
    criteria = {
        "with the target class": table["given"] == table["target"],
        "with the target class from a second classifier": is_classified_w == (table["target"] == "w"),
        "closer than the nearest real image": table["distance"] < table["nearest_real"],
    }
    for label, mask in criteria.items():
        print_result(f"jets: of {len(table)}, % {label}", 100 * mask.mean())
    print_result("jets: % that meet all three", 100 * np.all(list(criteria.values()), axis=0).mean(), minimum=80)
    occupancy_ratio = np.count_nonzero(generated > 1e-4) / np.count_nonzero(images > 1e-4)
    print_result("jets: non-zero pixels, counterfactual / source", occupancy_ratio)


if __name__ == "__main__":
    main(get_data_directory())
