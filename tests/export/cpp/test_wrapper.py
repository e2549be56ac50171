import os
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import uproot

from export import OnnxModel, Port, export_model
from tests.support.helpers import EXAMPLE, ROOT, STRICT_COMPILER_FLAGS, build_with_cmake, run_command
from tests.support.model_zoo import build_model
from training import reco
from training.prepare import prepare

RUNTIMES = pytest.mark.parametrize("runtime", ["onnxruntime-1.15.1", "onnxruntime-1.24.2"])


@pytest.fixture(scope="module")
def special_names_export(tmp_path_factory):
    """A user's model with every layout of input and output, and names that are not C++ identifiers."""
    names = ['a"; */ #x\\', "class", "Result", "1é"]
    ports = [
        Port(names[0], (None, 2), columns=("int", "p T\n")),
        Port(names[1], (None, None, None), "float64"),
        Port(names[2], (None, None), "int64"),
        Port(names[3], (None, 1), "bool"),
    ]
    x = [keras.Input(port.shape[1:], dtype=port.dtype) for port in ports]
    outputs = {"new": x[0] * 2, "values": x[1] + 1, "std": x[2] > 1, "sum": keras.ops.cast(x[3], "int32")}
    directory = tmp_path_factory.mktemp("exports") / "special_names"
    export_model(keras.Model(x, outputs, name="this"), directory, inputs=ports)
    return directory


@pytest.fixture(scope="module")
def tagger_export(tmp_path_factory):
    directory = tmp_path_factory.mktemp("exports") / "tagger"
    export_model(build_model("flavour_tagger"), directory)
    return directory


@RUNTIMES
@pytest.mark.parametrize("model", ["hh_run", "folded_run", "ttbar_run", "special_names_export", "tagger_export"])
def test_replay_matches_python_outputs(replay, runtime, model, request):
    replay(request.getfixturevalue(model), runtime)


def test_replay_fails_on_a_mismatch(consumer, hh_run, tmp_path):
    build_with_cmake(hh_run / "cpp", tmp_path, consumer("onnxruntime-1.24.2"))
    original = (hh_run / "cpp/replay.bin").read_bytes()
    modified = original[:-4] + np.float32(2).tobytes()
    for content, message in ((modified, "was 2 in Python"), (original[:-9], "truncated")):
        (tmp_path / "changed.bin").write_bytes(content)
        with pytest.raises(AssertionError, match=message):
            run_command(tmp_path / "replay", hh_run / "model.onnx", tmp_path / "changed.bin")


@RUNTIMES
def test_wrapper_as_a_cmake_target(consumer, runtime, hh_run, folded_run, tmp_path):
    prefix = consumer(runtime)
    shutil.copy(Path(__file__).with_name("wrapper_test.cc"), tmp_path)
    (tmp_path / "CMakeLists.txt").write_text(f"""
cmake_minimum_required(VERSION 3.16)
project(analysis CXX)
add_subdirectory("{hh_run}/cpp" hh_wwgg)
add_executable(analysis wrapper_test.cc)
target_link_libraries(analysis jetwright::hh_wwgg)
""")
    build_with_cmake(tmp_path, tmp_path / "build", prefix)
    stdout = run_command(tmp_path / "build/analysis", hh_run / "model.onnx", folded_run / "model.onnx")
    jets = [
        [29, -0.6, 2.7, 5, 0],
        [-999, 0, 0, 0, 0],
        [99, 0.3, 1.5, 9, 0],
        [59, -0.2, 2.3, 6, 0],
        [20, -0.2, 2.8, 3, 0],
    ]
    expected = OnnxModel(hh_run / "model.onnx")({"jets": [jets], "photons": [[[141, 0.7, -1], [43, 2.1, -1.7]]]})
    np.testing.assert_allclose(np.float32(stdout.split()), np.append(*expected.values()), atol=1e-4)


def test_two_models_pack_without_onnxruntime(consumer, hh_run, folded_run, tmp_path):
    consumer("onnxruntime-1.24.2")  # called only to check that a compiler is available
    (tmp_path / "packing.cc").write_text(f"""
#define JETWRIGHT_NO_ONNXRUNTIME
#include "{hh_run}/cpp/model.h"
#define JETWRIGHT_NAMESPACE folded
#include "{folded_run}/cpp/model.h"
#include <iostream>
int main() {{
  const auto inputs = folded::pack({{{{1, 2, 3, 4, 5}}, {{6, 7, 8, 9, 10}}}}, {{}}, 18446744073709551614ULL);
  const std::vector<std::vector<float>> outputs{{{{3, 1, 0, 2}}, {{0.5f}}}};
  std::cout << inputs.values()[0][6] << inputs.shapes()[0][1] << inputs.values()[2][0];
  std::cout << hh_wwgg::unpack(outputs).w1_q1;
}}""")
    run_command(
        "g++", "-std=c++17", *STRICT_COMPILER_FLAGS.split(), tmp_path / "packing.cc", "-o", tmp_path / "packing"
    )
    assert run_command(tmp_path / "packing") == f"72{(2**64 - 2) % 3}3"


def test_rdataframe_agrees_with_applying_the_run(consumer, hh_run, tmp_path):
    root = consumer("root")
    runtime = consumer("onnxruntime-1.24.2")
    (events,) = prepare(EXAMPLE, tmp_path / "one_basket.root")
    with uproot.open(events) as source, uproot.recreate(tmp_path / "events.root") as target:
        arrays = source["Events"].arrays(filter_name="/^(event|jet_|photon_)/", how=dict)
        arrays = {name if name == "event" else name.capitalize(): values for name, values in arrays.items()}
        tree = target.mktree("Events", {name: values.type.content for name, values in arrays.items()})
        for start in range(0, 5000, 500):  # several clusters, so that several threads are used
            tree.extend({name: values[start : start + 500] for name, values in arrays.items()})
    environment = os.environ | {"PATH": f"{root}/bin:{os.environ['PATH']}", "CONDA_PREFIX": str(root)}
    flags = run_command(root / "bin/root-config", "--cflags", "--libs", env=environment).split()
    compiler = next((root / "bin").glob("*-conda-linux-gnu-g++"))
    paths = [f"-I{hh_run}/cpp", f"-I{runtime}/include", f"-L{runtime}/lib", f"-Wl,-rpath,{root}/lib:{runtime}/lib"]
    program = tmp_path / "assign"
    source_path = ROOT / "examples/rdataframe/assign.cc"
    run_command(compiler, source_path, *flags, *paths, "-lonnxruntime", "-o", program, env=environment)
    run_command(program, hh_run / "model.onnx", tmp_path / "events.root", tmp_path / "out.root", env=environment)

    expected = reco.apply(tmp_path / "events.root", hh_run)
    with uproot.open(tmp_path / "out.root") as file:
        actual = file["assigned"].arrays(library="np")
    order = np.argsort(actual["event"])
    np.testing.assert_array_equal(actual["event"][order], expected["event"])
    np.testing.assert_array_equal(np.stack(actual["assignment"][order]).T, list(expected.values())[1:5])
    np.testing.assert_allclose(actual["probability"][order], expected["probability"], atol=1e-4)
