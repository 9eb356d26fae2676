import pytest
import yaml

from hack.common import ROOT
from npuserve.cli.manifests import load_models
from tests.support.cli import HEAD, npuserve, report

DIGEST = "sha256:" + "ab" * 32
EXAMPLES = sorted(
    file
    for file in (ROOT / "examples").rglob("*.yaml")
    if "\nkind: InferenceModel\n" in file.read_text()
)


def rendered(spec, *flags):
    return report("render", "-f", "-", *flags, stdin=f"{HEAD}spec: {spec}")["items"]


def test_every_example_is_valid():
    assert len(EXAMPLES) >= 5
    npuserve("validate", "--strict", "-f", ROOT / "examples")


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda file: f"{file.parent.name}/{file.name}")
def test_every_example_renders(example):
    kinds = {each["kind"] for each in report("render", "-f", example)["items"]}
    is_member = any(model.spec.pool for model in load_models(example))
    assert ({"Service"} if is_member else {"Deployment", "Service"}) <= kinds


def test_it_prints_every_object_that_a_model_may_become():
    objects = rendered(
        "{artifact: {uri: 's3://b/m'}, replicas: 3, accelerator: {type: rbln-atom},"
        " fallbacks: [{accelerator: {type: cpu}}], expose: {ingress: {host: m.example.com}}}",
        "-n",
        "team-a",
    )
    by_kind = {each["kind"]: each for each in objects}
    assert by_kind.keys() == {"Job", "Deployment", "PodDisruptionBudget", "Service", "Ingress"}
    assert [o["spec"]["replicas"] for o in objects if o["kind"] == "Deployment"] == [3, 0]
    assert by_kind["PodDisruptionBudget"]["spec"]["minAvailable"] == 2
    assert {each["metadata"]["namespace"] for each in objects} == {"team-a"}


def test_an_unknown_digest_is_marked_and_a_pinned_one_is_used(tmp_path):
    text = npuserve("render", "-f", "-", stdin=f"{HEAD}spec: {{artifact: {{uri: 's3://b/m'}}}}")
    assert text.stdout.startswith("# PLACEHOLDER stands for")
    assert "value: sha256:PLACEHOLDER" in text.stdout

    (tmp_path / "settings.yaml").write_text("{utilityImage: r/tools, images: {builtin: r/ours}}")
    pinned = f"{HEAD}spec: {{artifact: {{uri: 's3://b/m', digest: '{DIGEST}'}}}}"
    text = npuserve("render", "-f", "-", "--settings", tmp_path / "settings.yaml", stdin=pinned)
    assert "PLACEHOLDER" not in text.stdout
    assert [each["kind"] for each in yaml.safe_load_all(text.stdout)] == [
        "Deployment",
        "PodDisruptionBudget",
        "Service",
    ]


def test_text_that_kubectl_would_take_for_something_else_is_quoted():
    spec = "{artifact: {uri: 's3://b/m'}, pod: {labels: {a: 'y', b: '1e3'}}}"
    text = npuserve("render", "-f", "-", stdin=f"{HEAD}spec: {spec}").stdout
    assert "a: 'y'" in text
    assert "b: '1e3'" in text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{HEAD}spec: {{}}", "<stdin>:4: error: spec.artifact: this is required."),
        (
            f"{HEAD}spec: {{artifact: {{uri: 's3://b/m'}}, accelerator: {{type: rbln-atm}}}}",
            "Did you mean rbln-atom?",
        ),
        (
            HEAD.replace("m}", "m, namespace: b}") + "spec: {artifact: {uri: 's3://b/m'}}",
            "this is b, but -n says a",
        ),
    ],
)
def test_nothing_is_printed_for_a_manifest_that_cannot_be_rendered(text, message):
    result = npuserve("render", "-f", "-", "-n", "a", stdin=text, code=1)
    assert result.stdout == ""
    assert message in result.stderr


def test_routed_models_share_one_router():
    spec = "spec: {artifact: {uri: 's3://b/m'}, routing: {mode: LeastLoaded}}\n"
    manifests = f"{HEAD}{spec}---\n{HEAD.replace('name: m', 'name: other')}{spec}"
    objects = report("render", "-f", "-", stdin=manifests)["items"]
    router = {o["kind"]: o for o in objects if o["metadata"]["name"] == "npuserve-router"}
    routes = yaml.safe_load(router["ConfigMap"]["data"]["table.json"])["routes"]
    assert [route["served_name"] for route in routes] == ["m", "other"]
    pod = router["Deployment"]["spec"]["template"]["spec"]
    assert (pod["automountServiceAccountToken"], "serviceAccountName" in pod) == (False, False)
