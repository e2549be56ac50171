"""The options of `training.explain`."""

from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic

from jetwright.errors import InputError
from training.options import groups
from training.options.groups import Count, Names, declare_option

Method = Literal["shap", "gradients", "counterfactual"]
Baseline = Literal["zero", "noise", "blurred", "data", "counterfactual"]

MAX_EVENTS = 1_000_000
TABLE_EVENT_COUNT = 1000
NON_TABLE_EVENT_COUNT = 300


class ExplainArguments(groups.Options, frozen=True):
    topic = "command"
    model: str | None = declare_option(None, "a run directory, or a .keras or .h5 file", "MODEL", "-m", "--model")
    output: str | None = declare_option(None, "the output directory (default: runs/explain)", "DIR", "-o", "--output")


class ExternalModelOptions(groups.Options, frozen=True):
    topic = "a model that Jetwright did not train"
    modules: Names | None = declare_option(
        None, "a module that defines its custom layers", "NAME", "--module", action="append", nargs=None
    )
    classes: Annotated[list[str], pydantic.Field(min_length=2)] | None = declare_option(
        None, "its classes, in order (default: 0, 1, …)", "NAME", action="store"
    )
    output_columns: Names | None = declare_option(None, "the columns of a regression, in order", "NAME", action="store")
    model_output: str | None = declare_option(None, "the output to explain (default: the first)", "NAME")


class _InputOptions(
    groups.MismatchOptions,
    groups.ObjectOptions,
    groups.SpectatorOptions,
    groups.LabelOptions,
    groups.WeightOptions,
    groups.ReadOptions,
    frozen=True,
):
    """The groups that describe the input files."""


class ExplainOptions(ExternalModelOptions, groups.SeedOptions, _InputOptions, frozen=True):
    topic = "method"
    method: Method = declare_option("shap", "the attribution method")
    max_events: Annotated[int, pydantic.Field(ge=2, le=MAX_EVENTS)] | None = declare_option(
        None, f"the events to explain (default: {TABLE_EVENT_COUNT} for a table, else {NON_TABLE_EVENT_COUNT})", "N"
    )
    target: Annotated[str, pydantic.BeforeValidator(str)] | None = declare_option(
        None,
        "the class or output column to explain, by name or index (default: the predicted class); for "
        "counterfactuals, the class to convert images to (default: any other)",
        "NAME",
    )
    group: Literal["variable", "jet"] | None = declare_option(
        None, "attribute to the objects' fields (default), or to each object"
    )
    background: Annotated[Count, pydantic.Field(le=10_000)] | None = declare_option(
        None, "shap: the number of background samples", "N"
    )
    permutations: Annotated[Count, pydantic.Field(le=1000)] | None = declare_option(
        None, "shap: the number of permutations for each background sample", "N"
    )
    baseline: Baseline | None = declare_option(
        None, "gradients: the start of the path (default: zero for images, except with anomaly scores; else data)"
    )
    generator: Path | None = declare_option(None, "counterfactuals: reuse the generator of this earlier output", "DIR")
    epochs: Count | None = declare_option(None, "counterfactuals: the generator's training epochs", "N")
    property: str | None = declare_option(None, "counterfactuals: the column that colours the style space", "COLUMN")

    def to_manifest(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    def validate_method_options(self) -> None:
        method = f"--method {self.method}"
        if self.method != "shap":
            self.reject(method, "background", "permutations")
        if self.method != "gradients":
            self.reject(method, "baseline")
        if self.method != "counterfactual":
            self.reject(method, "property")
        if not self.needs_generator():
            self.reject(f"{method} without counterfactuals", "generator", "epochs")
        if self.classes:
            self.reject("a classifier, which --classes declares", "output_columns")
        if self.generator and self.epochs:
            raise InputError("--generator is already trained, so --epochs does not apply. Remove one.")

    def needs_generator(self) -> bool:
        return "counterfactual" in (self.method, self.baseline)
