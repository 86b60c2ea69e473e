"""Asks the user's libvirt about a guest. Nothing here changes one."""

import os
import re
import subprocess
from contextlib import suppress
from urllib.parse import urlsplit
from xml.etree.ElementTree import SubElement, fromstring, tostring

from vm_templates import tools
from vm_templates.errors import BadTemplate, TemplateError

_SECONDS = 60


def local_uri(given: str | None) -> str:
    """In full, so that it tells the system's daemon from a session's."""
    _require_local(given or os.environ.get("LIBVIRT_DEFAULT_URI", ""))
    _require_local(uri := _ask(given, "--readonly", "uri").strip())
    return uri


def require_off(uri: str, name: str) -> None:
    lines = _ask(uri, "--readonly", "dominfo", "--domain", name).splitlines()
    facts = {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}
    if facts["State"] != "shut off":
        raise BadTemplate(f"{name} is {facts['State']}, so a copy would be torn. Shut it down first.")
    if facts.get("Managed save") == "yes":
        raise BadTemplate(f"{name} was saved while it ran. Start it, and shut it down.")


def definition(uri: str, name: str) -> str:
    """The guest's XML, with its firmware files named."""
    domain = fromstring(_ask(uri, "--readonly", "dumpxml", "--inactive", "--domain", name))
    system = domain.find("os[@firmware='efi']")
    if system is not None and not system.findtext("loader"):
        # Before 9.2, libvirt chooses them anew at each start. It tells only a connection that could write.
        command = _ask(uri, "domxml-to-native", "qemu-argv", "--domain", name)
        files = re.findall(r'"filename":"([^"]+)","node-name":"libvirt-pflash[01]-storage"', command)
        for unnamed in (*system.findall("loader"), *system.findall("nvram")):
            system.remove(unnamed)
        secure = "yes" if "property=secure,value=on" in command else "no"
        for tag, file in zip(("loader", "nvram"), files, strict=False):
            SubElement(system, tag, type="pflash", secure=secure).text = file
    return tostring(domain, "unicode")


def _require_local(uri: str) -> None:
    if urlsplit(uri).hostname:
        raise BadTemplate("A guest's disks can't be read from another host. Adopt it there, and export it.")


def _ask(uri: str | None, *arguments: str) -> str:
    command = ("virsh", *(("--connect", uri) if uri else ()), *arguments)
    plain = os.environ | {"LC_ALL": "C.UTF-8", "LANGUAGE": ""}
    with tools.started(*command, stderr=subprocess.PIPE, errors="replace", env=plain) as process:
        with suppress(subprocess.TimeoutExpired):
            said, errors = process.communicate(timeout=_SECONDS)
            if process.returncode:
                raise BadTemplate(
                    f"libvirt at {uri or 'its default address'} says: {' '.join(errors.split())}\n"
                    "`virsh list --all` names the guests. virt-manager's need --connect qemu:///system."
                )
            return str(said)
        raise TemplateError(f"libvirt gave no answer in {_SECONDS} s.")
