"""What the simulated user is told: a profile, and a sample's action script. Both are TOML."""

import tomllib
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from guest_agent.protocol import KEYS

BUILT_IN = {file.stem: file for file in sorted(Path(__file__).parent.glob("*.toml"))}
LONGEST = 64 << 10
Seconds = Annotated[float, Field(ge=0, le=3600)]
Site = Annotated[str, Field(pattern=r"^([a-z0-9-]{1,63}\.){1,8}[a-z]{2,63}$")]
Activity = Literal["mouse", "rest", "write", "browse", "download", "compress"]
T = TypeVar("T", bound="Table")


class Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _keys_in_any_case(cls, table: Any) -> Any:
        return _lower_keys(table)


class Profile(Table):
    weights: dict[Activity, Annotated[float, Field(ge=0, le=1e6)]]
    pause: tuple[Seconds, Seconds] = (0.8, 5)
    keys_per_second: float = Field(default=4, ge=0.5, le=50)
    archive_kb: int = Field(default=512, gt=0, le=1 << 16)
    sites: list[Site] = Field(default=["files.example.com", "intranet.example.org"], min_length=1)
    dialogs: bool = True

    @field_validator("weights", mode="before")
    @classmethod
    def _any_case(cls, weights: Any) -> Any:
        return _lower_keys(weights)

    @model_validator(mode="after")
    def _can_be_lived(self) -> Self:
        if not any(self.weights.values()):
            raise ValueError("at least one weight must be above 0")
        if self.pause[1] < max(self.pause[0], 0.05):
            raise ValueError("pause is [shortest, longest], and the longest is at least 0.05")
        return self


class Step(Table):
    window: str | None = None
    click: str | None = None
    click_at: tuple[Annotated[int, Field(ge=0, le=8192)], Annotated[int, Field(ge=0, le=8192)]] | None = None
    type: str | None = None
    keys: str | None = None
    wait: Seconds | None = None
    within: Seconds = 30

    @field_validator("keys")
    @classmethod
    def _known_keys(cls, chord: str) -> str:
        chord = "".join(chord.lower().split())
        if unknown := set(chord.split("+")) - KEYS.keys():
            raise ValueError(f"{min(unknown)!r} is no key. Write one chord, such as ctrl+s, enter or f5")
        return chord

    @model_validator(mode="after")
    def _does_one_thing(self) -> Self:
        if len(self.model_fields_set - {"within"}) != 1:
            raise ValueError("a step has exactly one of window, click, click_at, type, keys and wait")
        return self


class Script(Table):
    step: list[Step] = Field(min_length=1, max_length=1000)


@lru_cache(maxsize=16)
def profile(name_or_text: str) -> Profile:
    if "=" in name_or_text:
        return _parse(Profile, name_or_text)
    if name_or_text not in BUILT_IN:
        raise ValueError(f"it is neither a TOML profile nor one of {', '.join(BUILT_IN)}")
    return _parse(Profile, BUILT_IN[name_or_text].read_text())


def script(text: str) -> Script:
    return _parse(Script, text)


def _parse(kind: type[T], text: str) -> T:
    try:
        return kind.model_validate(tomllib.loads(text))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ValueError(f"it is not TOML: {error}") from error
    except ValidationError as error:
        first = error.errors()[0]
        place = " ".join(str(part + 1 if isinstance(part, int) else part) for part in first["loc"])
        raise ValueError(f"{place}: {first['msg'].removeprefix('Value error, ')}".lstrip(": ")) from error


def _lower_keys(table: Any) -> Any:
    if not isinstance(table, dict):
        return table
    if len(lower := {key.lower(): value for key, value in table.items()}) < len(table):
        raise ValueError("two keys differ only in letter case")
    return lower
