"""Reads and writes a run directory. docs/runs.md describes its files."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from export.graph.runtime import OnnxModel
from jetwright.errors import InputError
from jetwright.manifest import FORMAT_VERSION, read_manifest, stage_directory, write_manifest
from reco.io.formats.source import Source
from reco.io.schema.variables import Variables
from training.data.training_events import TrainingEvents
from training.options.groups import SeedOptions
from training.report.page import Section, write_metrics, write_report

log = logging.getLogger("jetwright")

MODEL_FILE = "model.onnx"
BASELINE_FILE = "baseline.onnx"


@dataclass
class RunWriter:
    directory: Path  # a staging directory, whose parent is scratch space
    command: str
    options: SeedOptions
    sources: list[Source]
    summary: str = ""

    def write_results(
        self, title: str, metrics: dict[str, Any], sections: list[Section], /, *lead: str, **manifest: Any
    ) -> None:
        """Write metrics.json, the report with its plots, and run.json with the additional entries `manifest`."""
        self.summary = metrics["summary"]
        write_metrics(self.directory / "metrics.json", metrics)
        write_report(
            self.directory / "report.html",
            title,
            [self.summary, *lead],
            self.sources,
            sections,
            self.directory / "plots",
        )
        inputs = [
            {"name": source.label, "bytes": source.path and source.path.stat().st_size} for source in self.sources
        ]
        write_manifest(
            self.directory,
            self.command,
            seed=self.options.seed,
            options=self.options.to_manifest(),
            inputs=inputs,
            **manifest,
        )


@contextmanager
def open_run_writer(output: Path, command: str, options: SeedOptions, sources: list[Source]) -> Iterator[RunWriter]:
    """Yield a writer whose directory becomes `output` if the block succeeds."""
    with stage_directory(output) as directory:
        yield (writer := RunWriter(directory, command, options, sources))
    log.info("%s", writer.summary)
    log.info("Wrote %s; open %s.", output, output / "report.html")


@dataclass(frozen=True)
class Run:
    path: Path
    manifest: dict[str, Any]
    model: OnnxModel

    @classmethod
    def open(cls, path: Path, command: str) -> Self:
        if (manifest := read_manifest(path)) is None:
            raise InputError(
                f"{path}: not a run directory (no readable run.json). Fit one with -f 1, or pass its path to -o."
            )
        if (version := manifest["jetwright_format"]) != FORMAT_VERSION:
            raise InputError(
                f"{path}: has format {version}, and this release reads {FORMAT_VERSION}. Upgrade Jetwright."
            )
        if manifest.get("command") != command:
            raise InputError(f"{path}: was made by {manifest.get('command')}, not {command}. Pass another run to -o.")
        return cls(path, manifest, OnnxModel(path / MODEL_FILE))

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reopen, (self.path.absolute(), self.manifest)

    @classmethod
    def _reopen(cls, path: Path, manifest: dict[str, Any]) -> Self:
        if (run := cls.open(path, manifest["command"])).manifest != manifest:
            raise InputError(f"{path}: was replaced while it was being applied. Apply it again.")
        return run

    @property
    def variables(self) -> Variables:
        """The column names that were specified for the fit."""
        return Variables.load(self.manifest["variables"])

    @cached_property
    def baselines(self) -> dict[str, OnnxModel]:
        """The stored baseline, if there is one, under its network's name."""
        models = [OnnxModel(path) for path in self.path.glob(BASELINE_FILE)]
        return {model.interface.details["network"]: model for model in models}

    @cached_property
    def training_events(self) -> TrainingEvents:
        return TrainingEvents.load(self.path)
