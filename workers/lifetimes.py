"""Ties locks and processes to the life of their owner, so that `kill -9` leaves nothing behind."""

import ctypes
import fcntl
import signal
from typing import IO

_SET_DEATH_SIGNAL, _SET_SUBREAPER = 1, 36


def try_lock(file: IO[str]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def die_with_parent() -> None:
    ctypes.CDLL(None).prctl(_SET_DEATH_SIGNAL, signal.SIGKILL)


def adopt_orphans() -> None:
    ctypes.CDLL(None).prctl(_SET_SUBREAPER, 1)
