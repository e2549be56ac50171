"""The execution of a pickled job on a Dask worker."""

import logging
import logging.handlers
import pickle
import queue
import subprocess
import sys
import tempfile
from contextvars import ContextVar
from pathlib import Path

from jetwright.errors import InputError, RunFailedError

log = logging.getLogger("jetwright")

IS_WORKER = ContextVar("is_worker", default=False)


def run_job(job: bytes) -> bytes:
    """Return a pickle of the job's result and of the level and text of its log messages."""
    record_queue: queue.SimpleQueue[logging.LogRecord] = queue.SimpleQueue()
    log.setLevel(logging.INFO)
    log.addHandler(handler := logging.handlers.QueueHandler(record_queue))
    IS_WORKER.set(True)
    try:
        result = pickle.loads(job)()
    finally:
        log.removeHandler(handler)
    records = (record_queue.get() for _ in range(record_queue.qsize()))
    return pickle.dumps((result, [(record.levelno, record.getMessage()) for record in records]))


def run_job_in_subprocess(job: bytes) -> bytes:
    # A Dask worker is a daemon process, so it cannot start children with `multiprocessing`.
    with tempfile.TemporaryDirectory() as directory:
        result_path = Path(directory, "result")
        script = f"from {__name__} import _run_job_from_stdin; _run_job_from_stdin()"
        if status := subprocess.run([sys.executable, "-c", script, result_path], input=job, check=False).returncode:
            raise RunFailedError(f"A job's subprocess exited with status {status}. See the worker's log.")
        if isinstance(result := pickle.loads(result_path.read_bytes()), Exception):
            raise result
        return bytes(result)


def _run_job_from_stdin() -> None:
    try:
        result: bytes | Exception = run_job(sys.stdin.buffer.read())
    except (InputError, RunFailedError) as error:
        result = error
    Path(sys.argv[1]).write_bytes(pickle.dumps(result))
