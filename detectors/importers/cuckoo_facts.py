"""As many of a file's facts as a Cuckoo 2 or CAPE report holds."""
# ruff: noqa: RUF012 (pydantic copies defaults)

import re
from typing import Annotated

from pydantic import AliasChoices, AliasPath, BeforeValidator, Field

from detectors.importers.cuckoo import Part
from detectors.traits.facts import MOST_RESOURCES, MOST_SECTIONS, FileFacts, Resource, Section
from detectors.traits.scan import scan_strings

Hex = Annotated[int, BeforeValidator(lambda value: int(value, 16) if isinstance(value, str) else value)]
# PEiD names compilers too.
PEID_PACKER = re.compile(r"pack|crypt|protect|compact|upx|mpress|themida|petite|fsg|mew", re.IGNORECASE)


class _Section(Part):
    name: str = ""
    size_of_data: Hex = 0
    virtual_size: Hex = 0
    entropy: float
    characteristics: str | None = None

    def fact(self) -> Section:
        flags = self.characteristics
        return Section(
            name=self.name,
            size=self.size_of_data,
            virtual_size=self.virtual_size,
            entropy=self.entropy,
            executable=None if flags is None else "MEM_EXECUTE" in flags,
            writable=None if flags is None else "MEM_WRITE" in flags,
        )


class _Resource(Part):
    name: str = ""
    size: Hex = 0
    filetype: str = ""
    entropy: float | None = None

    def fact(self) -> Resource:
        is_program = self.filetype.startswith("PE32")
        return Resource(type=self.name, size=self.size, entropy=self.entropy, is_program=is_program)


class _Function(Part):
    name: str = ""


class _Library(Part):
    dll: str = ""
    imports: list[_Function] = []


class _Pe(Part):
    sections: list[_Section] = Field([], validation_alias=AliasChoices("sections", "pe_sections"))
    resources: list[_Resource] = Field([], validation_alias=AliasChoices("resources", "pe_resources"))
    imports: list[_Library] | dict[str, _Library] = Field(
        [], validation_alias=AliasChoices("imports", "pe_imports")
    )
    signers: list[object] | None = Field(None, validation_alias=AliasChoices("digital_signers", "signature"))
    peid_signatures: list[str | list[str]] = []
    reported_checksum: Hex = 0
    actual_checksum: Hex = 0


def _in_file(name: str) -> AliasPath:
    return AliasPath("target", "file", name)


class Static(Part):
    # CAPE, CAPE before 2021, and Cuckoo 2.
    pe: _Pe | None = Field(
        None, validation_alias=AliasChoices(_in_file("pe"), AliasPath("static", "pe"), "static")
    )
    strings: list[str] | None = Field(None, validation_alias=AliasChoices("strings", _in_file("strings")))
    tlsh: str | None = Field(None, validation_alias=_in_file("tlsh"))

    def facts(self) -> FileFacts:
        pe = self.pe or _Pe.model_validate({})
        libraries = list(pe.imports.values()) if isinstance(pe.imports, dict) else pe.imports
        functions = [function.name for library in libraries for function in library.imports]
        facts = FileFacts(
            tlsh=self.tlsh, matches=scan_strings(self.strings + functions) if self.strings else {}
        )
        if not pe.sections:
            return facts
        facts.sections = [section.fact() for section in pe.sections[:MOST_SECTIONS]]
        largest = sorted(pe.resources, key=lambda resource: -resource.size)[:MOST_RESOURCES]
        facts.resources = [resource.fact() for resource in largest]
        facts.matches["packers"] = [str(name) for name in pe.peid_signatures if PEID_PACKER.search(str(name))]
        if all(library.dll.lower() != "mscoree.dll" for library in libraries):
            facts.imports = len(functions)
        if pe.reported_checksum and pe.actual_checksum:
            facts.wrong_checksum = pe.reported_checksum != pe.actual_checksum
        if pe.signers is not None:
            facts.signature = "unchecked" if pe.signers else "none"
        return facts
