"""Memory and time from 1 to 10 million events, streaming, the throughput of `-f 0`, workers, and start-up time.

python -m benchmarks.scaling [DATA_DIRECTORY [SECTION ...]]     writes to runs/benchmarks

The events are those of ttbar_train.h5 that have up to 7 jets, rotated about the beam and renumbered, in ROOT files of
half a million. `-f 0` uses the ttbar run of benchmarks.assignment.
"""

import logging
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from logging.handlers import BufferingHandler
from pathlib import Path

import numpy as np

from benchmarks.commands import RUNS, measure_command, print_result
from benchmarks.samples import JET_FIELDS, read_sample
from export import OnnxModel
from reco.io.formats.writers import append_collections, write_chunks
from reco.physics.topology import load_topology
from training import reco
from training.data import splits
from training.parallel import executor

FILE_COUNT = 20
EVENTS_PER_FILE = 500_000
CHUNK_SIZE = 50_000
ROUND_COUNT = 5
INPUT_PATHS = [RUNS / f"many/{index:02d}.root" for index in range(FILE_COUNT)]
APPLY_COMMAND = ("training.reco", "-f", 0, "-o", RUNS / "ttbar")


def write_inputs(data_directory: Path) -> None:
    events = read_sample(data_directory / "ttbar_train.h5", "ttbar")
    rng = np.random.default_rng(0)
    events = events[events.count_jets() <= 7]

    def build_chunk(start: int) -> dict[str, object]:
        sample = events[rng.integers(len(events), size=CHUNK_SIZE)]
        jets = dict(zip(JET_FIELDS, np.moveaxis(sample.inputs["jets"], 2, 0), strict=True))
        angles = rng.uniform(0, 2 * np.pi, (CHUNK_SIZE, 1)).astype("float32")
        jets["phi"] = (jets["phi"] + angles) % (2 * np.pi) - np.pi
        truth = dict(zip(load_topology("ttbar").products, np.asarray(sample.truth).T.astype("int32"), strict=True))
        table = {"event": start + np.arange(CHUNK_SIZE)} | truth
        return append_collections(table, {"Jet": (jets, jets["pt"] > 0)}, "ROOT")

    for index, path in enumerate(INPUT_PATHS):
        starts = range(index * EVENTS_PER_FILE, (index + 1) * EVENTS_PER_FILE, CHUNK_SIZE)
        write_chunks(path, map(build_chunk, starts), tree="Events")


def measure_growth() -> None:
    commands = {
        "prepare": ("training.prepare", "-o", RUNS / "many.root"),
        "-f 0": (*APPLY_COMMAND, "--predictions", RUNS / "many.out.root"),
        "-f 1, one epoch": ("training.reco", "-o", RUNS / "many_fit", "--epochs", 1),
    }
    for name, (module, *arguments) in commands.items():
        small = measure_command(str(module), *arguments, "-i", *INPUT_PATHS[: FILE_COUNT // 10])
        large = measure_command(str(module), *arguments, "-i", *INPUT_PATHS)
        print(
            f"{name}: {small.seconds:.0f} to {large.seconds:.0f} s; {small.gigabytes:.2f} to {large.gigabytes:.2f} GB"
        )
        print_result(f"{name}: memory increase, %", 100 * (large.gigabytes / small.gigabytes - 1), maximum=20)
        print_result(f"{name}: time ratio", large.seconds / small.seconds, maximum=11)


def measure_throughput() -> None:
    """The CPU speed drifts, so direct ONNX Runtime calls and the command are interleaved."""
    events = read_sample(INPUT_PATHS[0], "ttbar")
    graph = OnnxModel(RUNS / "ttbar/model.onnx")
    groups = [events.inputs["jets"][events.count_jets() == count, :count] for count in np.unique(events.count_jets())]

    def measure_baseline(size: int, repeat_count: int = 1) -> float:
        """Return the events per second for prebuilt batches of `size` and one jet count, on the command's threads."""
        batches = [jets[start : start + size].copy() for jets in groups for start in range(0, len(jets), size)]
        start_time = time.perf_counter()
        with ThreadPoolExecutor(executor.get_thread_count()) as pool:
            list(pool.map(lambda jets: graph.session.run(None, {"jets": jets}), batches * repeat_count))
        return repeat_count * len(events) / (time.perf_counter() - start_time)

    batch_size = max((64, 128, 256, 512), key=measure_baseline)
    baselines = [measure_baseline(batch_size, 5)]
    percentages = []
    for _ in range(ROUND_COUNT):
        seconds = measure_command(*APPLY_COMMAND, "--predictions", RUNS / "many.out.root", "-i", *INPUT_PATHS).seconds
        baselines.append(measure_baseline(batch_size, 5))
        percentages.append(100 * FILE_COUNT * EVENTS_PER_FILE / seconds / np.mean(baselines[-2:]))
        print(f"{seconds:.0f} s: {percentages[-1]:.1f}% of {np.mean(baselines[-2:]):,.0f} events/s", flush=True)
    print_result("-f 0, ROOT to ROOT: median % of ONNX Runtime's throughput", float(np.median(percentages)), minimum=70)


def measure_workers() -> None:
    arguments = ("-i", *INPUT_PATHS[:12], "--predictions", RUNS / "friends/{name}.root")
    serial, parallel = (measure_command(*APPLY_COMMAND, *arguments, "--workers", count).seconds for count in (1, 2))
    print_result(f"6 million events: speed-up of two workers over one ({serial:.0f} s)", serial / parallel, minimum=1.7)


def measure_streaming() -> None:
    """Half a million events are within the default memory limit, and are streamed at half of it. The fits alternate."""
    log = logging.getLogger("jetwright")
    log.setLevel(logging.INFO)
    log.propagate = False
    default_limit = splits.MAX_IN_MEMORY_BYTES
    durations: dict[int, list[float]] = {default_limit: [], default_limit // 2: []}
    for limit in [*durations] * 2:
        log.handlers = [handler := BufferingHandler(sys.maxsize)]
        splits.MAX_IN_MEMORY_BYTES = limit
        reco.fit(INPUT_PATHS[0], RUNS / "streamed_fit", epochs=3, batch_size=256)
        assert any("spilled" in record.getMessage() for record in handler.buffer) == (limit < default_limit)
        end_times = [record.created for record in handler.buffer if record.getMessage().startswith("epoch")]
        durations[limit] += np.diff(end_times).tolist()  # excludes the first epoch, which compiles
    in_memory, streamed = map(np.median, durations.values())
    print_result(f"streamed epoch ({streamed:.1f} s): % of the in-memory speed", 100 * in_memory / streamed, minimum=85)


def measure_startup() -> None:
    (invalid_path := RUNS / "invalid.csv").write_text("a,b\n1,x\n")
    names = ("reco", "prepare", "classify", "anomaly", "search", "monitor", "explain")
    durations = {}
    for module in [*(f"training.{name}" for name in names), "export"]:
        inputs = [str(invalid_path)] if module == "export" else ["-i", str(invalid_path)]
        for arguments, status in ((["--help"], 0), ([*inputs, "-o", str(RUNS / "invalid.root")], 2)):
            start_time = time.perf_counter()
            assert subprocess.run([sys.executable, "-m", module, *arguments], capture_output=True).returncode == status
            durations[f"{module} {arguments[0]}"] = time.perf_counter() - start_time
    slowest = max(durations, key=durations.__getitem__)
    print_result(f"slowest --help or input error ({slowest}), s", durations[slowest], maximum=1.5)


SECTIONS = {
    "quick_answers": measure_startup,
    "growth": measure_growth,
    "rate": measure_throughput,
    "workers": measure_workers,
    "streaming": measure_streaming,
}


def main(data_directory: str = "../shared/data", *sections: str) -> None:
    if not INPUT_PATHS[-1].exists():
        write_inputs(Path(data_directory))
    for section in sections or SECTIONS:
        SECTIONS[section]()


if __name__ == "__main__":
    main(*sys.argv[1:])
