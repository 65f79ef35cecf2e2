"""The base of every options class."""

from pydantic import BaseModel, ConfigDict


class Settings(BaseModel):
    """Immutable options that refuse unknown fields. A field's docstring is its manual entry."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        validate_default=True,  # or 40 and 40.0 would give a trial two keys
        use_attribute_docstrings=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
    )
