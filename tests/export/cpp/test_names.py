"""Names that collide in TensorFlow or C++, and CMSSW's compiler flags."""

import keras
import numpy as np
import pytest

from export import OnnxModel, Port, export_model
from export.cpp.names import RESERVED_NAMESPACES
from export.graph.interface import make_identifiers
from tests.support.helpers import run_command

# The diagnostics in cms-sw/cmsdist, scram-tools.file/tools/gcc, with every warning made an error.
CMSSW_ERRORS = """main pointer-arith overlength-strings overflow array-bounds format-contains-nul type-limits
    return-type missing-braces unused-value unused-label address format sign-compare write-strings
    delete-non-virtual-dtor strict-aliasing narrowing unused-but-set-variable reorder unused-variable conversion-null
    return-local-addr switch non-virtual-dtor"""
CMSSW_FLAGS = ["-std=c++20", "-Wall", "-Wextra", "-Werror", *(f"-Werror={name}" for name in CMSSW_ERRORS.split())]
INPUT_NAMES = ["MET", "met", "jet.pt", "jet_pt", "self", "EDOM"]
OUTPUT_NAMES = ["Identity", "identity", "time", "CR1", "INT8_MAX", "defined"]
COLUMN_NAMES = ("y1", "B0", "BUFSIZ", "typeof")


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    inputs = [keras.Input((4,), name=name) for name in INPUT_NAMES]
    outputs = {name: keras.ops.sum(values, axis=1) for name, values in zip(OUTPUT_NAMES, inputs, strict=True)}
    directory = tmp_path_factory.mktemp("exports") / "signal"
    ports = [Port("MET", (None, 4), columns=COLUMN_NAMES)]
    export_model(keras.Model(inputs, outputs, name="signal"), directory, inputs=ports, frozen_graph=True)
    return directory


def test_similar_names_remain_distinct(run_directory):
    batch = {name: np.full((1, 4), index) for index, name in enumerate(INPUT_NAMES)}
    outputs = OnnxModel(run_directory / "model.onnx")(batch)
    assert [outputs[name].item() for name in OUTPUT_NAMES] == [0, 4, 8, 12, 16, 20]


def test_header_compiles_between_system_headers(consumer, run_directory):
    consumer("onnxruntime-1.24.2")  # called only to check that a compiler is available
    source = """
#include <termios.h>
#define JETWRIGHT_NO_ONNXRUNTIME
#include "model.h"
#include <csignal>
static_assert(B0 == 0 && CR1 != 0);
#undef B0
float sum(signal_1::Met row, signal_1::Result result) { return row.y1 + row.B0 + row.BUFSIZ_1 + result.time; }
"""
    run_command("g++", *CMSSW_FLAGS, "-fsyntax-only", f"-I{run_directory}/cpp", "-x", "c++", "-", input=source)
    assert "set(JETWRIGHT_TARGET signal)" in (run_directory / "cpp/CMakeLists.txt").read_text()


def test_replay_compiles_under_cmssw_flags(consumer, run_directory):
    includes = ["-isystem", consumer("onnxruntime-1.24.2") / "include", "-include", "termios.h"]
    run_command("g++", *CMSSW_FLAGS, "-fsyntax-only", *includes, run_directory / "cpp/replay.cc")


def test_only_colliding_namespaces_are_renamed():
    colliding = "gamma time select index random y1 errno stdin linux NAN std main socket TTree gSystem kRed".split()
    valid = "ttbar tagger model sequential vector map ROOT B0 sigma".split()
    assert make_identifiers(colliding + valid, RESERVED_NAMESPACES) == [f"{name}_1" for name in colliding] + valid
