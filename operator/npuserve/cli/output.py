"""`-o json` and `-o yaml`."""

import json
import sys

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from npuserve.api.base import Json
from npuserve.cli.manifests.dialect import to_yaml


class OutputModel(BaseModel):
    """Its fields, in camelCase, are the keys that users' scripts read."""

    model_config = ConfigDict(
        alias_generator=to_camel, validate_by_name=True, from_attributes=True, frozen=True
    )

    def to_json(self) -> Json:
        """With every field, so that a script need not ask whether one is there."""
        return self.model_dump(mode="json", by_alias=True)


def print_data(data: Json, output: str, *, in_stream: bool = False) -> None:
    if in_stream and output == "yaml":
        print("---")
    sys.stdout.write(to_yaml(data) if output == "yaml" else json.dumps(data, indent=2) + "\n")
    sys.stdout.flush()
