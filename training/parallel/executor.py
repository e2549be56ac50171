"""Independent jobs, run in this process or on Dask workers with identical results."""

import importlib.util
import logging
import os
import pickle
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from jetwright.errors import InputError, RunFailedError
from training.options.groups import ParallelOptions
from training.parallel import worker

log = logging.getLogger("jetwright")

MAX_THREADS = 8
CONNECT_TIMEOUT_SECONDS = 20
LOCAL_DASK_CONFIG: dict[str, Any] = {
    # By default, Dask workers release memory to the OS so often that it slows them down.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
    # The HTTP routes expose logs and call stacks to all users of the machine, even without a dashboard.
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
}


@dataclass
class _Cluster:
    options: ParallelOptions
    exit_stack: ExitStack

    @cached_property
    def client(self) -> Any:
        import dask
        from distributed import Client, LocalCluster

        if self.options.scheduler:
            try:
                client = Client(self.options.scheduler, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
            except (OSError, ValueError) as error:
                raise InputError(f"--scheduler {self.options.scheduler}: {error}. Check the address.") from None
            return self.exit_stack.enter_context(client)
        self.exit_stack.enter_context(dask.config.set(LOCAL_DASK_CONFIG))
        logging.getLogger("distributed").setLevel(logging.ERROR)
        cluster = LocalCluster(
            n_workers=self.options.workers,
            threads_per_worker=1,
            memory_limit=None,
            host="127.0.0.1",
            security=True,  # a worker executes any code that it receives, so it must accept only this process
            silence_logs=logging.ERROR,
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        )
        return self.exit_stack.enter_context(Client(self.exit_stack.enter_context(cluster), set_as_default=False))


_CLUSTER: ContextVar[_Cluster | None] = ContextVar("cluster", default=None)


@contextmanager
def use_workers(options: ParallelOptions) -> Iterator[None]:
    """Within the block, `map_jobs` uses the workers of `options`. Local workers start on first use."""
    if options.workers and options.scheduler:
        raise InputError("--workers starts local processes, and --scheduler connects to a cluster. Remove one.")
    uses_dask = options.workers or options.scheduler
    if uses_dask and not importlib.util.find_spec("distributed"):
        raise InputError("--workers and --scheduler need Dask. In a clone, run: pip install '.[dask]'")
    with ExitStack() as exit_stack:
        cluster = _Cluster(options, exit_stack) if uses_dask else None
        if cluster and options.scheduler:
            log.info("Connected to %s.", cluster.client.scheduler.address)
        with _CLUSTER.set(cluster):
            yield


def map_jobs[T](jobs: Iterable[Callable[[], T]], job_count: int, *, seeded: bool = False) -> Iterator[T]:
    """Yield the results of `jobs` in order. A job is retried if its worker dies, so it must be idempotent.

    A `seeded` job runs in a subprocess, since Keras and a worker's threads both use Python's global random generator.
    """
    if (cluster := _CLUSTER.get()) is None or job_count == 1:
        yield from (job() for job in jobs)
        return
    from distributed import KilledWorker

    run_job = worker.run_job_in_subprocess if seeded else worker.run_job
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        # Pickled here, since Dask's serialiser for Keras models supports only Keras 2.
        futures = [cluster.client.submit(run_job, pickle.dumps(job), pure=False) for job in jobs]
    while futures:
        try:
            result, messages = pickle.loads(futures.pop(0).result())
        except KilledWorker as error:
            raise RunFailedError("Several workers died on the same job. Raise their memory or time limit.") from error
        for level, message in messages:
            log.log(level, "%s", message)
        yield result


def get_thread_count() -> int:
    """A worker uses one core. Any other process uses the cores that its batch system allocates."""
    return 1 if worker.IS_WORKER.get() else min(MAX_THREADS, os.process_cpu_count() or 1)


def prefetch[T](items: Iterator[T]) -> Iterator[T]:
    """Compute the next item in a thread while the caller processes the current one."""
    if get_thread_count() == 1:
        yield from items
        return
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(next, items, None)
        while (item := future.result()) is not None:
            future = pool.submit(next, items, None)
            yield item
