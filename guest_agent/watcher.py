"""Stamps file notices as they arrive, and does as little else as it can: its work shows in the counters."""

import os
import struct
import threading
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from watchdog.observers import winapi

from guest_agent import threads, win32
from guest_agent.protocol import Change, Notices, Send

# A notice takes a moment to come through, so the watcher vouches only for the tick before the last.
TICK_MS = 30
# Once the onset is stamped we read less often: the system queues notices, and a batch costs little more than one.
PAUSE_MS = 250
ONSET_IS_PAST = 12  # changed paths
NEAR_OVERFLOW = 20_000  # bytes in one read; the buffer holds 64,000
_RECORD = struct.Struct("<III")

CHANGES: dict[int, Change] = {1: "created", 2: "deleted", 3: "modified", 4: "renamed_from", 5: "renamed_to"}
# watchdog's observer also watches reads, stats every path, and dies if one vanishes: use the layer below it.
winapi.WATCHDOG_FILE_NOTIFY_FLAGS &= ~winapi.FILE_NOTIFY_CHANGE_LAST_ACCESS


class Watcher:
    def __init__(self, folders: list[str], own_folder: str, send: Send) -> None:
        self.touched: dict[str, tuple[float, str]] = {}
        """Lower-case path -> when its last notice came, and the path as that spelled it."""
        self.lost = False
        self._send, self._own_folder = send, own_folder
        self._own_notice = threading.Event()
        self._vouched = time.perf_counter_ns()
        self._armed = False
        for folder in folders:
            threads.start("file watcher", partial(self._watch, folder), send)
        self.prove()
        for folder in folders:
            # Wine extends a recursive watch only to the folders that are opened after it began.
            for _ in os.walk(folder):
                pass

    def prove(self) -> None:
        """Return once a change of our own has been noticed."""
        self._own_notice.clear()
        canary = Path(self._own_folder + ".tmp")
        for _ in range(40):
            canary.write_bytes(b"-")
            canary.unlink()
            if self._own_notice.wait(0.5):
                return
        raise TimeoutError("the file watcher reports nothing")

    def arm(self) -> None:
        self._vouched, self._armed = time.perf_counter_ns(), True
        threads.start("watcher's clock", self._tick, self._send)

    def _tick(self) -> None:
        while True:
            began = time.perf_counter_ns()
            # time.sleep costs four more system calls.
            win32.Sleep(PAUSE_MS if len(self.touched) > ONSET_IS_PAST else TICK_MS)
            self._vouched = began

    def _watch(self, folder: str) -> None:
        handle, since = winapi.get_directory_handle(folder), 0
        own = (self._own_folder.lower() + "\\", self._own_folder.lower() + ".tmp\\")
        while True:
            asked = time.perf_counter_ns()
            buffer, size = winapi.read_directory_changes(handle, folder, recursive=True)
            at, vouched = time.perf_counter_ns(), self._vouched
            # If the read was not left waiting for a whole tick, these may date from the previous one.
            waited = (at - (vouched if vouched >= asked or not since else since)) / 1e9
            since = vouched if self._armed else 0

            changes: list[tuple[Change, str]] = []
            for change, path in _notices(folder, buffer) if size else [_lost(folder)]:
                key = path.lower()
                if f"{key}\\".startswith(own):
                    self._own_notice.set()
                elif self._armed and changes[-1:] != [(change, path)]:
                    changes.append((change, path))
                    self.touched[key] = (at / 1e9, path)
            if changes:
                self.lost |= changes[-1][0] == "lost"
                self._send(Notices(waited, changes, at=at))
                if size and changes[-1][0] == "lost":  # the folder itself is gone
                    return
                if len(self.touched) > ONSET_IS_PAST and 0 < size < NEAR_OVERFLOW:
                    win32.Sleep(PAUSE_MS)


def _lost(folder: str) -> tuple[Change, str]:
    return "lost", folder


def _notices(folder: str, buffer: bytes) -> Iterator[tuple[Change, str]]:
    """watchdog's own parser copies the whole buffer for each notice."""
    start, step = 0, 1
    while step:
        step, action, length = _RECORD.unpack_from(buffer, start)
        name = buffer[start + _RECORD.size : start + _RECORD.size + length].decode("utf-16-le", "replace")
        yield (CHANGES[action], f"{folder}\\{name}") if action in CHANGES else _lost(folder)
        start += step
