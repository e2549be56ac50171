"""Termination signals as exceptions, and critical sections that they do not interrupt."""

import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager

TERMINATION_SIGNALS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]


class Terminated(BaseException):
    """The process received a termination signal. The argument is the signal's name."""


@contextmanager
def _handle_signals(numbers: Iterable[signal.Signals], handler: Callable[[int, object], None]) -> Iterator[None]:
    """Install `handler`, except for ignored signals (as under nohup). Only the main thread runs signal handlers."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in numbers:
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    stack.callback(signal.signal, number, signal.signal(number, handler))
        yield


@contextmanager
def raise_on_termination() -> Iterator[None]:
    """Raise `Terminated` in the block on SIGTERM or SIGHUP, so that its cleanup code runs."""
    received: list[str] = []

    def raise_terminated(number: int, _: object) -> None:
        received.append(signal.Signals(number).name)
        raise Terminated(received[0])

    try:
        with _handle_signals(TERMINATION_SIGNALS, raise_terminated):
            yield
    except Exception as error:
        if received:  # An extension module may replace an exception that is raised in its callback.
            raise Terminated(received[0]) from error
        raise


@contextmanager
def defer_signals() -> Iterator[None]:
    """Deliver SIGINT, SIGTERM and SIGHUP only after the block."""
    received: list[int] = []
    try:
        with _handle_signals([signal.SIGINT, *TERMINATION_SIGNALS], lambda number, _: received.append(number)):
            yield
    finally:
        for number in received:
            signal.raise_signal(number)
