"""Reads the records that Windows writes for changes in a watched folder."""

import struct

from guest_agent.protocol import Change

BUFFER = 64_000
CHANGES: dict[int, Change] = {1: "created", 2: "deleted", 3: "modified", 4: "renamed_from", 5: "renamed_to"}
_RECORD = struct.Struct("<III")


def read(folder: str, records: bytes) -> list[tuple[Change, str]]:
    """Without repeats. No records at all means that the buffer overflowed."""
    changes: list[tuple[Change, str]] = []
    start = 0
    while start + _RECORD.size <= min(len(records), BUFFER):
        step, action, length = _RECORD.unpack_from(records, start)
        end = start + _RECORD.size + length
        name = records[start + _RECORD.size : min(end, BUFFER)].decode("utf-16-le", "replace")
        change = (CHANGES.get(action, "lost"), f"{folder}\\{name}")
        if changes[-1:] != [change]:
            changes.append(change)
        start = max(start + step, end) if step else BUFFER
    return changes or [("lost", folder)]
