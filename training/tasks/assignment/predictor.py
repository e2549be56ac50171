"""Runs and evaluates an assignment graph."""

import dataclasses
from functools import cached_property
from typing import Any, Self

import numpy as np

from export.graph.runtime import OnnxModel
from jetwright.arrays import ArrayDict, map_batches
from jetwright.errors import InputError
from reco.assignment.networks import BASELINE_NETWORK, NETWORKS, estimate_scorer_cost
from reco.assignment.spec import AssignmentSpec
from reco.events.container import Events
from reco.io.formats.spanet import NO_CLASS
from reco.io.reading.dataset import Dataset
from reco.io.schema.labels import OptionalClasses
from reco.io.schema.variables import Variables
from reco.io.schema.variations import resolve_variations
from reco.statistics import assignment, classification
from training.data.model_inputs import compute_batch_size
from training.data.sources import ClassSources
from training.options.groups import ReadOptions
from training.report.formatting import format_number, format_percent
from training.report.page import Section
from training.runner.inference import build_explanation_inputs, predict_events
from training.runner.parity_inputs import build_parity_inputs
from training.runner.protocols import Evaluation, EventResults, Predictor
from training.runner.ranking import BACKGROUND_POOL_SIZE, Ranking, rank_variables
from training.runner.run_directory import Run
from training.tasks.assignment import mass_study, report
from training.tasks.assignment.metadata import AssignmentMetadata
from training.tasks.assignment.options import RecoApplyOptions
from training.tasks.assignment.outputs import build_output_columns
from training.tasks.assignment.schema import DecaySchema, open_weighted_dataset, select_assignable
from training.tasks.common.report import build_roc_section


@dataclasses.dataclass(frozen=True)
class AssignmentPredictor(Predictor):
    background: Events | None = None  # whose reconstructed masses the report shows

    max_evaluation_events = 400_000

    @cached_property
    def metadata(self) -> AssignmentMetadata:
        return AssignmentMetadata.model_validate(self.interface.details)

    @cached_property
    def spec(self) -> AssignmentSpec:
        return self.metadata.to_spec(self.interface.inputs)

    @property
    def title(self) -> str:
        return f"Jet assignment: {self.spec.topology.name}"

    @property
    def schema(self) -> DecaySchema:
        spec = self.spec
        return DecaySchema(spec.topology, spec.fields, spec.scalars, spec.selection, OptionalClasses(spec.classes))

    def open_dataset(self, run: Run, class_sources: ClassSources, options: ReadOptions) -> Dataset:
        options = options.get_group(RecoApplyOptions)
        if not self.spec.classes and (options.label or class_sources[0][0]):
            raise InputError(f"{run.path}: has no classification head. Remove --label and CLASS= from the arguments.")
        if not options.match_radius:
            options = options.model_copy(update={"match_radius": run.manifest["options"].get("match_radius")})
        column_maps = self.schema.build_column_maps(class_sources, options.load_variables(), options, run.variables)
        column_maps = [resolve_variations(column_map, options.variations or {}) for column_map in column_maps]
        return open_weighted_dataset(column_maps, options.units or self.spec.units, self.spec.units)

    def add_background(self, run: Run, options: RecoApplyOptions) -> Self:
        """Return a predictor that has the events of `options.background`."""
        names = Variables.load(run.variables.to_dict() | options.load_variables().to_dict())
        dataset = self.schema.open_background(options.background, names, self.spec.units)
        return dataclasses.replace(self, background=mass_study.read_background(dataset, self.spec))

    def get_batch_size(self, jet_count: int) -> int:
        topology = self.spec.topology
        jet_count = min(max(jet_count, len(topology.products)), self.spec.max_jets)
        cost = estimate_scorer_cost(topology, jet_count)
        if entry := NETWORKS.get(self.network):  # a custom network need not be registered for -f 0
            cost = max(cost, entry.estimate_cost(topology, jet_count))
        return compute_batch_size(cost)

    def build_parity_inputs(self, events: Events) -> list[ArrayDict]:
        batch_size = 4 * self.get_batch_size(self.spec.max_jets)
        return build_parity_inputs(events, self.spec, batch_size, len(self.spec.topology.products))

    def build_columns(self, outputs: ArrayDict) -> ArrayDict:
        return build_output_columns(self.spec, outputs)

    def compare_outputs(self, events: Events, outputs: dict[str, ArrayDict]) -> EventResults:
        assert events.truth is not None
        topology = self.spec.topology
        is_complete = events.is_complete

        def compute_masses(indices: np.ndarray) -> np.ndarray:
            """NaN for incomplete events."""
            masses = np.full((len(events), len(topology.composites)), np.nan, "float32")
            masses[is_complete] = assignment.compute_masses(
                topology, events.inputs["jets"][is_complete], indices[is_complete]
            )
            return masses

        common = {
            "weight": events.weights,
            "jets": events.count_jets(),
            "complete": is_complete,
            "masses": compute_masses(events.truth),
            "mass_point": events.auxiliary.get("mass_point", np.full(len(events), np.nan, "float32")),
        }
        if self.spec.classes:
            common["class"] = events.auxiliary.get("class", np.full(len(events), NO_CLASS, "int8"))
            common["score"] = classification.to_class_scores(outputs[self.network]["score"])
        results = {"events": common}
        for network, output in outputs.items():
            indices = output["assignment"].astype(int)
            results[network] = assignment.evaluate_assignments(topology, indices, events.truth)
            results[network] |= {"probability": output["probability"], "masses": compute_masses(indices)}
            if "from_top" in output:
                results[network] |= assignment.evaluate_scores(topology, output, events.truth)
        return results

    def evaluate_results(self, evaluation: Evaluation) -> tuple[dict[str, Any], list[Section]]:
        spec = self.spec
        results = evaluation.results
        events = results["events"]
        by_network = {
            name: assignment.compute_metrics(spec.topology, events, results[name]) for name in evaluation.models
        }
        complete_count = int(events["complete"].sum())
        efficiencies = [
            f"{format_percent(metrics['efficiency']['all'])} with {report.get_display_name(name)}"
            for name, metrics in by_network.items()
        ]
        metrics = {
            "summary": f"Efficiency in {complete_count:,} complete events: {', against '.join(efficiencies)}.",
            "topology": spec.topology.name,
            "network": self.network,
            "events": len(events["weight"]),
            "complete_events": complete_count,
            **by_network[self.network],
            "baseline": by_network.get(BASELINE_NETWORK),
        }
        spectra = None
        if self.background is not None:
            outputs = {name: predict_events(self, model, self.background) for name, model in evaluation.models.items()}
            spectra = mass_study.histogram_background(spec, self.background, outputs)
        mass_metrics, mass_sections = mass_study.evaluate_masses(spec, self.metadata.trained_masses, results, spectra)
        sections = [report.build_efficiency_section(by_network)]
        if "score_auc" in metrics:
            sections.append(report.build_score_section(metrics["score_auc"]))
        sections.append(report.build_particle_section(spec.topology, by_network, results, spec.per_gev))
        sections += [*mass_sections, report.build_probability_section(by_network)]
        if spec.classes and (is_labelled := events["class"] >= 0).any():
            scored_events = {name: events[name][is_labelled] for name in ("score", "class", "weight")}
            metrics["classification"] = classification.compute_metrics(spec.classes, scored_events)
            metrics["summary"] += f" The classification AUC is {format_number(metrics['classification']['auc'])}."
            sections.append(build_roc_section(spec.classes, metrics["classification"], scored_events, None))
        return metrics | mass_metrics, sections

    def rank_variables(self, model: OnnxModel, events: Events, seed: int) -> Ranking:
        def compute_probability(batch: ArrayDict) -> np.ndarray:
            """Return the probability of the unperturbed event's assignment, or 0 if the graph predicts another."""
            outputs = map_batches(model, batch, self.get_batch_size(batch["jets"].shape[1]))
            is_same = assignment.is_correctly_assigned(self.spec.topology, outputs["assignment"], batch["assignment"])
            return np.asarray(outputs["probability"] * is_same)

        events = events[:BACKGROUND_POOL_SIZE]
        if len(assignable := select_assignable(self.spec.topology, events)):
            events = assignable
        inputs = build_explanation_inputs(model.interface, events)
        inputs["assignment"] = map_batches(model, inputs, self.get_batch_size(self.spec.max_jets))["assignment"]
        return rank_variables(compute_probability, model.interface.inputs, inputs, events.weights, seed)
