from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from npuserve.cli import main
from tests.support.schemas import walk

ROOT = Path(__file__).parents[3]


@pytest.fixture(scope="module")
def schemas():
    crds = yaml.safe_load_all(CliRunner().invoke(main, ["crds"]).output)
    return {
        crd["spec"]["names"]["kind"]: crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
        for crd in crds
    }


def every_field(schemas):
    for kind, schema in schemas.items():
        for part in schema["properties"].keys() & {"spec", "status"}:
            yield from walk(f"{kind}.{part}", schema["properties"][part])


def test_every_string_list_and_map_has_a_bound(schemas):
    bounds = {"maxLength", "maxItems", "maxProperties", "enum", "properties"}
    sized = [
        (path, f)
        for path, f in every_field(schemas)
        if f.get("type") in ("string", "array", "object")
    ]
    assert len(sized) > 100
    assert [path for path, field in sized if not bounds & field.keys()] == []


def test_kubectl_explain_has_text_for_every_field(schemas):
    named = [(path, field) for path, field in every_field(schemas) if not path.endswith("[]")]
    assert [path for path, field in named if not field.get("description")] == []


def test_nothing_under_runtime_or_batching_has_a_default(schemas):
    defaulted = [path for path, field in every_field(schemas) if "default" in field]
    assert "InferenceModel.spec.replicas" in defaulted
    assert [path for path in defaulted if ".runtime" in path or ".batching" in path] == []


def test_the_operator_folder_does_not_shadow_the_standard_library():
    assert (ROOT / "operator/npuserve/__init__.py").exists()
    assert not (ROOT / "operator/__init__.py").exists()


def test_kubectl_get_shows_the_phase_only_in_the_wide_table():
    model_crd = next(yaml.safe_load_all(CliRunner().invoke(main, ["crds"]).output))
    columns = model_crd["spec"]["versions"][0]["additionalPrinterColumns"]
    assert {
        "name": "Phase",
        "type": "string",
        "jsonPath": ".status.phase",
        "priority": 1,
    } in columns
