"""Explain a model's predictions with SHAP values, integrated gradients or counterfactuals."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from jetwright.errors import InputError as InputError
from training.options.config import Command
from training.options.groups import PathLike
from training.workflows.explanation.options import ExplainArguments, ExplainOptions
from training.workflows.explanation.run import DEFAULT_OUTPUT, run_explanation

if TYPE_CHECKING:
    import shap

EXAMPLES = (
    "-m runs/reco -i events.csv --group jet",
    "-m tagger.keras -i signal=hh.root background=ttbar.root --method gradients",
    "-m runs/images -i images.h5 --method counterfactual",
)


class Explained(NamedTuple):
    metrics: dict[str, Any]  # the content of metrics.json
    explanation: shap.Explanation  # the rows of attributions.csv, for shap's plots


def explain(model: Any, inputs: Any, output: PathLike = DEFAULT_OUTPUT, **options: Any) -> Explained:
    """Explain a model's predictions, and write the ranking, each event's attributions and a report.

    Args:
        model: A run directory, a `.keras` or `.h5` file, or a Keras model.
        inputs: A path, a list of paths, named columns, an array of images, or a dict from each class to its inputs.
        output: The output directory. An existing run at that path is renamed to RUN.1.
        **options: The command's long options, with underscores; see docs/explain.md.

    Raises:
        InputError: If the model and the input do not match, or an option is invalid.
    """
    metrics, attributions = run_explanation(model, inputs, output, **options)
    return Explained(metrics, attributions.to_shap_explanation())


def main(argv: Sequence[str] | None = None) -> int:
    return Command("explain", str(__doc__), EXAMPLES).run(argv, run_explanation, ExplainArguments, ExplainOptions)


if __name__ == "__main__":
    sys.exit(main())
