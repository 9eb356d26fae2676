"""What the CRDs let a tenant say at all. `tests/unit/api` checks the bounds of typed fields."""

import pytest

from npuserve.api.crds import all_crds
from tests.support.schemas import walk


@pytest.fixture(scope="module")
def fields():
    roots = {
        crd["spec"]["names"]["kind"]: version["schema"]["openAPIV3Schema"]
        for crd in all_crds()
        for version in crd["spec"]["versions"]
    }
    return dict(field for kind, root in roots.items() for field in walk(kind, root))


def test_a_number_or_string_has_a_bound(fields):
    either = [field for field in fields.values() if field.get("x-kubernetes-int-or-string")]
    assert either
    assert all("maxLength" in field for field in either)


def test_only_a_checks_json_is_free_in_form(fields):
    free = {path for path, f in fields.items() if f.get("x-kubernetes-preserve-unknown-fields")}
    checks = "InferenceModel.spec.rollout.checks[]"
    assert free == {f"{checks}.request", f"{checks}.expect"}


def test_only_a_gateway_and_a_caller_may_be_in_another_namespace(fields):
    assert {path for path in fields if "namespace" in path.lower()} == {
        "InferenceModel.spec.expose.httpRoute.gateway.namespace",
        "InferenceModel.spec.expose.networkPolicy.allow[].namespaceName",
    }


def test_a_class_belongs_to_no_namespace():
    scopes = {crd["spec"]["names"]["kind"]: crd["spec"]["scope"] for crd in all_crds()}
    assert scopes == {
        "InferenceModel": "Namespaced",
        "ModelPool": "Namespaced",
        "AcceleratorClass": "Cluster",
    }
