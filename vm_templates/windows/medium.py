"""The disc that goes in beside the Windows ISO: the answer file, and OpenSSH with the script that installs it."""

import hashlib
import urllib.request
from http.client import HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory

import jinja2

from vm_templates import tools
from vm_templates.errors import BadTemplate, TemplateError
from vm_templates.windows.iso import Edition
from vm_templates.windows.office import SYSTEM_MB, Owner

# Microsoft's own release, with the hash that its winget catalogue gives. An ISO holds no SSH server.
OPENSSH = (
    "https://github.com/PowerShell/Win32-OpenSSH/releases/download/v9.5.0.0p1-Beta/OpenSSH-Win64-v9.5.0.0.msi"
)
OPENSSH_SHA256 = "6333f5b38313360a2c960ea7afa3086002f479bad663f20f92a4889063fe925c"
MSI_SIGNATURE = bytes.fromhex("d0cf11e0a1b11ae1")
_MOST_BYTES = 64 << 20
_HERE = Path(__file__).parent


def openssh(given: Path | None, cache: Path) -> bytes:
    """The installer: the user's file, or else the pinned release, which is fetched once."""
    if given:
        with given.open("rb") as file:
            content = file.read(_MOST_BYTES)
        if not content.startswith(MSI_SIGNATURE) or len(content) == _MOST_BYTES:
            raise BadTemplate(f"{given} is not OpenSSH's MSI installer. Use one such as {OPENSSH}.")
        return content
    kept = cache / f"openssh-{OPENSSH_SHA256[:12]}.msi"
    if kept.exists() and _is_pinned(content := kept.read_bytes()):
        return content
    advice = "Download it elsewhere, and give it with --openssh FILE."
    try:
        with urllib.request.urlopen(OPENSSH, timeout=60) as response:
            content = response.read(_MOST_BYTES)
    except (OSError, HTTPException) as error:
        raise TemplateError(f"Could not fetch {OPENSSH}: {error}. {advice}") from error
    if not _is_pinned(content):
        raise TemplateError(f"What came from {OPENSSH} does not have the SHA-256 {OPENSSH_SHA256}. {advice}")
    cache.mkdir(parents=True, exist_ok=True, mode=0o700)
    kept.write_bytes(content)
    return content


def _is_pinned(content: bytes) -> bool:
    return hashlib.sha256(content).hexdigest() == OPENSSH_SHA256


def answer_file(edition: Edition, key: str | None, owner: Owner) -> str:
    form = jinja2.Template(
        (_HERE / "autounattend.xml").read_text(),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    return form.render(edition=edition, key=key, owner=owner, system_mb=SYSTEM_MB)


def write_disc(disc: Path, answers: str, installer: bytes) -> None:
    with TemporaryDirectory(dir=disc.parent) as folder:
        Path(folder, "openssh.msi").write_bytes(installer)
        Path(folder, "Autounattend.xml").write_text(answers, "utf-8", newline="\r\n")
        # cmd.exe can miss a label in a script whose lines end in LF alone.
        Path(folder, "first-logon.cmd").write_text((_HERE / "first-logon.cmd").read_text(), newline="\r\n")
        tools.run("xorriso", "-as", "mkisofs", "-quiet", "-J", "-V", "SETUP", "-o", disc, folder)
