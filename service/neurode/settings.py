"""Server and worker settings. Each field is set by NEURODE_<NAME>."""

from typing import Annotated, Literal

from platformdirs import user_data_path
from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, SecretStr
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from neurode.errors import InvalidInput


def _create_default_database_url() -> str:
    directory = user_data_path("neurode")
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise InvalidInput(
            "invalid_database_url",
            f"Cannot create the data directory {directory}: {error.strerror}. "
            "Set NEURODE_DATABASE_URL to a database elsewhere.",
        ) from error
    return f"sqlite:///{directory / 'neurode.db'}"


def _split_commas(value: str | list[str]) -> list[str]:
    return [part.strip() for part in value.split(",")] if isinstance(value, str) else value


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="NEURODE_", env_ignore_empty=True, hide_input_in_errors=True
    )

    database_url: str = Field(default_factory=_create_default_database_url, repr=False)
    admin_key: SecretStr | None = None
    cors_origins: Annotated[list[str], NoDecode, BeforeValidator(_split_commas)] = []
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    cached_versions: PositiveInt = 200
    cached_bytes: PositiveInt = 2**29
    worker_timeout: PositiveFloat = 15.0
    """Seconds without a heartbeat after which a training process counts as dead."""
    checkpoint_seconds: PositiveFloat = 2.0
    """The minimum interval between a job's checkpoints."""
