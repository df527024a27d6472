"""The base of every request and parameter model."""

from itertools import islice
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetCoreSchemaHandler,
    model_validator,
)
from pydantic_core import CoreSchema

MAX_LISTED_ERRORS = 8


def check_text(text: str) -> str:
    """Postgres cannot store NUL."""
    if not text.strip() or "\0" in text:
        raise ValueError("must not be blank or contain a NUL character")
    return text


def _reject_boolean(value: object) -> object:
    """Pydantic would convert true to version 1."""
    if isinstance(value, bool):
        raise ValueError(f"must be a version's number or an alias, got {str(value).lower()}")
    return value


FreeText = Annotated[str, Field(max_length=10_000), AfterValidator(check_text)]
"""A note or comment."""
Selector = Annotated[
    Annotated[int, Field(ge=1, lt=10**9)] | Annotated[str, Field(min_length=1, max_length=100)],
    BeforeValidator(_reject_boolean),
]
"""A version's number, or an alias."""


def _enable_fail_fast(schema: Any) -> None:
    """Make every collection in the core `schema` stop at its first invalid item."""
    if isinstance(schema, dict):
        if schema.get("type") in ("list", "tuple", "set", "frozenset", "dict"):
            schema["fail_fast"] = True
        schema = [value for key, value in schema.items() if key not in ("default", "metadata")]
    if isinstance(schema, list | tuple):
        for child in schema:
            _enable_fail_fast(child)


class Strict(BaseModel):
    """Rejects unknown fields and non-finite numbers. Field docstrings reach the JSON Schema.

    An error costs far more time and memory than a valid value, so their number is bounded.
    """

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    @classmethod
    def __get_pydantic_core_schema__(
        cls, source: type[BaseModel], handler: GetCoreSchemaHandler, /
    ) -> CoreSchema:
        schema = handler(source)
        _enable_fail_fast(handler.resolve_ref_schema(schema))
        return schema

    @model_validator(mode="before")
    @classmethod
    def _truncate_unknown_fields(cls, data: Any) -> Any:
        """Each unknown field is an error. Some remain after truncation, so validation fails."""
        max_length = len(cls.model_fields) + MAX_LISTED_ERRORS
        if not isinstance(data, dict) or len(data) <= max_length:
            return data
        names = (field.alias or name for name, field in cls.model_fields.items())
        return dict(islice(data.items(), max_length)) | {n: data[n] for n in names if n in data}
