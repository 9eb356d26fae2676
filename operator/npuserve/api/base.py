"""What every type here is built from."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, ClassVar, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    StrictBool,
    StrictInt,
    WithJsonSchema,
    model_validator,
)
from pydantic.alias_generators import to_camel, to_snake
from pydantic_core import PydanticCustomError

from npuserve_runtime.contract.durations import DURATION_PATTERN, parse_duration
from npuserve_runtime.contract.sizes import SIZE_PATTERN

Json = dict[str, Any]


@dataclass(frozen=True)
class Rule:
    """One check across fields, written twice: in CEL for the API server, in Python for us."""

    field: str
    message: str
    cel: str
    is_met: Callable[[Any], bool]

    @classmethod
    def not_both(cls, first: str, second: str) -> Self:
        attributes = to_snake(first), to_snake(second)
        return cls(
            second,
            f"set either {first} or {second}, not both",
            f"!(has(self.{first}) && has(self.{second}))",
            lambda block: not all(getattr(block, name) for name in attributes),
        )

    @classmethod
    def between(cls, field: str, least: str, most: str, *, is_optional: bool = False) -> Self:
        """For a duration."""

        def is_in_range(block: object) -> bool:
            seconds = parse_duration(getattr(block, to_snake(field)) or least)
            return parse_duration(least) <= seconds <= parse_duration(most)

        value = f"duration(self.{field})"
        cel = f"{value} >= duration('{least}') && {value} <= duration('{most}')"
        if is_optional:
            cel = f"!has(self.{field}) || ({cel})"
        return cls(field, f"{field} must be between {least} and {most}", cel, is_in_range)


def _add_rules(schema: Json, model: "type[ApiModel]") -> None:
    if model.rules:
        schema["x-kubernetes-validations"] = [
            {"rule": rule.cel, "message": rule.message, "fieldPath": f".{rule.field}"}
            for rule in model.rules
        ]


class ApiModel(BaseModel):
    """An object within a manifest. Docstrings become the text of `kubectl explain`."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        extra="forbid",
        frozen=True,
        use_attribute_docstrings=True,
        json_schema_extra=_add_rules,
    )

    rules: ClassVar[tuple[Rule, ...]] = ()

    @classmethod
    def from_json(cls, fields: object) -> Self:
        """Reads a manifest, where only the camelCase spellings count."""
        return cls.model_validate(fields, by_name=False)

    def to_json(self) -> Json:
        """Leaves defaults out, so that a field added later changes no revision's name."""
        return self.model_dump(mode="json", by_alias=True, exclude_defaults=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, fields: object) -> object:
        # The API server treats `key:` with no value as a key left out.
        if isinstance(fields, dict):
            return {key: value for key, value in fields.items() if value is not None}
        return fields

    @model_validator(mode="after")
    def _check_rules(self) -> Self:
        for rule in self.rules:
            if not rule.is_met(self):
                context = {"field": rule.field, "message": rule.message}
                raise PydanticCustomError("rule", "{message}", context)
        return self


class StoredModel(ApiModel):
    # Read from the cluster, where Kubernetes or a newer operator may have written further fields.
    model_config = ConfigDict(extra="ignore")


_DNS_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
DNS_SUBDOMAIN = rf"{_DNS_LABEL}(\.{_DNS_LABEL})*"
LABEL_NAME = r"[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?"
_QUANTITY = r"^[0-9]+(\.[0-9]+)?(m|k|[MGTPE]|[KMGTPE]i)?$"

Flag = StrictBool
Count = Annotated[StrictInt, Field(ge=0, le=100_000)]
PositiveCount = Annotated[StrictInt, Field(ge=1, le=1_000_000)]
Port = Annotated[StrictInt, Field(ge=1, le=65535)]
UnixId = Annotated[StrictInt, Field(ge=0, le=2**31 - 1)]
Text = Annotated[str, Field(max_length=4096)]
ShortText = Annotated[str, Field(min_length=1, max_length=253)]
DnsLabel = Annotated[str, Field(max_length=63, pattern=f"^{_DNS_LABEL}$")]
ObjectName = Annotated[str, Field(max_length=253, pattern=f"^{DNS_SUBDOMAIN}$")]
LabelKey = Annotated[str, Field(max_length=317, pattern=f"^({DNS_SUBDOMAIN}/)?{LABEL_NAME}$")]
LabelValue = Annotated[str, Field(max_length=63, pattern=f"^({LABEL_NAME})?$")]
Labels = Annotated[dict[str, LabelValue], Field(max_length=64)]
TextMap = Annotated[dict[str, Text], Field(max_length=64)]
Image = Annotated[str, Field(max_length=512, pattern=r"^[!-~]+$")]
AbsolutePath = Annotated[str, Field(max_length=1024, pattern=r"^/[^\t\n\f\r ]*$")]
Duration = Annotated[str, Field(max_length=32, pattern=DURATION_PATTERN)]
Size = Annotated[str, Field(max_length=32, pattern=SIZE_PATTERN)]
Moment = Annotated[datetime, Field(json_schema_extra={"maxLength": 40})]
Quantity = Annotated[
    Annotated[StrictInt, Field(ge=0, le=2**63 - 1)]
    | Annotated[str, Field(max_length=32, pattern=_QUANTITY)],
    WithJsonSchema(
        {"x-kubernetes-int-or-string": True, "pattern": _QUANTITY, "maxLength": 32, "minimum": 0}
    ),
]
AnyJson = Annotated[Any, WithJsonSchema({"x-kubernetes-preserve-unknown-fields": True})]


class NameRef(ApiModel):
    """An object in the model's namespace."""

    name: ObjectName
    """The object's name."""


class KeyRef(NameRef):
    """One key of an object in the model's namespace."""

    key: ShortText
    """The key within the object."""
