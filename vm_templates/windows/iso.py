"""What a Windows ISO can install, read from the description that its install image carries."""

import re
import struct
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO
from xml.etree import ElementTree

from vm_templates import tools
from vm_templates.errors import BadTemplate

OLDEST_BUILD = 17763
"""Windows 10 1809. Provisioning needs its tar.exe."""
# Microsoft's published keys, which choose an edition and activate nothing. The first that an ISO has is the default.
GENERIC_KEYS = {
    "Professional": "W269N-WFGWX-YVC9B-4J6C9-T83GX",
    "Enterprise": "NPPR9-FWDCX-D2C8J-H872K-2YT43",
    "Education": "NW6C2-QMPVW-D7KKK-3GKT6-VCFB2",
    "EnterpriseS": "M7XTQ-FN8P6-TTKYV-9D4CC-J462D",
    "IoTEnterpriseS": "KBN8V-HFGQ4-MGXVD-347P6-PDQGT",
    "ProfessionalWorkstation": "NRG8B-VKK3Q-CXVCJ-9G2XF-6Q84J",
    "ProfessionalEducation": "6TP4R-GNPTD-KYYHQ-7B7DP-J447Y",
    "ProfessionalN": "MH37W-N47XK-V7XM9-C7227-GCQG9",
    "EnterpriseN": "DPH2V-TTNVB-4X9Q3-TJR4H-KHJW4",
    "EducationN": "2WH4N-8QGBV-H22JP-CT43Q-MDWWJ",
    "EnterpriseSN": "92NFX-8DJQP-P6BBQ-THF9C-7CG2H",
    "Core": "YTMG3-N6DKC-DKB77-7M9GH-8HVX7",
    "CoreN": "4CPRK-NM3K3-X6XXQ-RXX86-WXCHW",
    "CoreSingleLanguage": "BT79Q-G7N6G-PGBYW-4YWX6-6F4BT",
}
_IMAGES = ("sources/install.wim", "sources/install.esd", "sources/install.swm")
_HEADER = struct.Struct("<8s64xQQ")  # the signature, then the size and place of the description
_MOST_DESCRIPTION = 4 << 20
_X64 = "9"


@dataclass(frozen=True)
class Edition:
    index: int
    name: str
    id: str
    build: int
    language: str
    x64: bool
    for_desktops: bool

    @property
    def is_evaluation(self) -> bool:
        return "Eval" in self.id

    def key(self, given: str | None) -> str | None:
        """The product key for Setup. Evaluation editions carry their own."""
        if given and not re.fullmatch(r"[0-9A-Z]{5}(-[0-9A-Z]{5}){4}", given := given.strip().upper()):
            raise BadTemplate("A product key has five groups of five letters and digits, joined by hyphens.")
        if not (given or self.is_evaluation or self.id in GENERIC_KEYS):
            raise BadTemplate(f"Setup needs a key for {self.name}. Give one with --product-key.")
        return given or GENERIC_KEYS.get(self.id)


def choose(iso: Path, wanted: str | None) -> Edition:
    """`wanted` is an index, an edition's id, or its name with or without `Windows 11`."""
    offered = editions(iso)
    listing = "; ".join(f"{edition.index}: {edition.name}" for edition in offered)
    usable = [edition for edition in offered if edition.x64 and edition.for_desktops]
    usable = [edition for edition in usable if edition.build >= OLDEST_BUILD]
    if not usable:
        first = offered[0]
        raise BadTemplate(
            f"{iso} holds {first.name} (build {first.build}{'' if first.x64 else ', not x64'}). "
            "Use an x64 ISO of Windows 10 (1809 or later) or Windows 11."
        )
    if wanted is None:
        order = [*GENERIC_KEYS, *(edition.id for edition in usable)]
        return min(usable, key=lambda edition: order.index(edition.id))
    for edition in usable:
        names = str(edition.index), edition.id, edition.name, re.sub(r"^Windows \d+ ", "", edition.name)
        if wanted.strip().casefold() in map(str.casefold, names):
            return edition
    raise BadTemplate(f"{iso} has no usable edition {wanted!r}. It has {listing}.")


def editions(iso: Path) -> list[Edition]:
    extract = ("7z", "e", "-so", "-ssc-", "-pnone", "--", iso.absolute(), *_IMAGES)
    with tools.started(*extract, stderr=subprocess.DEVNULL) as process:
        assert process.stdout
        description = _description(process.stdout)
        process.kill()
    with suppress(ElementTree.ParseError, ValueError):
        if found := [_edition(image) for image in ElementTree.fromstring(description).iter("IMAGE")]:
            return found
    raise BadTemplate(
        f"{iso} is not a whole Windows ISO: it has no readable sources/install.wim or install.esd. "
        "Download the x64 ISO of Windows 10 or 11 from Microsoft, and compare its hash."
    )


def _description(image: IO[bytes]) -> bytes:
    signature, size, place = _HEADER.unpack(image.read(_HEADER.size).ljust(_HEADER.size))
    if signature != b"MSWIM\0\0\0":
        return b""
    ahead = place - _HEADER.size
    while ahead > 0 and (skipped := image.read(min(ahead, 1 << 20))):
        ahead -= len(skipped)
    return image.read(min(size & (1 << 56) - 1, _MOST_DESCRIPTION))  # the top byte holds flags


def _edition(image: ElementTree.Element) -> Edition:
    name = image.findtext("DISPLAYNAME") or image.findtext("NAME") or "an unnamed image"
    return Edition(
        index=int(image.get("INDEX", "")),
        name="".join(letter if letter.isprintable() else " " for letter in name[:100]),
        id=image.findtext("WINDOWS/EDITIONID", ""),
        build=int(image.findtext("WINDOWS/VERSION/BUILD", "0")),
        language=image.findtext("WINDOWS/LANGUAGES/DEFAULT") or "en-US",
        x64=image.findtext("WINDOWS/ARCH") == _X64,
        for_desktops=image.findtext("WINDOWS/INSTALLATIONTYPE") == "Client",
    )
