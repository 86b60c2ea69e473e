"""The simulated user: moves the mouse, answers dialogs and edits its own documents, never the traps.

It works from the agent's process, which is not hooked, so none of this is charged to the sample.
"""

import ctypes
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

from guest_agent import threads, win32
from guest_agent.protocol import Acted, Send

# In the order that a user who wants the program to go on would choose them.
ANSWERS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (r"i agree|accept", "yes", r"next\W*", "install", "run|continue", "ok", "finish|close")
]
WORDS = (
    "budget meeting review order invoice draft agenda update supplier quarter plan the for and with".split()
)
_BM_CLICK = 0xF5


class User:
    """Its thread starts with the agent: a thread's first touch of the desktop costs a second under Wine."""

    def __init__(self, own_folder: str, send: Send) -> None:
        self._folder, self._random, self._send = Path(own_folder), Random(), send
        self._position = (400, 300)
        self._seated, self._begun, self.stop = threading.Event(), threading.Event(), threading.Event()
        threads.start("simulated user", self._run, send)
        self._seated.wait(60)

    def begin(self, seed: int) -> None:
        self._random.seed(seed)
        self._begun.set()

    def _run(self) -> None:
        self._furniture = set(_windows(win32.EnumWindows))
        self._move_mouse()
        self._seated.set()
        self._begun.wait()
        while not self.stop.wait(self._random.uniform(0.6, 1.4)):
            self._answer_dialogs()
            chance = self._random.random()
            if chance < 0.3:
                self._move_mouse()
            elif chance < 0.4:
                self._edit()

    def _move_mouse(self) -> None:
        start, steps = self._position, 6
        x, y = self._position = (
            self._random.randrange(win32.GetSystemMetrics(0)),
            self._random.randrange(win32.GetSystemMetrics(1)),
        )
        for step in range(1, steps + 1):
            done = 3 * (step / steps) ** 2 - 2 * (step / steps) ** 3  # a hand speeds up, then slows
            win32.SetCursorPos(
                round(start[0] + (x - start[0]) * done), round(start[1] + (y - start[1]) * done)
            )
            win32.Sleep(50)
        self._send(Acted("mouse", f"{x}, {y}"))

    def _edit(self) -> None:
        document = self._folder / f"Notes {self._random.randint(1, 3)}.txt"
        sentence = " ".join(self._random.choices(WORDS, k=12)).capitalize()
        with (
            suppress(OSError),
            document.open("a") as file,
        ):  # the sample may hold it, or have removed the folder
            file.write(f"{sentence}.\n")
            self._send(Acted("edit", document.name))

    def _answer_dialogs(self) -> None:
        for window in _windows(win32.EnumWindows):
            if window in self._furniture:
                continue
            buttons = {
                _text(win32.InternalGetWindowText, child).replace("&", ""): child
                for child in _windows(partial(win32.EnumChildWindows, window))
                if "button" in _text(win32.GetClassNameW, child).lower() and win32.IsWindowEnabled(child)
            }
            if choice := next(
                (label for answer in ANSWERS for label in buttons if answer.fullmatch(label)), None
            ):
                self._send(Acted("dialog", f"{_text(win32.InternalGetWindowText, window)}: {choice}"))
                win32.SetForegroundWindow(window)
                win32.PostMessageW(buttons[choice], _BM_CLICK, 0, 0)


def _windows(enumerate_: Callable[[Any, int], int]) -> list[int]:
    found: list[int] = []

    def visit(window: int, _: int) -> bool:
        found.append(window)
        return True

    enumerate_(win32.WindowVisitor(visit), 0)
    return [window for window in found if win32.IsWindowVisible(window)]


def _text(getter: Callable[[int, Any, int], int], window: int) -> str:
    text = ctypes.create_unicode_buffer(256)
    getter(window, text, len(text))
    return text.value
