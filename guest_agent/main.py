"""The agent's life: take stock, wait for the host, launch one sample, and sweep.

A sample may encrypt the agent's files, so everything is imported before the guest is saved.
"""

import gc
import json
import ntpath
import os
import platform
import socket
import threading
from functools import partial
from importlib.resources import files
from pathlib import Path

import frida
import watchdog.version

from guest_agent import protocol, threads, win32
from guest_agent.commands import CannotOpen, command_for
from guest_agent.processes import Tree
from guest_agent.protocol import (
    Finish,
    Finished,
    Launch,
    Launched,
    Message,
    NotLaunched,
    Ping,
    Pong,
    Ready,
    Rehearse,
    Sweep,
)
from guest_agent.sweep import digest, own_folder
from guest_agent.tracer import Tracer
from guest_agent.traps import Poller, take_stock
from guest_agent.trust import trust
from guest_agent.user import User
from guest_agent.watcher import Watcher

_NO_ERROR_BOXES = 0x0001 | 0x0002 | 0x8000  # inherited, so a sample that can't start ends with its status


class Agent:
    def __init__(
        self,
        decoys: list[str],
        trap_folders: list[str],
        profile: str,
        reliable_timestamps: bool,
        authority: str,
    ) -> None:
        trust(bytes.fromhex(authority))
        self._lock = threading.Lock()
        self._connection: socket.socket | None = None
        self._own_folder, self._reliable_timestamps = own_folder(profile), reliable_timestamps
        Path(self._own_folder).mkdir(parents=True, exist_ok=True)
        self._sweeper = take_stock(decoys, trap_folders, profile)
        self._watcher = Watcher([*trap_folders, protocol.AGENT_FOLDER], self._own_folder, self.send)
        self._versions = {
            "python": platform.python_version(),
            "windows": platform.version(),
            "frida": frida.__version__,
            "watchdog": watchdog.version.VERSION_STRING,
        }
        self._digest = digest(self._sweeper.traps.values())
        for bits in (32, 64):
            self._rehearse(traced=True, bits=bits)
        folders = sorted(ntpath.dirname(traps[0].path) for traps in self._sweeper.by_folder.values())
        self._user = User(self._own_folder, folders, self.send)
        gc.freeze()  # a collection over thousands of traps would hold up the watcher

    def send(self, message: Message) -> None:
        frame = protocol.encode(message)
        with self._lock:
            if self._connection:
                self._connection.sendall(frame)

    def serve(self, listener: socket.socket) -> None:
        """Serve one connection. Orders run in turn on other threads, so that pings are answered at once."""
        self._connection, _ = listener.accept()
        self._connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.send(Ready(self._versions, self._digest))
        work = None
        with self._connection, self._connection.makefile("rb") as stream:
            while stream.peek(1):
                fields = json.loads(protocol.read_frame(stream.read)[0])
                order = protocol.KINDS[fields.pop("kind")](**fields)
                if isinstance(order, Ping):
                    self.send(Pong(order.number))
                    continue
                if isinstance(order, Launch):
                    listener.close()  # or the sample could pose as the host
                work = threads.start("work", partial(self._obey, order, work), self.send, fatal=True)
        self._connection = None

    def _obey(self, order: Message, previous: threading.Thread | None) -> None:
        if previous:
            previous.join()
        match order:
            case Rehearse():
                self._rehearse(order.traced)
                self.send(Ready(self._versions, self._digest))
            case Launch():
                self._launch(order)
            case Finish():
                self._finish()
            case Sweep():
                self._sweep(order.changed)

    def _rehearse(self, traced: bool, bits: int = 64) -> None:
        def discard(_: Message) -> None:
            pass

        self._watcher.prove()
        tree = Tree(discard)
        system = ntpath.join(os.environ["SYSTEMROOT"], "SysWOW64" if bits == 32 else "System32")
        pid = tree.create(rf"{system}\hostname.exe", system, dict(os.environ))
        if traced:
            Tracer("default", discard).attach(pid)
        tree.resume()
        tree.empty.wait(30)
        tree.end()

    def _launch(self, launch: Launch) -> None:
        self._tree = Tree(self.send)
        try:
            command = command_for(launch)
            pid = self._tree.create(command, ntpath.dirname(launch.path), os.environ | launch.environment)
        except (CannotOpen, OSError) as error:
            self.send(NotLaunched((getattr(error, "strerror", None) or str(error)).replace("%1", "the file")))
            return
        self._tracer = Tracer(launch.hooks, self.send) if launch.hooks else None
        if self._tracer:
            self._tracer.start()
            self._tracer.attach(pid)
        self._poller = Poller(self._sweeper, self._watcher.touched, self._tracer is not None, self.send)
        self._polling = threads.start("trap poller", self._poller.run, self.send)
        self._user.begin(launch)
        self._watcher.arm(quiet=self._tracer is None)
        self.send(Launched(pid, command))
        self._tree.resume()

    def _finish(self) -> None:
        self._user.stop.set()
        self._poller.stop.set()
        if self._tracer:
            self._tracer.stop()
        self._tree.end()
        if self._tracer:
            self._tracer.report()
        self.send(Finished())

    def _sweep(self, changed: list[str] | None) -> None:
        self._polling.join()
        self._watcher.catch_up()
        suspects = {*self._watcher.touched, *map(str.lower, changed or ())}
        trusted = changed is not None or (self._reliable_timestamps and not self._watcher.lost)
        for message in self._sweeper.sweep(suspects if trusted else None, only_there=changed is not None):
            self.send(message)


def main() -> None:
    win32.SetErrorMode(_NO_ERROR_BOXES)
    agent = Agent(**json.loads(files("guest_agent").joinpath("guest.json").read_bytes()))
    with socket.create_server(("127.0.0.1", protocol.PORT)) as listener:
        while listener.fileno() != -1:
            agent.serve(listener)
