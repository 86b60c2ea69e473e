"""A libvirt guest that is to be adopted: its hardware and files, and a copy of them. It is only ever read."""

import os
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit
from xml.etree.ElementTree import Element, fromstring

from pydantic import ValidationError

from vm_templates import tools, virsh
from vm_templates.errors import BadTemplate, TemplateError
from vm_templates.template import DISKS, FIRMWARE, INITRD, KERNEL, NVRAM, TPM, Hardware

_NICS = ("e1000e", "e1000", "rtl8139", "virtio")


@dataclass(frozen=True)
class Original:
    name: str
    uri: str
    hardware: Hardware
    memory_mb: int
    vcpus: int
    files: dict[str, Path]
    """By their names in a template."""
    formats: dict[str, str]
    """Those of the disks. Guessing one could take a raw disk's first sector for a header."""

    @classmethod
    def find(cls, name: str, uri: str | None) -> "Original":
        uri = virsh.local_uri(uri)
        virsh.require_off(uri, name)
        found = cls.described(virsh.definition(uri, name), uri)
        for file in found.files.values():
            _require_readable(file)
        return found

    @classmethod
    def described(cls, xml: str, uri: str) -> "Original":
        domain = fromstring(xml)
        name, uuid = domain.findtext("name", ""), domain.findtext("uuid", "")
        disks = sorted(domain.findall("devices/disk[@device='disk']"), key=_boot_order)
        if problem := _problem(domain, disks):
            raise BadTemplate(f"{name} can't be adopted, as {problem}.")
        paths = {
            KERNEL: domain.findtext("os/kernel"),
            INITRD: domain.findtext("os/initrd"),
            FIRMWARE: domain.findtext("os/loader[@type='pflash']"),
            NVRAM: _of(domain, "os/nvram/source", "file") or domain.findtext("os/nvram"),
        }
        files = {file: Path(path.strip()) for file, path in paths.items() if path}
        formats = {}
        for file, disk in zip(DISKS, disks, strict=False):
            files[file] = Path(_of(disk, "source", "file") or _of(disk, "source", "dev"))
            formats[file] = _of(disk, "driver", "type") or "raw"
        if tpm := _of(domain, "devices/tpm", "model"):
            own = _of(domain, "devices/tpm/backend/source[@type='dir']", "path")
            files[TPM] = (Path(own) if own else _tpm_folder(uri) / uuid / "tpm2") / TPM
        nic = _of(domain, "devices/interface/model", "type").split("-")[0]
        described = {
            "chipset": "q35" if "q35" in _of(domain, "os/type", "machine") else "pc",
            "uuid": uuid,
            "uefi": FIRMWARE in files,
            "smm": _of(domain, "os/loader", "secure") == "yes",
            "tpm": tpm or None,
            "cmdline": domain.findtext("os/cmdline", "") if KERNEL in files else None,
            "drives": [
                {"bus": _of(disk, "target", "bus"), "serial": disk.findtext("serial")} for disk in disks
            ],
            "nic": nic if nic in _NICS else "virtio" if KERNEL in files else "e1000e",
            "mac": _of(domain, "devices/interface/mac", "address") or "00:1b:21:3a:7c:52",
        }
        try:
            hardware = Hardware.model_validate(described)
        except ValidationError as error:
            first = error.errors()[0]
            raise BadTemplate(
                f"{name} can't be adopted with the {first['loc'][-1]} {first['input']!r}. {first['msg']}."
            ) from error
        memory_mb, vcpus = int(domain.findtext("memory", "")) >> 10, int(domain.findtext("vcpu", "1"))
        return cls(name, uri, hardware, memory_mb, vcpus, files, formats)

    def size(self) -> int:
        """What a copy of the disks will take."""
        total = 0
        for disk, kind in self.formats.items():
            lines: list[str] = []
            _qemu_img("measure", "-O", "qcow2", "-f", kind, self.files[disk], on_line=lines.append)
            total += next(int(line.split()[-1]) for line in lines if line.startswith("required size"))
        return total

    def copy(self, folder: Path) -> None:
        """Each disk becomes one file, whatever it is backed by. qemu-img's locks keep the guest from starting."""
        before = [file.stat().st_mtime_ns for file in self.files.values()]
        for name, file in self.files.items():
            if name in self.formats:
                _qemu_img("convert", "-O", "qcow2", "-f", self.formats[name], file, folder / name)
            else:
                shutil.copyfile(file, folder / name)
        virsh.require_off(self.uri, self.name)
        if before != [file.stat().st_mtime_ns for file in self.files.values()]:
            raise BadTemplate(f"{self.name} changed while it was copied. Leave it shut off, and try again.")


def _problem(domain: Element, disks: list[Element]) -> str | None:
    def has(path: str) -> bool:
        return domain.find(path) is not None

    tpm, firmware = "devices/tpm/backend", "os/loader[@type='pflash']"
    problems = {
        "it is not an x86-64 guest": _of(domain, "os/type", "arch") != "x86_64",
        f"it has {len(disks)} disks, not 1 to {len(DISKS)}": not 0 < len(disks) <= len(DISKS),
        "a disk is not a file or a block device. Give its path in the XML": any(
            not (_of(disk, "source", "file") or _of(disk, "source", "dev")) for disk in disks
        ),
        "a disk is shared, so another guest may write to it": has("devices/disk[@device='disk']/shareable"),
        "a disk is on a SCSI controller other than virtio-scsi": has(
            "devices/disk[@device='disk']/target[@bus='scsi']"
        )
        and _of(domain, "devices/controller[@type='scsi']", "model") != "virtio-scsi",
        "libvirt encrypts a disk or its TPM": has("devices//encryption"),
        "its TPM is not an emulated TPM 2.0. Remove it, with BitLocker off": has(tpm)
        and (_of(domain, tpm, "type") != "emulator" or _of(domain, tpm, "version") == "1.2"),
        "its firmware files are unknown. Name them in the XML, as <loader> and <nvram>": (
            _of(domain, "os", "firmware") == "efi" or has(firmware)
        )
        and not (domain.findtext(firmware) and has("os/nvram")),
        "its firmware is not in raw files": "qcow2"
        in (_of(domain, "os/loader", "format"), _of(domain, "os/nvram", "format")),
    }
    return next((problem for problem, present in problems.items() if present), None)


def _of(parent: Element, path: str, attribute: str) -> str:
    element = parent.find(path)
    return "" if element is None else element.get(attribute, "")


def _boot_order(disk: Element) -> int:
    return int(_of(disk, "boot", "order") or 1000)


def _tpm_folder(uri: str) -> Path:
    if urlsplit(uri).path == "/system":
        return Path("/var/lib/libvirt/swtpm")
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "libvirt", "qemu", "swtpm")


def _require_readable(file: Path) -> None:
    try:
        file.open("rb").close()
    except PermissionError as error:
        closed = " ".join(shlex.quote(str(path)) for path in file.parents if not os.access(path, os.X_OK))
        grant = f"sudo setfacl -m u:{os.geteuid()}:rX {shlex.quote(str(file))} {closed}".rstrip()
        raise BadTemplate(f"{file} can't be read by this account. Allow it with `{grant}`.") from error
    except OSError as error:
        raise BadTemplate(
            f"{file} can't be read: {error.strerror}. Does the guest start? Start it once, and shut it down."
        ) from error


def _qemu_img(*arguments: str | Path, on_line: tools.Progress | None = None) -> None:
    try:
        tools.run("qemu-img", *arguments, on_line=on_line)
    except TemplateError as error:
        raise TemplateError(f"The guest's disk can't be copied. {error}") from error
