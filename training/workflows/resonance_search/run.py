"""Runs a resonance search, and writes its run directory."""

import dataclasses
from pathlib import Path
from typing import Any

from jetwright.manifest import validate_output_directory
from training.runner.run_directory import open_run_writer
from training.workflows.resonance_search import report
from training.workflows.resonance_search.plan import Scan, SearchOptions
from training.workflows.resonance_search.results import ScanResult, summarise_limits
from training.workflows.resonance_search.signals import read_signals


def run_search(inputs: Any, output: Path, options: SearchOptions) -> dict[str, Any]:
    network = options.resolve_network(options.method)
    validate_output_directory(output)
    scan = Scan.from_inputs(inputs, options)
    signals = [] if options.signal is None else read_signals(options.signal, scan, options.load_variables())
    with open_run_writer(output, "search", options, scan.sources) as writer:
        from training.workflows.resonance_search.encoding import draw_pseudo_data
        from training.workflows.resonance_search.injection import compute_limits
        from training.workflows.resonance_search.training import select_events

        lead = (
            f"{len(scan.tests)} tests in {len({test.window for test in scan.tests})} windows. "
            f"Of {len(scan.values):,} events in the range, {len(scan.bin_indices):,} are counted, "
            "each scored by classifiers that were not trained on it."
        )
        if scan.simulation:
            lead += " The events are pseudo-data drawn from the weighted simulation, so all results are expected ones."
            scan = dataclasses.replace(scan, values=draw_pseudo_data(scan.simulation, scan.values[:, 0], options))
        blinded = options.model_copy(update={"blind": options.blind or scan.simulation is not None})
        result = ScanResult.from_selection(scan, select_events(scan, network, options))
        metrics, sections = result.evaluate_tests(blinded.blind, writer.directory)
        if signals and result.closure.passed:
            limits = {signal.name: compute_limits(scan, result.fits, signal, network, blinded) for signal in signals}
            metrics |= {"summary": f"{metrics['summary']} {summarise_limits(limits)}", "limits": limits}
            sections.insert(-2, report.build_limit_section(limits))  # before the closure test and the fit quality
        writer.write_results("Resonance search", metrics, sections, lead)
    return metrics
