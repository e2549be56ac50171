"""The self-contained report.html, and metrics.json."""

import base64
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reco.io.formats.source import Source
from training.report.plots import PlotLike


@dataclass(frozen=True)
class Section:
    title: str
    text: str
    plots: Sequence[PlotLike] = ()
    table: Sequence[Sequence[str]] = ()  # the first row is the header


def write_metrics(path: Path, metrics: dict[str, Any]) -> None:
    path.write_text(json.dumps(metrics, indent=2, allow_nan=False) + "\n", encoding="utf-8")


def is_report(path: Path) -> bool:
    """Return whether the file `path` has the markup that `write_report` generates."""
    content = path.read_bytes()
    return b'<p class="lead">' in content and b'<p class="quiet">Input: ' in content


def write_report(
    path: Path,
    title: str,
    summary: list[str],
    sources: list[Source],
    sections: list[Section],
    plot_directory: Path | None = None,
) -> None:
    """Write the page to `path`, and a PNG file of each plot to `plot_directory`."""
    import jinja2

    images = {plot.name: plot.render_png() for section in sections for plot in section.plots}
    if plot_directory:
        plot_directory.mkdir()
        for name, image in images.items():
            (plot_directory / f"{name}.png").write_bytes(image)
    environment = jinja2.Environment(loader=jinja2.PackageLoader("training.report"), autoescape=True, trim_blocks=True)
    template = environment.get_template("report.html")
    labels = [source.label.removeprefix(f"{source.path.parent}/" if source.path else "") for source in sources]
    base64_images = {name: base64.b64encode(image).decode() for name, image in images.items()}
    page = template.render(title=title, summary=summary, inputs=labels, sections=sections, images=base64_images)
    path.write_text(page, encoding="utf-8")
