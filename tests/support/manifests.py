from npuserve.api import API_VERSION
from npuserve.api.artifact import ResolvedArtifact
from npuserve.api.model import InferenceModel
from npuserve.render.revision import render_revision
from npuserve.render.variants import variants_of
from npuserve.settings import Settings

DIGEST = f"sha256:{'0' * 64}"


def inference_model(name="m", **spec):
    spec = {"artifact": {"uri": "s3://models/m/"}} | spec
    manifest = {"apiVersion": API_VERSION, "kind": "InferenceModel", "metadata": {"name": name}}
    return InferenceModel.from_json(manifest | {"spec": spec})


def revision_of(model, classes=None, contents=None, **settings):
    variants = variants_of(model, classes or {})
    resolutions = [ResolvedArtifact(DIGEST, contents=contents)] * len(variants)
    return render_revision(variants, resolutions, None, Settings(**settings))
