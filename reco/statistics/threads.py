"""NumPy and SciPy each bundle a BLAS. When calls alternate, their spinning threads slow a fit by up to 10 times."""

import functools
from contextlib import AbstractContextManager
from typing import Any


@functools.cache
def _get_threadpool_controller() -> Any:
    import scipy.linalg  # noqa: F401  (threadpoolctl detects only loaded libraries)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def limit_blas_threads() -> AbstractContextManager[object]:
    return _get_threadpool_controller().limit(limits=1, user_api="blas")
