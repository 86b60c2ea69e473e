"""An ordinary office PC and its owner. Names and numbers differ with each build, so no list can know them."""

import secrets
import shutil
import string
import uuid
from dataclasses import dataclass, field
from pathlib import Path

from vm_templates import tools
from vm_templates.template import DISK, FIRMWARE, NVRAM, Drive, Hardware

MEMORY_MB, VCPUS = 4096, 2
DISK_BYTES = 256_060_514_304  # as "256 GB" drives have
SYSTEM_MB = 160_000
# Secure Boot is offered, as Windows 11 demands, and has no keys: so no ISO's certificate is too old or too new.
OVMF = {
    FIRMWARE: Path("/usr/share/OVMF/OVMF_CODE_4M.secboot.fd"),
    NVRAM: Path("/usr/share/OVMF/OVMF_VARS_4M.fd"),
}
_SURNAMES = "baker carter dixon ellis foster hughes jensen keller morgan novak porter reyes turner walsh"
_CAPITALS = string.ascii_uppercase + string.digits


def _random(letters: str, count: int) -> str:
    return "".join(secrets.choice(letters) for _ in range(count))


def new_password() -> str:
    """It meets any rule of complexity, and at 14 characters `net user` asks no question."""
    kinds = string.ascii_uppercase, string.ascii_lowercase, string.digits
    return "".join(_random(kind, 1) for kind in kinds) + _random("".join(kinds), 11)


@dataclass(frozen=True)
class Owner:
    user: str = field(default_factory=lambda: _random("acdejklmrst", 1) + secrets.choice(_SURNAMES.split()))
    computer: str = field(default_factory=lambda: f"DESKTOP-{_random(_CAPITALS, 7)}")
    password: str = field(default_factory=new_password, repr=False)


def new_pc(folder: Path) -> Hardware:
    """Put an empty disk and new firmware into `folder`. Windows has drivers for all of this hardware."""
    tools.run("qemu-img", "create", "-f", "qcow2", folder / DISK, str(DISK_BYTES))
    for name, source in OVMF.items():
        shutil.copyfile(source, folder / name)
    return Hardware(
        chipset="q35",
        uuid=uuid.uuid4(),
        uefi=True,
        smm=True,
        tpm="tpm-crb",
        drives=[Drive(bus="sata", serial=f"S4{_random(_CAPITALS, 13)}")],
        nic="e1000e",
        mac=f"00:1b:21:{secrets.token_bytes(3).hex(':')}",  # Intel's
    )
