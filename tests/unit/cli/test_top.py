"""The figures of `npuserve top`, and the holders that `npuserve status` lists."""

from datetime import UTC, datetime, timedelta

import pytest

from npuserve.cli import terminal
from npuserve.cli.cluster.inventory import inventory_of
from npuserve.cli.cluster.usage import usage_in
from npuserve.cli.commands.status.holders import holders_of
from npuserve.cli.commands.top.report import top_report
from npuserve.cli.commands.top.view import details
from tests.support.inventories import node, running_model

TRITON = "nv_inference_request_success{{model='m'}} {}\nnv_inference_pending_request_count 0\n"


def page(**figures):
    return "".join(f'npuserve_{name}{{model="m"}} {value}\n' for name, value in figures.items())


def top(*models, pages=None):
    """`pages` holds each pod's two pages, which are two seconds apart, by its name."""
    before, after = (
        {uid: usage_in(texts[index], 2 * index) for uid, texts in (pages or {}).items()}
        for index in (0, 1)
    )
    deployments, pods = [m.deployment for m in models], [pod for m in models for pod in m.pods]
    return top_report([m.body for m in models], deployments, pods, before, after, [])


def test_the_shares_are_of_what_happened_between_two_readings():
    first = page(instances=2, device_busy_seconds_total=100, rows_total=50, padded_rows_total=900)
    last = page(
        instances=2,
        device_busy_seconds_total=103,
        rows_total=80,
        padded_rows_total=910,
        queue_depth=4,
    )
    model = running_model("us/m", ["npu-1", "npu-1"], count=2)
    (row,) = top(model, pages={"m-0": (first, last), "m-1": (first, first)}).models
    assert (row.cards, row.busy, row.padding, row.queued) == ({"rbln-atom": 4}, 0.375, 0.25, 4)


@pytest.mark.parametrize(
    ("texts", "idle"),
    [
        ([page(idle_seconds=70), page(idle_seconds=400)], 70),
        ([page(idle_seconds=70), None], None),
        ([page(requests_in_flight=1), None], 0),
        ([TRITON.replace("'", '"').format(5)] * 2, None),
    ],
    ids=["the least", "one is unread", "one is busy", "Triton does not tell"],
)
def test_a_model_is_idle_only_as_long_as_every_pod_is(texts, idle):
    pages = {f"m-{number}": (text, text) for number, text in enumerate(texts) if text}
    (row,) = top(running_model("us/m", ["npu-1"] * 2), pages=pages).models
    assert (row.idle_seconds, row.busy, row.padding) == (idle, None, None)


def neighbours():
    since = (datetime.now(UTC) - timedelta(seconds=200)).isoformat()
    return [
        running_model("us/busy", ["npu-1"]),
        running_model("us/dozing", ["npu-1"], cards={"idleSince": since}),
        running_model("us/failing", ["npu-1"], cards={"failingPods": ["failing-0"]}),
        running_model("us/forgotten", ["npu-1", "npu-2"]),
        running_model("us/scaled", ["npu-2"] * 3, spare=2),
    ]


PAGES = {f"forgotten-{n}": (page(idle_seconds=9000),) * 2 for n in (0, 1)}


def test_it_ends_with_what_could_be_reclaimed(capsys):
    report = top(*neighbours(), pages=PAGES)
    assert [(each.name, each.cards, each.why, each.gives_way) for each in report.reclaimable] == [
        ("dozing", 1, "Idle", True),
        ("failing", 1, "Failing", True),
        ("forgotten", 2, "Idle", False),
        ("scaled", 2, "Spare", True),
    ]
    terminal.show(*details(report, with_namespaces=True))
    headline, *lines = capsys.readouterr().out.splitlines()[-5:]
    assert headline == "The models hold 8 cards, of which 6 could be reclaimed:"
    assert lines[2].split()[:3] == ["us/forgotten", "2", "cards"]
    assert "yieldAfter" in lines[2]


def test_status_lists_every_holder_with_the_failing_and_the_idle_first():
    models = neighbours()
    pods = [pod for each in models for pod in each.pods]
    inventory = inventory_of([node("npu-1", 4), node("npu-2", 4)], pods)
    usage = {uid: usage_in(texts[0], 0) for uid, texts in PAGES.items()}
    bodies = [each.body for each in models]
    holders = holders_of(inventory.capacities.values(), inventory, bodies, lambda _: usage)
    assert [(each.holder, each.cards, each.nodes) for each in holders] == [
        ("us/failing", 1, ["npu-1"]),
        ("us/forgotten", 2, ["npu-1", "npu-2"]),
        ("us/dozing", 1, ["npu-1"]),
        ("us/busy", 1, ["npu-1"]),
        ("us/scaled", 3, ["npu-2"]),
    ]
