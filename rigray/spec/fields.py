"""The base class of all specs, and the field types that they share."""

import math
import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, AliasChoices, AliasGenerator, BaseModel, BeforeValidator, ConfigDict, Field
from pydantic.alias_generators import to_camel
from pydantic.json_schema import WithJsonSchema

from rigray.spec.schemas import expand_schema
from rigray.spec.units import parse_duration, parse_rate

SERVERS_OWN = ("v1", "healthz", "readyz", "openapi.json", "metrics", "workbench")


def _free_path(path: str) -> str:
    if path.split("/")[1] in SERVERS_OWN:
        raise ValueError(f"the path {path} is the server's own. Use another, such as /api/ask or /hooks/orders")
    return path


ServedPath = Annotated[str, Field(pattern=r"^(/[\w.~-]+)+/?$"), AfterValidator(_free_path)]


class Spec(BaseModel):
    """A part of a topology as its author writes it. Unknown keys are errors, and camelCase is accepted."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        defer_build=True,
        alias_generator=AliasGenerator(validation_alias=lambda name: AliasChoices(name, to_camel(name))),
    )


class ServiceSpec(Spec):
    """The base of what nodes reach out to: a model, a tool or a memory."""

    def needs(self) -> dict[str, list[str]]:
        """Name, by section, the other entries that this one can turn to, such as a fallback model."""
        return {}

    def rates(self, name: str) -> dict[str, str]:
        """Give its rate limits, such as `100/min`, by the name that `ctx.permit` is given."""
        return {}


def _identifier(name: str) -> str:
    if not re.fullmatch(r"\w[\w-]{0,99}", name):
        raise ValueError(f"{name!r} cannot be an id: use up to 100 letters, digits, _ and -")
    return name


def _rate(text: str) -> str:
    parse_rate(text)
    return text


def _number_as_text(given: object) -> object:
    return str(given) if type(given) in (int, float) else given


def _not_boolean(given: object) -> object:
    if isinstance(given, bool) or (isinstance(given, float) and not math.isfinite(given)):
        raise ValueError(f"expected a number, not {str(given).lower()}")
    return given


def _boolean(given: object) -> object:
    if isinstance(given, bool):
        return given
    if given in ("true", "false"):  # from a variable
        return given == "true"
    raise ValueError(f"expected true or false, not {given!r}")


Text = Annotated[str, BeforeValidator(_number_as_text)]
Identifier = Annotated[Text, AfterValidator(_identifier)]
Flag = Annotated[bool, BeforeValidator(_boolean)]
Count = Annotated[int, Field(ge=0, le=10**12), BeforeValidator(_not_boolean)]
Positive = Annotated[int, Field(ge=1, le=10**12), BeforeValidator(_not_boolean)]
Number = Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(_not_boolean)]
Duration = Annotated[float, BeforeValidator(parse_duration), WithJsonSchema({"type": ["string", "number"]})]
Rate = Annotated[str, AfterValidator(_rate)]
Schema = Annotated[
    dict[str, Any], BeforeValidator(expand_schema), WithJsonSchema({"type": ["object", "string", "array"]})
]
Effect = Literal["none", "idempotent", "once"]
