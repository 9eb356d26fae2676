"""What every report is built from."""

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from npuserve.api.base import Json


class Report(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True, frozen=True)

    def to_json(self) -> Json:
        """With every field, so that a script need not ask whether one is there."""
        return self.model_dump(mode="json", by_alias=True)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def listed(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
