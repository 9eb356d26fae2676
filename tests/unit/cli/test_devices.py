from npuserve.accelerators import shipped_classes
from npuserve.cli import terminal
from npuserve.cli.cluster.inventory import dra_devices, inventory_of
from npuserve.cli.commands.devices.report import details, devices_report
from tests.support.inventories import container, node, pod

LABELS = {
    "rebellions.ai/npu.product": "RBLN-CA22",
    "rebellions.ai/driver-version.major": "1",
    "rebellions.ai/driver-version.minor": "2",
    "rebellions.ai/driver-version.patch": "92",
}


def devices(*arguments, **options):
    return devices_report(inventory_of(*arguments, **options), shipped_classes(), [])


def test_the_table_shows_each_nodes_cards_and_their_holders(capsys):
    nodes = [
        node("npu-1", 8, healthy=7, labels=LABELS),
        node("npu-2", 2, unschedulable=True),
        node("odd-1", 1, resource="acme.com/npu"),
        node("was-npu", 0),
    ]
    pods = [
        pod("team-a/bert", "npu-1"),
        pod("team-a/bert", "npu-1"),
        pod("pod:lab/[bold]notebook", "npu-1", 2),
        pod("team-a/done", "npu-1", phase="Succeeded"),
        pod("team-a/waiting", None),
    ]
    terminal.show(*details(devices(nodes, pods)))
    assert [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()] == [
        "NODE CLASS PRODUCT DRIVER TOTAL FREE HELD BY",
        "npu-1 rbln-atom RBLN-CA22 1.2.92 8 (1 unhealthy) 3"
        " pod lab/[bold]notebook (2), team-a/bert (2)",
        "npu-2 (Cordoned) rbln-atom - - 2 2 -",
        "odd-1 acme.com/npu (no class) - - 1 1 -",
        "",
        "No class matches acme.com/npu. Create an AcceleratorClass, or give the resource's name"
        " as accelerator.type.",
    ]


def test_init_containers_count_as_the_scheduler_counts_them():
    def held(*init_containers):
        pods = [pod("a/b", "n", 1, initContainers=list(init_containers))]
        return 8 - devices([node("n", 8)], pods).devices[0].free

    assert held(container(3), container(2)) == 3
    assert held(container(2, restartPolicy="Always")) == 3
    assert held(container(2, restartPolicy="Always"), container(4)) == 6


def test_free_cards_are_unknown_to_a_caller_who_sees_only_some_pods():
    assert devices([node("n", 2)], [], sees_every_pod=False).devices[0].free is None


def test_dra_devices_are_counted_from_the_newest_slices_and_their_claims():
    def resource_slice(generation, count):
        pool = {"name": "p", "generation": generation}
        boards = [{"name": f"board-{n}"} for n in range(count)]
        return {"spec": {"driver": "tt.io", "nodeName": "n", "pool": pool, "devices": boards}}

    device_class = {
        "metadata": {"name": "tenstorrent.com"},
        "spec": {"selectors": [{"cel": {"expression": 'device.driver == "tt.io"'}}]},
    }
    results = [{"driver": "tt.io", "pool": "p", "device": "board-0"}]
    claim = {
        "metadata": {"name": "claim", "namespace": "a"},
        "status": {"allocation": {"devices": {"results": results}}, "reservedFor": [{"uid": "b"}]},
    }
    pods = [pod("a/b", "n", 0)]
    slices = [resource_slice(2, 4), resource_slice(1, 3)]
    (found,) = devices(
        [node("n", 0)], pods, dra_devices(slices, [device_class], [claim], pods)
    ).devices
    assert (found.classes, found.total, found.free) == (["tenstorrent"], 4, 3)
    assert [holder.model for holder in found.holders] == ["b"]
