"""This process's lifetime: it never outlives the server, and ignores stop signals so that the server can drain."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import faulthandler
import os
import signal
import sys
from typing import NoReturn

PR_SET_PDEATHSIG = 1

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def bind_to_server() -> None:
    if sys.platform == "linux":
        # The kernel kills this process when the server dies, which works even while C code holds the GIL.
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    # systemd signals every process of a service, and the server still has requests for this one.
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: None)
    os.register_at_fork(after_in_child=restore_stop_signals)
    faulthandler.enable()


def restore_stop_signals() -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_DFL)


def take_socket() -> int:
    """Returns the socket for events. It arrives as stdin, which is replaced so that the model cannot read it."""
    descriptor = os.dup(0)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    return descriptor


def exit_now() -> NoReturn:
    """Runs the exit handlers, but waits for no thread that the model left behind."""
    # Python stops a process pool before the handlers, one of which waits for its processes.
    getattr(sys.modules.get("concurrent.futures.process"), "_python_exit", lambda: None)()
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    os._exit(0)
