"""Run a command or a C++ program as a user would, and print measurements."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

RUNS = Path("runs/benchmarks")
# A child process inherits its parent's peak memory, so a small intermediate process spawns the command.
PEAK_MEMORY_SCRIPT = """
import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(usage.ru_maxrss)
sys.exit(bool(status))
"""


@dataclass(frozen=True)
class ResourceUsage:
    seconds: float
    gigabytes: float


def measure_command(module: str, *arguments: object) -> ResourceUsage:
    start_time = time.perf_counter()
    command = [sys.executable, "-m", module, *map(str, arguments)]
    process = subprocess.run([sys.executable, "-S", "-c", PEAK_MEMORY_SCRIPT, *command], capture_output=True, text=True)
    if process.returncode:
        sys.exit(process.stderr)
    return ResourceUsage(time.perf_counter() - start_time, int(process.stdout.split()[-1]) * 1024 / 1e9)


@contextmanager
def compile_program(source: Path, run: Path, runtime: Path) -> Iterator[Path]:
    """Compile `source` in a temporary directory, against the headers of `run` and the ONNX Runtime in `runtime`."""
    runtime = runtime.resolve()
    flags = [f"-I{run}/cpp", f"-I{runtime}/include", f"-L{runtime}/lib", f"-Wl,-rpath,{runtime}/lib", "-lonnxruntime"]
    with tempfile.TemporaryDirectory() as directory:
        program = Path(directory, source.stem)
        subprocess.run(["g++", "-std=c++17", "-O2", "-pthread", source, *flags, "-o", program], check=True)
        yield program


def get_data_directory() -> Path:
    return Path(sys.argv[1] if len(sys.argv) > 1 else "../shared/data")


def read_json(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_text()))


def print_result(label: str, value: float, *, minimum: float | None = None, maximum: float | None = None) -> None:
    """Print `value`, and whether it meets the targets `minimum` and `maximum`."""
    line = f"{label:<72}{value:9.3f}"
    if minimum is not None:
        line += f"   target ≥ {minimum:g}: {'met' if value >= minimum else 'MISSED'}"
    if maximum is not None:
        line += f"   target ≤ {maximum:g}: {'met' if value <= maximum else 'MISSED'}"
    print(line, flush=True)
