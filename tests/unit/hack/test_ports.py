import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from hack.common import ROOT, free_port, run


def test_processes_are_given_different_ports_that_no_connection_can_take():
    program = "from hack.common import free_port; print(*(free_port() for _ in range(200)))"
    with ThreadPoolExecutor() as pool:
        outputs = pool.map(lambda _: run(sys.executable, "-c", program, cwd=ROOT), range(3))
    ports = [int(word) for output in outputs for word in output.split()]
    lowest_ephemeral = int(Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split()[0])
    assert len({*ports, *(port + 1 for port in ports)}) == 1200
    assert max(ports) + 1 < lowest_ephemeral


def test_a_port_whose_neighbour_is_taken_is_passed_over(monkeypatch, tmp_path):
    taken, spare = free_port(), free_port()
    monkeypatch.setattr("hack.common.CACHE", tmp_path)
    monkeypatch.setattr("hack.common._PORTS", [taken, spare])
    with socket.create_server(("127.0.0.1", taken + 1)):
        assert [free_port(), free_port()] == [spare, spare]
