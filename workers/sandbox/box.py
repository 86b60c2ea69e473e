"""The confinement around one QEMU: no root, no network, no files but the system's and its own.

A box holds a keeper (libvirt) and the QEMU that it starts. It serves one guest, and dies with its owner.
"""

import json
import os
import shutil
import socket
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, Self

import psutil

from vm_templates.domain import SLOT_FOLDER
from workers.sandbox import host

NOBODY = 65534
LIBVIRT_ROOT = "libvirt"
_KEEPER = Path(__file__).with_name("keeper.py")


class GuestFailed(Exception):
    """The lab could not do its part. The sample is not to blame, so the run may be tried again."""


class Box:
    def __init__(self, parent: Path) -> None:
        self._outer = Path(mkdtemp(dir=parent, prefix="box-"))
        self.folder = self._outer / "slot"
        """The one place where the box can write."""
        self.folder.mkdir()
        self._process: subprocess.Popen[bytes] | None = None
        self.overran = False
        self._turn = threading.Lock()
        self._orders, self._keepers_end = socket.socketpair(type=socket.SOCK_SEQPACKET)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        if self._process:
            self._process.wait()
        self._orders.close()
        self._keepers_end.close()
        shutil.rmtree(self._outer, ignore_errors=True)

    def start(self, readable: dict[str, Path], largest_file: int, kvm: bool) -> None:
        """The box dies with the thread that calls this."""
        if os.geteuid() == 0:
            for path in (self.folder, *self.folder.rglob("*")):
                os.chown(path, NOBODY, NOBODY)
        (self._outer / "passwd").write_text(f"nobody:x:{NOBODY}:{NOBODY}::/tmp:/bin/false\n")
        (self._outer / "group").write_text(f"nogroup:x:{NOBODY}:\n")
        shutil.copy(_KEEPER, self._outer)
        own = {"/etc/passwd": "passwd", "/etc/group": "group", "/keeper.py": _KEEPER.name}
        for name in own.values():
            (self._outer / name).chmod(0o444)
        readable = readable | {inside: self._outer / name for inside, name in own.items()}
        command = [
            *("prlimit", f"--fsize={largest_file}", "--core=0"),
            *_confinement(self.folder, readable, kvm),
            *(host.SYSTEM_PYTHON, "-I", "/keeper.py", f"{SLOT_FOLDER}/{LIBVIRT_ROOT}"),
        ]
        with self._keepers_end, (self._outer / "log").open("wb") as log:
            self._process = subprocess.Popen(
                command,
                stdin=self._keepers_end.fileno(),
                stdout=log,
                stderr=log,
                start_new_session=True,
                umask=0o022,
            )

    def call(self, name: str, *arguments: object) -> Any:
        """Run a method of the keeper. A socket or file comes back as a descriptor, which the caller closes."""
        try:
            with self._turn:
                self._orders.send(json.dumps([name, *arguments]).encode())
                packet, descriptors, _, _ = socket.recv_fds(self._orders, 1 << 16, 1, socket.MSG_CMSG_CLOEXEC)
            reply = json.loads(packet)
        except (OSError, ValueError) as error:
            with (self._outer / "log").open(errors="replace") as log:
                said = log.read(2000).strip() or "it was killed"
            raise GuestFailed(f"The guest's box ended during `{name}`: {said}") from error
        if "error" in reply:
            raise GuestFailed(f"libvirt could not {name} the guest: {reply['error']}")
        return descriptors[0] if descriptors else reply["result"]

    @contextmanager
    def deadline(self, seconds: float, step: str) -> Iterator[None]:
        """Kill the box if `step` overruns. Whatever waits on the guest then fails, however it waits."""

        def end() -> None:
            self.overran = True
            self.kill()

        timer = threading.Timer(seconds, end)
        timer.daemon = True
        timer.start()
        try:
            yield
        except Exception as error:
            if self.overran:
                raise GuestFailed(f"{step} took more than {seconds:g} s") from error
            raise
        finally:
            timer.cancel()

    def kill(self) -> None:
        """Kill the box's first process. The kernel ends the rest before bubblewrap, its parent, returns."""
        if self._process and self._process.poll() is None:
            with suppress(psutil.Error):
                bubblewrap = psutil.Process(self._process.pid)
                for first in bubblewrap.children() or [bubblewrap]:
                    first.kill()

    def vcpu_threads(self) -> list[int]:
        """As the host numbers them. libvirt's own figures are those inside the box."""
        threads = []
        with suppress(psutil.Error, OSError):
            for process in (
                psutil.Process(self._process.pid).children(recursive=True) if self._process else ()
            ):
                for task in Path(f"/proc/{process.pid}/task").iterdir():
                    with suppress(FileNotFoundError, ProcessLookupError):  # QEMU's I/O threads come and go
                        if (task / "comm").read_text().endswith(("/TCG\n", "/KVM\n")):
                            threads.append(int(task.name))
        if not threads:
            raise GuestFailed("QEMU is not running")
        return threads


def _confinement(folder: Path, readable: dict[str, Path], kvm: bool) -> list[str]:
    command = [
        "bwrap",
        "--die-with-parent",
        "--new-session",
        "--clearenv",
        "--setenv",
        "PATH",
        "/usr/bin:/usr/sbin",
    ]
    command += ["--unshare-net", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--hostname", "slot"]
    command += ["--ro-bind", "/usr", "/usr", "--proc", "/proc", "--dev", "/dev"]
    for name in ("bin", "sbin", "lib", "lib64"):
        command += ["--symlink", f"usr/{name}", f"/{name}"]
    for users_own in ("/usr/local", "/usr/src"):
        command += ["--tmpfs", users_own] if Path(users_own).is_dir() else []
    command += ["--perms", "1777", "--size", str(64 << 20), "--tmpfs", "/tmp"]
    system = ("/etc/ld.so.cache", "/etc/alternatives", "/sys/devices/system/cpu", "/sys/devices/system/node")
    for inside, outside in ({path: Path(path) for path in system} | readable).items():
        if outside.exists():
            for above in reversed(Path(inside).parents[:-1]):
                command += ["--perms", "0755", "--dir", str(above)]
            command += ["--ro-bind", str(outside), inside]
    command += ["--bind", str(folder), SLOT_FOLDER, "--chdir", "/"]
    command += ["--dev-bind", str(host.KVM), str(host.KVM)] if kvm else []
    if os.geteuid() != 0:
        return [*command, "--unshare-user", "--uid", str(NOBODY), "--gid", str(NOBODY), "--remount-ro", "/"]
    groups = f"--groups={host.KVM.stat().st_gid}" if kvm else "--clear-groups"
    drop = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", groups, "--inh-caps=-all", "--no-new-privs"]
    return [*command, "--remount-ro", "/", *drop]
