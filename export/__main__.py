"""Export a saved Keras model as ONNX, SavedModel and C++. Nothing is written unless all match Keras."""

import argparse
import logging
import re
import sys
from collections.abc import Sequence

from export.api import export_model
from export.graph.interface import Port
from export.options import DEFAULT_OPSET, OPSETS
from jetwright.command import run_command
from jetwright.version import add_version_option

log = logging.getLogger("jetwright")

PORT_PATTERN = re.compile(r"(.+)=((?:\?|\d{1,9})(?:,(?:\?|\d{1,9}))*)(?::(float32|float64|bool|u?int(?:8|16|32|64)))?")
EXAMPLES = """examples:
  python -m export model.keras -o runs/tagger -i sample.npz
  python -m export keras2_model.h5 --scaler scaler.json --frozen-graph
  python -m export model.keras --module my_layers.py --shape 'jets=?,?,4'"""


def parse_port(text: str) -> Port:
    if not (match := PORT_PATTERN.fullmatch(text)):
        raise argparse.ArgumentTypeError(f"expected NAME=SHAPE[:TYPE], such as jets=?,?,4:float32; received {text}")
    shape = tuple(None if size == "?" else int(size) for size in match[2].split(","))
    return Port(match[1], shape, match[3] or "float32")


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m export",
        description=__doc__,
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
        argument_default=argparse.SUPPRESS,
    )
    add_version_option(parser)
    add_option = parser.add_argument_group("model").add_argument
    add_option("model", help="a .keras file, or a Keras 2 .h5 file")
    module_help = "a module or .py file that defines custom layers; repeatable"
    add_option("--module", dest="modules", action="append", metavar="NAME", help=module_help)
    shape_help = "an input's name, shape and dtype, with ? for a dynamic axis; once for each input"
    add_option("--shape", dest="inputs", action="append", type=parse_port, metavar="NAME=SHAPE[:TYPE]", help=shape_help)
    add_option("--scaler", metavar="FILE", help='a JSON file, {"mean": […], "width": […]}, to embed in the graph')
    add_option = parser.add_argument_group("parity check").add_argument
    sample_help = "sample inputs to test in addition to synthetic ones: .npy, .npz, .h5, .csv or .parquet"
    add_option("-i", "--input", dest="sample", metavar="FILE", help=sample_help)
    add_option = parser.add_argument_group("output").add_argument
    add_option("-o", "--output", default="runs/export", metavar="DIR", help="directory (default: %(default)s)")
    add_option("--opset", type=int, help=f"ONNX opset, {OPSETS[0]} to {OPSETS[-1]} (default: {DEFAULT_OPSET})")
    add_option("--frozen-graph", action="store_true", help="also write frozen_graph.pb, for TensorFlow in C++")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    options = vars(build_parser().parse_args(argv))

    def run_export() -> None:
        interface = export_model(**options)
        inputs, outputs = (", ".join(port.name for port in ports) for ports in (interface.inputs, interface.outputs))
        log.info("Wrote %s: %s → %s, checked against Keras.", options["output"], inputs, outputs)

    return run_command(run_export)


if __name__ == "__main__":
    sys.exit(main())
