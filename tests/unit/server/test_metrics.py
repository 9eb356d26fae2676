"""Our own server and a user's application export the same request metrics."""

import pytest
from prometheus_client import CollectorRegistry

from npuserve_runtime.contract.config import ServingConfig
from npuserve_runtime.metrics import ApplicationMetrics
from npuserve_runtime.server.core.service import InferenceService
from npuserve_runtime.server.metrics import ServiceCollector
from tests.support import tiny_models


def series(families):
    """Each value by its name and labels. An application has no version, so that one is emptied."""
    return {
        (sample.name, frozenset(sample.labels.items() - {("version", "1")} | {("version", "")})): (
            sample.value
        )
        for family in families
        for sample in family.samples
        if sample.name.startswith("npuserve_request") and not sample.name.endswith("_created")
    }


@pytest.mark.parametrize(
    ("status", "outcome"),
    [
        (200, "success"),
        (304, "success"),
        (400, "client_error"),
        (499, "client_error"),
        (500, "server_error"),
        (501, "client_error"),
        (503, "server_error"),
    ],
)
async def test_both_count_an_answer_alike(tmp_path, status, outcome):
    service = InferenceService(ServingConfig(model_name="m"))
    service.load(tiny_models.affine(tmp_path / "model.onnx"))
    service.find("m").requests.record(status, 0.012, {})
    registry = CollectorRegistry()
    ApplicationMetrics("m", registry).record(status, 0.012)
    ours = series(ServiceCollector(service).collect())
    await service.close()

    assert ours == series(registry.collect())
    labels = {"model": "m", "version": "", "outcome": outcome}
    assert ours["npuserve_requests_total", frozenset(labels.items())] == 1


def test_an_applications_408_is_its_own_timeout():
    registry = CollectorRegistry()
    ApplicationMetrics("m", registry).record(408, 1)
    labels = {"model": "m", "version": "", "outcome": "server_error"}
    assert registry.get_sample_value("npuserve_requests_total", labels) == 1
