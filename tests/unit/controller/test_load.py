from datetime import UTC, datetime, timedelta

import pytest

from npuserve.api.autoscaling import LoadMetrics
from npuserve.controller.load import Counts, LoadMeter
from npuserve.controller.load.page import parse_metrics
from npuserve.render.runtimes.base import OUR_METRICS

START = datetime(2030, 1, 1, tzinfo=UTC)
NAMED = LoadMetrics(in_flight="jobs_active", requests="jobs_total")


def measured(*readings):
    meter = LoadMeter()
    for number, counts in enumerate(readings):
        meter.record({"pod": counts}, START + timedelta(seconds=2 * number), timedelta(seconds=10))
    return meter.load


@pytest.mark.parametrize(
    ("counts", "concurrency"),
    [
        pytest.param(Counts(7, 100, 50), 7, id="the gauge"),
        pytest.param(Counts(0, 1100, 58), 4, id="short requests that the gauge missed"),
        pytest.param(Counts(0, 101, 110), 1, id="one request that took a minute"),
        pytest.param(Counts(0, 0, 0), 0, id="a server that restarted"),
    ],
)
def test_concurrency(counts, concurrency):
    assert measured(Counts(0, 100, 50), counts).samples[-1].concurrency == concurrency


def test_the_history_is_bounded():
    assert len(measured(*[Counts(0, 0, 0)] * 100).samples) == 6


@pytest.mark.parametrize(
    ("text", "counts"),
    [
        ('jobs_active{a="1"} 2\njobs_active{a="2"} 3\njobs_active_max 9\njobs_total 8', (5, 8, 0)),
        ("# TYPE jobs_total counter\njobs_total 8\njobs_active 0", (0, 8, 0)),
        pytest.param("npuserve_requests_in_flight 2", (2, 0, 0), id="a built-in fallback"),
        ("jobs_active 0", None),
        ("jobs_active NaN\njobs_total 8", None),
        ("other 1", None),
    ],
)
def test_a_named_metric_that_is_missing_is_not_taken_for_zero(text, counts):
    assert parse_metrics(text, OUR_METRICS, NAMED).counts == (counts and Counts(*counts))
