"""The C++ wrapper's overhead, thread scaling, and memory growth over a million calls.

python -m benchmarks.wrapper [RUN]     RUN is a ttbar run; requires `make consumers`
"""

import subprocess
import sys
from pathlib import Path

from benchmarks.commands import compile_program, print_result


def main(run: str = "runs/benchmarks/ttbar") -> None:
    for runtime in sorted(Path(".conda").resolve().glob("onnxruntime-*")):
        with compile_program(Path(__file__).with_suffix(".cc"), Path(run), runtime) as program:
            output = subprocess.check_output([program, f"{run}/model.onnx"])
        latency, overhead, speed_up, memory_growth = map(float, output.split())
        print_result(f"{runtime.name}: one 7-jet event, µs", latency)
        print_result(f"{runtime.name}: overhead relative to a direct call, %", overhead, maximum=5)
        print_result(f"{runtime.name}: speed-up on two threads", speed_up, minimum=1.8)
        print_result(f"{runtime.name}: memory growth over a million calls, MB", memory_growth, maximum=1)


if __name__ == "__main__":
    main(*sys.argv[1:])
