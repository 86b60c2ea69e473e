"""What a program did, whether a trapline run or another sandbox saw it."""

from pydantic import BaseModel


class Behaviour(BaseModel):
    """`None` means that the source could not observe it; an empty list, that it looked and saw none."""

    api_calls: dict[str, int] | None = None
    """Calls by bare API name. A name that was hooked but never called is present, as zero."""
    commands: list[str] | None = None
    """Command lines of the processes that the program started."""
    registry_written: list[str] | None = None
    """Values set or deleted and keys deleted, as `HKEY_...\\key\\value`."""
    files_written: list[str] | None = None
    files_deleted: list[str] | None = None
    files_renamed: list[tuple[str, str]] | None = None
    folders_listed: list[str] | None = None
    hosts: list[str] | None = None
    """Names looked up and addresses connected to."""
    urls: list[str] | None = None
    injected: list[str] | None = None
    """Calls that put code in another process."""
    services: list[str] | None = None
    """Services created."""
