"""The wrapper of every command: it logs to stderr, and converts expected exceptions to an exit status."""

import atexit
import contextlib
import gc
import logging
import sys
from collections.abc import Callable

from jetwright.errors import ExportError, InputError, RunFailedError
from jetwright.signals import Terminated, raise_on_termination


def run_command(action: Callable[[], object]) -> int:
    """Return 0 for success, 2 for bad input, a failed write or a termination signal, and 1 for a failed run."""
    atexit.register(gc.freeze)  # Collecting TensorFlow's objects at exit would take over a second.
    log = logging.getLogger("jetwright")
    handler = logging.StreamHandler()
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    log.propagate = False  # TensorFlow adds a handler to the root logger
    try:
        with raise_on_termination():
            action()
    except Terminated as signal_name:
        with contextlib.suppress(OSError):  # After SIGHUP the terminal is closed.
            print(f"error: terminated by {signal_name}. Unfinished outputs were removed.", file=sys.stderr)
        return 2
    except (InputError, ExportError, RunFailedError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1 if isinstance(error, RunFailedError) else 2
    except KeyboardInterrupt:
        return 130
    finally:
        log.removeHandler(handler)
        log.propagate = True
    return 0
