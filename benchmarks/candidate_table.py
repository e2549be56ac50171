"""Time and memory for a CSV table of 5 million candidates, with UUIDs as event identifiers, as in HHRecoNN.

python -m benchmarks.candidate_table [DATA_DIRECTORY]     writes 1.8 GB to runs/benchmarks

hh.root yields 1.4 million rows. The large table repeats them with new identifiers, so its accuracy is meaningless.
"""

import itertools
import uuid
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from benchmarks.commands import RUNS, get_data_directory, measure_command, print_result, read_json
from jetwright.arrays import ArrayDict
from reco.io.formats.writers import write_chunks

ROW_COUNT = 5_000_000


def iter_repeated_chunks(path: Path) -> Iterator[ArrayDict]:
    remaining_count = ROW_COUNT
    for repetition in itertools.count():
        for batch in pq.ParquetFile(path).iter_batches():
            chunk = {name: batch[name].to_numpy()[:remaining_count] for name in batch.column_names}
            event_numbers, event_indices = np.unique(chunk["event_ID"], return_inverse=True)
            uuids = [str(uuid.uuid5(uuid.NAMESPACE_OID, f"{repetition} {number}")) for number in event_numbers]
            yield chunk | {"event_ID": np.array(uuids, object)[event_indices]}
            if not (remaining_count := remaining_count - len(event_indices)):
                return


def main(data_directory: Path) -> None:
    small_path = RUNS / "candidates.parquet"
    large_path = RUNS / "candidates.csv"
    usage = measure_command("training.prepare", "-i", data_directory / "hh.root", "-o", small_path, "--permutations")
    print_result("hh.root: prepare --permutations, seconds", usage.seconds)
    usage = measure_command("training.reco", "-i", small_path, "-o", RUNS / "table")
    print_result("candidate table: -f 1, seconds", usage.seconds)
    accuracy = read_json(RUNS / "table/metrics.json")["accuracy"]["at_least"]["5"]
    print_result(f"  correct four jets, of 5 or more (± {100 * accuracy['error']:.1f})", 100 * accuracy["value"])

    write_chunks(large_path, iter_repeated_chunks(small_path), tree="")
    # Training stops early when the network overfits, which repeated events conceal from the validation loss.
    command = ("training.reco", "-i", large_path, "-o", RUNS / "large_table")
    usage = measure_command(*command)
    print_result("5 million rows: -f 1, seconds", usage.seconds, maximum=300)
    print_result("5 million rows: peak memory, GB", usage.gigabytes, maximum=3)
    usage = measure_command(*command, "-f", 0, "--predictions", RUNS / "out.h5")
    print_result("5 million rows: -f 0, seconds", usage.seconds)
    print_result("5 million rows: peak memory, GB", usage.gigabytes)
    large_path.unlink()


if __name__ == "__main__":
    main(get_data_directory())
