"""A Keras model that Jetwright did not train."""

import logging
import math
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from export.external.diagnosis import summarise_error
from export.external.signature import Signature
from export.graph.interface import Port
from jetwright.arrays import ArrayDict
from jetwright.errors import InputError, suggest_names
from reco.events.container import Events
from reco.io.reading.dataset import Dataset
from reco.io.reading.weights import match_weight_scales
from reco.io.schema.column_map import ColumnMap
from reco.io.schema.labels import Classes
from reco.io.schema.object_resolver import ObjectResolver
from training.data.sources import ClassSources, resolve_column_maps
from training.workflows.explanation.adapters.base import ScoreAdapter, format_choices
from training.workflows.explanation.adapters.external_inputs import bind_inputs, build_column_map_entries, format_ports
from training.workflows.explanation.adapters.output_type import OutputType, infer_output_type, logits_match_labels
from training.workflows.explanation.options import ExplainOptions

log = logging.getLogger("jetwright")


class _LenientClasses(Classes):
    """Encodes unknown labels as -1, since a label column may contain regression targets."""

    def encode_label(self, label: object) -> int:
        try:
            return super().encode_label(label)
        except ValueError:
            return -1


class ExternalKerasAdapter(ScoreAdapter):
    def __init__(
        self,
        model: keras.Model,
        label: str,
        declared_ports: Sequence[Port],
        sources: ClassSources,
        options: ExplainOptions,
        loss: Any = None,  # the argument that `model` was compiled with, or its JSON configuration
    ) -> None:
        self.members = [model]
        self.label = label
        self.options = options
        self.loss = loss
        self.output_names: list[str] = []  # set when the model is traced
        self.has_unknown_labels = False
        self.signature = Signature.from_model(model, [], declared_ports)
        ports = self.signature.inputs
        variables = options.load_variables()
        if string_inputs := [port.name for port in ports if port.dtype == "string"]:
            raise InputError(f"{label}: the input {string_inputs[0]} is a string. Only numbers can be explained.")
        first_source = sources[0][1]
        self.bindings = bind_inputs(ObjectResolver(first_source, variables), ports, label)
        self.columns = {name: binding.names for name, binding in self.bindings.items()}
        score_count = self._count_scores()
        if (column_names := options.output_columns) and len(column_names) != score_count:
            raise InputError(f"--output-columns has {len(column_names)} names, but {label} has {score_count}.")
        class_count = max(score_count, 2)
        self.classes = options.classes or list(map(str, range(class_count)))
        if len(self.classes) != class_count:
            raise InputError(f"--classes has {len(self.classes)} names, but {label} has {class_count} classes.")

        def resolve_entries(resolver: ObjectResolver) -> dict[str, Any]:
            source = resolver.source
            bindings = self.bindings if source is first_source else bind_inputs(resolver, ports, label)
            for new, first in zip(bindings.values(), self.bindings.values(), strict=True):
                if (new.shape, len(new.columns), new.names) != (first.shape, len(first.columns), first.names):
                    raise source.build_error(f"its inputs differ from {first_source.label}'s. List them with -j.")
            return build_column_map_entries(resolver, bindings)

        self.column_maps = resolve_column_maps(sources, _LenientClasses(self.classes), variables, None, resolve_entries)
        self.dataset = Dataset.open(match_weight_scales(self.column_maps), options.units)
        for name, binding in self.bindings.items():
            log.info("The input %s is read from: %s.", name, ", ".join(binding.columns or binding.names))

    def _count_scores(self) -> int:
        zeros = {name: np.zeros([1, *map(abs, binding.shape)]) for name, binding in self.bindings.items()}
        try:
            return int(self.compute_scores(self._convert_inputs(zeros)).shape[1])
        except InputError:
            raise
        except Exception as error:  # user code can raise any exception
            ports = format_ports(self.signature.inputs)
            raise InputError(f"{self.label}: Keras cannot run it on {ports}: {summarise_error(error)}") from error

    def _convert_inputs(self, raw: ArrayDict) -> ArrayDict:
        dtypes = {port.name: port.dtype for port in self.signature.inputs}
        return {name: self.bindings[name].to_canonical_shape(raw[name]).astype(dtype) for name, dtype in dtypes.items()}

    def iter_chunks(self) -> Iterator[Events]:
        return iter(self.dataset.add_transform(self._check_chunk))

    def _check_chunk(self, events: Events, column_map: ColumnMap, source_index: int) -> Events:
        for name, binding in self.bindings.items():
            if binding.columns and (size := events.inputs[name].shape[1]) != math.prod(binding.shape):
                raise column_map.source.build_error(
                    f"{binding.columns[0]} has {size} values per event, but {self.label} expects "
                    f"{format_ports(self.signature.inputs)}. Select other columns with -j."
                )
        if events.truth is not None and (events.truth < 0).any():
            self.has_unknown_labels = True
        return events

    def get_labels(self, events: Events) -> np.ndarray | None:
        return events.truth if self.classes and not self.has_unknown_labels else None

    def resolve_target(self, events: Events, scores: np.ndarray) -> None:
        output_name = self.options.model_output or self.output_names[0]
        output_type = self._infer_output_type(events, scores, output_name)
        if output_type in ("probabilities", "logits"):
            self.set_target(self.options.target, has_single_score=scores.shape[1] == 1)
            if self.has_unknown_labels:
                message = "Ignoring the labels, since not all are among %s. Pass their names to --classes."
                log.warning(message, format_choices(self.classes))
        else:
            self._select_output_column(scores.shape[1], output_type)
        if len(self.output_names) > 1:
            self.quantity += f" ({output_name})"

    def _infer_output_type(self, events: Events, scores: np.ndarray, output_name: str) -> OutputType:
        if self.options.output_columns:
            return "regression"
        is_finite = np.isfinite(scores).all(axis=1)
        loss = self.loss
        if isinstance(loss, list | tuple):
            loss = dict(zip(self.output_names, loss, strict=False))
        if isinstance(loss, dict) and "class_name" not in loss:
            loss = loss.get(output_name)
        output_type = infer_output_type(scores[is_finite], loss, self.options.classes is not None)
        if output_type == "unknown" and self.options.needs_generator():
            # A generator is trained on classes: a saved one, or labels that the output predicts, identify logits.
            labels = self.get_labels(events)
            if self.options.generator or (labels is not None and logits_match_labels(scores, labels)):
                return "logits"
        return output_type

    def _select_output_column(self, column_count: int, output_type: OutputType) -> None:
        """Explain one column of an output that does not contain the scores of mutually exclusive classes."""
        causes = {"regression": "is a regression", "multi-label": "is multi-label (its columns do not sum to 1)"}
        cause = causes.get(output_type, "is not a class probability")
        logits_hint = " If it contains logits, name the classes with --classes." if output_type == "unknown" else ""
        if self.options.needs_generator():
            raise InputError(
                f"{self.label}: counterfactuals need a classifier whose only input is an image, but its output "
                f"{cause}. Pass --method shap, or gradients with another baseline.{logits_hint}"
            )
        names = self.options.output_columns or self.classes[:column_count]
        if self.options.target is None and column_count > 1:
            raise InputError(
                f"{self.label}: its output {cause}, and has {column_count} columns. Select the column to explain "
                f"with --target. The choices are: {format_choices(names)}.{logits_hint}"
            )
        index = 0 if self.options.target is None else self.find_target_index(self.options.target, names)
        self.classes = []
        self.target = index if column_count > 1 else None
        self.quantity = "the output" if names == ["0"] else f"output column {names[index]}"

    def build_raw_inputs(self, events: Events) -> ArrayDict:
        raw = {name: events.inputs[binding.collection or name] for name, binding in self.bindings.items()}
        return self._convert_inputs(raw)

    def _to_port_shape(self, port: Port, values: Any) -> Any:
        if len(values.shape) > len(port.shape):
            return values[..., 0]
        shape = self.bindings[port.name].shape
        is_channels_first = len(port.shape) == 4 and shape != tuple(values.shape[1:]) and shape == port.shape[1:]
        return ops.transpose(values, (0, 3, 1, 2)) if is_channels_first else values

    def compute_score_tensor(self, member: Any, batch: dict[str, Any]) -> Any:
        tensors = [self._to_port_shape(port, batch[port.name]) for port in self.signature.inputs]
        outputs = self.signature.name_outputs(member, member(self.signature.pack_inputs(tensors), training=False))
        self.output_names = list(outputs)
        if (name := self.options.model_output or self.output_names[0]) not in outputs:
            raise InputError(f"--model-output: {self.label} has no output {name}. {suggest_names(name, outputs)}")
        return ops.reshape(ops.cast(outputs[name], "float64"), (ops.shape(outputs[name])[0], -1))
