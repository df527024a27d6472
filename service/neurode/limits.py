"""Input size limits. Each is set by NEURODE_MAX_<NAME>."""

from functools import cache

from pydantic import PositiveInt
from pydantic_settings import BaseSettings, SettingsConfigDict

from neurode.errors import TooLarge


class Limits(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="NEURODE_MAX_", env_ignore_empty=True)

    upload_bytes: PositiveInt = 2**30
    request_bytes: PositiveInt = 64 * 2**20
    learned_rows: PositiveInt = 100_000
    output_values: PositiveInt = 4_000_000
    simulated_rows: PositiveInt = 500_000
    simulated_values: PositiveInt = 50_000_000
    json_values: PositiveInt = 300_000
    nesting: PositiveInt = 32
    columns: PositiveInt = 10_000
    categories: PositiveInt = 10_000
    image_pixels: PositiveInt = 50_000_000
    weights: PositiveInt = 20_000_000
    queued_jobs: PositiveInt = 1_000


@cache
def get_limits() -> Limits:
    return Limits()


def check_limit(name: str, amount: int, subject: str, advice: str = "Send less") -> None:
    """Raise `TooLarge` if `amount` exceeds the limit `name`. `subject` begins the message."""
    maximum = getattr(get_limits(), name)
    if amount > maximum:
        raise TooLarge(
            "limit_exceeded",
            f"{subject} exceeds the limit of {maximum:,} {name.replace('_', ' ')}. "
            f"{advice}, or raise NEURODE_MAX_{name.upper()} on the server.",
        )
