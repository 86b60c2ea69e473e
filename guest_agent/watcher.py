"""Stamps file notices as they arrive, and does as little else as it can: its work shows in the counters."""

import ntpath
import os
import threading
import time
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
NEAR_OVERFLOW = 150  # notices in one read; the buffer holds about 500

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
            win32.Sleep(TICK_MS)  # time.sleep costs four more system calls
            self._vouched = began

    def _watch(self, folder: str) -> None:
        handle, since = winapi.get_directory_handle(folder), 0
        own = self._own_folder.lower()
        own_paths = (own, own + ".tmp")
        while True:
            asked = time.perf_counter_ns()
            events = winapi.read_events(handle, folder, recursive=True)
            at, vouched = time.perf_counter_ns(), self._vouched
            # If the read was not left waiting for a whole tick, these may date from the previous one.
            waited = (at - (vouched if vouched >= asked or not since else since)) / 1e9
            since = vouched if self._armed else 0

            changes: list[tuple[Change, str]] = [] if events else [("lost", folder)]
            for event in events:
                path = ntpath.join(folder, event.src_path)
                key = path.lower()
                if key in own_paths or key.startswith(own + "\\"):
                    self._own_notice.set()
                    continue
                change = (CHANGES.get(event.action, "lost"), path)
                if self._armed and changes[-1:] != [change]:
                    changes.append(change)
                    self.touched[key] = (at / 1e9, path)
            if changes and self._armed:
                self.lost |= changes[-1][0] == "lost"
                self._send(Notices(waited, changes, at=at))
                if events and events[-1].is_removed_self:
                    return
                if len(self.touched) > ONSET_IS_PAST and len(events) < NEAR_OVERFLOW:
                    win32.Sleep(PAUSE_MS)
