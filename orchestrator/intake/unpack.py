"""Unpacking one archive and those in it, within limits. This runs only in a confined child."""

from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import IO, Any, NamedTuple

from orchestrator.intake.archive import Archive, Member, Unusable, archive_format, cause
from orchestrator.intake.files import LITTER
from orchestrator.intake.program import find_entry, pack, parts

MIB = 1 << 20
# Office Open XML, OpenDocument, Java and Android: zips that are opened or run as one file.
DOCUMENT_MARKS = (
    {"[Content_Types].xml"},
    {"mimetype", "META-INF/manifest.xml"},
    {"mimetype", "content.xml"},
    {"META-INF/MANIFEST.MF"},
    {"AndroidManifest.xml"},
)


class Found(NamedTuple):
    trail: list[str]
    """The members that lead to it. Empty for the submitted archive itself."""
    file: int | None = None
    """Its file's name in the folder. `None` for the submitted archive itself."""
    entry: str | None = None
    failure: str | None = None


def unpack(path: str, folder: str, passwords: list[str], entry: str | None, limits: dict[str, int]) -> Any:
    """Every sample and failure, as `Found`. Files in `folder` are named by number, never by the archive."""
    return list(_Unpacking(Path(folder), passwords, entry, limits).visit(Path(path), Found([])))


def _open(path: Path, file: IO[bytes], passwords: list[str]) -> Archive:
    # Importing a reader takes longer than unpacking most archives.
    if archive_format(path) == "zip":
        from orchestrator.intake.zip_archive import ZipArchive

        return ZipArchive(file, passwords)
    from orchestrator.intake.sevenzip_archive import SevenZipArchive

    return SevenZipArchive(file, passwords)


class _Unpacking:
    def __init__(self, folder: Path, passwords: list[str], entry: str | None, limits: dict[str, int]) -> None:
        self.folder, self.passwords, self.entry, self.limits = folder, passwords, entry, limits
        self.numbers = count()
        self.members = self.bytes = 0

    def path(self, number: int | None) -> Path:
        return self.folder / str(number)

    def visit(self, path: Path, found: Found) -> Iterator[Found]:
        if found.failure or not archive_format(path):
            yield found
            return
        try:
            with path.open("rb") as file:
                inside = self.contents(
                    _open(path, file, self.passwords), found, archive_format(path) == "zip"
                )
        except Exception as error:
            yield Found(found.trail, failure=str(error) if isinstance(error, Unusable) else cause(error))
            return
        if isinstance(inside, Found):
            yield inside
            return
        if found.file is not None:
            path.unlink()
        for member in inside:
            yield from self.visit(self.path(member.file), member)

    def contents(self, archive: Archive, found: Found, is_zip: bool) -> Found | list[Found]:
        """The one sample that the archive is, or its members, which may be archives in turn."""
        names = [member.name for member in archive.members]
        entries = find_entry(self.entry, names) if self.entry else []
        if is_zip and not entries and any(marks <= set(names) for marks in DOCUMENT_MARKS):
            return found
        if len(found.trail) >= self.limits["depth"]:
            raise Unusable(f"archives are nested deeper than the limit of {self.limits['depth']} (depth)")
        self.charge(archive.members)
        if entries:
            return self.program(archive, found, entries)
        if self.entry and len(_wanted(archive)) != 1:
            raise self.no_entry(names)
        inside = self.extract(archive, found)
        # Only an archive that wraps another may lack the entry.
        if self.entry and not (inside[0].failure or archive_format(self.path(inside[0].file))):
            raise self.no_entry(names)
        return inside

    def no_entry(self, names: list[str]) -> Unusable:
        held = ", ".join(repr(name[-80:]) for name in names[:5]) + (", ..." if len(names) > 5 else "")
        return Unusable(f"has no entry {self.entry!r}. It holds {held}")

    def charge(self, members: list[Member]) -> None:
        """Count an archive against the limits by its own list, before any of it is unpacked."""
        files, size = self.members + len(members), self.bytes + sum(member.size for member in members)
        if not members:
            raise Unusable("the archive is empty")
        if files > self.limits["members"]:
            raise Unusable(f"holds more files than the limit of {self.limits['members']} (members). Split it")
        if size > self.limits["unpacked_mb"] * MIB:
            raise Unusable(
                f"unpacks to a size over the limit of {self.limits['unpacked_mb']} MiB (unpacked_mb)"
            )
        self.members, self.bytes = files, size

    def refusal(self, member: Member) -> str | None:
        if member.is_link:
            return "is a link, not a file"
        if member.size == 0 and not self.entry:
            return "is empty"
        return too_large(member.size, self.limits["sample_mb"])

    def extract(self, archive: Archive, found: Found) -> list[Found]:
        wanted = _wanted(archive)
        if not wanted:
            raise Unusable("the archive is empty")
        refused = {index: self.refusal(member) for index, member in wanted.items()}
        numbers = {index: next(self.numbers) for index in wanted if not refused[index]}
        failed = archive.extract({index: self.path(n) for index, n in numbers.items()}) if numbers else {}
        if len(failed) == len(numbers) and len(set(failed.values())) == 1:
            raise Unusable(failed.popitem()[1])
        return [
            Found([*found.trail, member.name[-1000:]], numbers.get(i), failure=refused[i] or failed.get(i))
            for i, member in wanted.items()
        ]

    def program(self, archive: Archive, found: Found, entries: list[int]) -> Found:
        wanted = _wanted(archive)
        if len(entries) > 1:
            raise Unusable(f"{len(entries)} files match the entry {self.entry!r}. Give its whole path")
        if not archive.members[entries[0]].size:
            raise Unusable(f"the entry {self.entry!r} is empty")
        if failure := too_large(sum(member.size for member in wanted.values()), self.limits["sample_mb"]):
            raise Unusable(failure)
        inside = self.extract(archive, found)
        for member in inside:
            if member.failure:
                raise Unusable(f"{member.trail[-1]}: {member.failure}")
        files = [
            (member.name, self.path(got.file)) for member, got in zip(wanted.values(), inside, strict=True)
        ]
        number = next(self.numbers)
        return Found(found.trail, number, pack(files, list(wanted).index(entries[0]), self.path(number)))


def _wanted(archive: Archive) -> dict[int, Member]:
    """Members by position, without the shadow that macOS adds for each file."""
    return {i: member for i, member in enumerate(archive.members) if LITTER.isdisjoint(parts(member.name))}


def too_large(size: int, sample_mb: int) -> str | None:
    if size > sample_mb * MIB:
        return f"is too large: its size of {size:,} bytes is over the limit of {sample_mb} MiB (sample_mb)"
    return None
