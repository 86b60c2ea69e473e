"""The settings: `TRAPLINE_*` variables first, then `trapline.toml` in the home."""

import os
import tomllib
from pathlib import Path
from typing import Literal

from pydantic import Field, ValidationError
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict, SettingsError

from orchestrator.errors import BadInput
from orchestrator.intake.candidate import Limits
from workers.settings import LabSettings, Mode, default_home


class Settings(BaseSettings, LabSettings):
    model_config = SettingsConfigDict(
        env_prefix="TRAPLINE_", env_nested_delimiter="__", env_ignore_empty=True
    )

    timeout: float = Field(
        default=300, gt=0, description="Longest recording, in seconds, of runs that set none"
    )
    mode: Mode = Field(default="both", description="The mode of runs that set none")
    hooks: Literal["default", "full"] = Field(
        default="default", description="The hook set of runs that set none"
    )
    intake: Limits = Limits()

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        *_: object,
        **__: object,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return env_settings, init_settings


def load() -> Settings:
    file = Path(os.environ.get("TRAPLINE_HOME") or default_home()).expanduser() / "trapline.toml"
    try:
        written = tomllib.loads(file.read_text("utf-8-sig")) if file.exists() else {}
        return Settings(**written)
    except ValidationError as error:
        raise BadInput(f"A setting in {file} or a TRAPLINE_ variable is wrong. {explain(error)}") from error
    except (OSError, ValueError, SettingsError) as error:
        raise BadInput(f"The settings ({file}, TRAPLINE_ variables) can't be read: {error}") from error


def explain(error: ValidationError) -> str:
    return "; ".join(f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}" for problem in error.errors())
