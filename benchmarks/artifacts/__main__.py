"""Measures the tables of docs/benchmarks/artifacts.md. Needs 25 GiB of free disk."""

import argparse
import hashlib
import json
import os
import random
import shutil
import statistics
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks.artifacts.clients import Client, Runner, boto3_one_by_one, npuserve, rclone
from benchmarks.artifacts.delay_proxy import delay_proxy
from benchmarks.report import Report, median_and_range
from hack.common import HackError, progress, reporting_errors
from npuserve_runtime.contract.digest import artifact_digest, folder_digest
from tests.support.node_cache import running_node_cache
from tests.support.s3 import S3Server, running_s3

_GIB = 1 << 30
_DELAY_SECONDS = 0.02
_WORKLOADS = {"large": "1 GiB", "small": "1,000 files of 16 KiB"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=9, help="0 leaves the comparisons out")
    parser.add_argument("--memory-gib", type=int, default=10, help="0 leaves that run out")
    report = Report("artifacts", parser)
    options = report.options

    # The server and the proxy inherit the first half of the cores, and clients get the rest.
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, cores[: len(cores) // 2] or cores)
    with tempfile.TemporaryDirectory() as temporary, running_s3(Path(temporary)) as s3:
        bench = _Bench(s3, Path(temporary) / "out", options.runs)
        direct = Runner(s3.environment, s3.endpoint, set(cores[len(cores) // 2 :]))
        if options.runs:
            report.table("comparison", bench.comparisons(direct))
        report.table("node-cache", bench.cached_start(direct))
        if options.memory_gib:
            report.table("memory", bench.memory(direct, options.memory_gib))


class _Bench:
    def __init__(self, s3: S3Server, out: Path, runs: int) -> None:
        self._s3 = s3
        self._out = out
        self._runs = runs
        self._bucket = s3.new_bucket()
        progress("Uploading the workloads")
        generator = random.Random(0)
        contents = {
            "large": {"model.bin": b"".join(generator.randbytes(_GIB // 16) for _ in range(16))},
            "small": {f"{index:04}.bin": generator.randbytes(16 << 10) for index in range(1000)},
        }
        self._digests = {}
        for workload, files in contents.items():
            s3.put(self._bucket, {f"{workload}/{name}": data for name, data in files.items()})
            hashes = {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
            self._digests[workload] = artifact_digest(hashes, is_folder=True)

    def comparisons(self, direct: Runner) -> Iterator[str]:
        yield "| Workload | Added delay | npuserve, s | Peer | Peer, s | npuserve / peer |"
        yield "|---|---|--:|---|--:|--:|"
        yield from self._compare(direct, "large", "none", {"rclone": rclone})
        yield from self._compare(
            direct, "small", "none", {"boto3": boto3_one_by_one, "rclone": rclone}
        )
        with delay_proxy(self._s3.port, _DELAY_SECONDS) as proxy:
            delayed = replace(direct, endpoint=proxy.endpoint)
            for workload in _WORKLOADS:
                yield from self._compare(delayed, workload, "20 ms", {"rclone": rclone})

    def _compare(
        self, runner: Runner, workload: str, delay: str, peers: dict[str, Client]
    ) -> Iterator[str]:
        """Clients take turns, so that a slow spell of the machine falls on all of them."""
        clients = {"npuserve": npuserve, **peers}
        times: dict[str, list[float]] = {name: [] for name in clients}
        # An untimed run warms the server's cache and compiles the Python modules.
        self._time(runner, npuserve, workload)
        for _ in range(self._runs):
            for name, client in clients.items():
                times[name].append(self._time(runner, client, workload))
        for name in peers:
            ratio = statistics.median(times["npuserve"]) / statistics.median(times[name])
            ours, theirs = (median_and_range(times[each], 2) for each in ("npuserve", name))
            yield f"| {_WORKLOADS[workload]} | {delay} | {ours} | {name} | {theirs} | {ratio:.2f} |"

    def _time(self, runner: Runner, client: Client, workload: str) -> float:
        seconds = runner.seconds(client(f"{self._bucket}/{workload}/", self._out))
        if folder_digest(self._out) != self._digests[workload]:
            raise HackError(f"{client.__name__} fetched other bytes than were uploaded")
        shutil.rmtree(self._out)
        return seconds

    def cached_start(self, runner: Runner) -> Iterator[str]:
        yield "| Start with 1 GiB | Seconds | S3 requests |"
        yield "|---|--:|--:|"
        with delay_proxy(self._s3.port, 0) as proxy, running_node_cache("--size=2Gi") as cache:
            for start in ("First", "Cached"):
                request = {
                    "uri": f"s3://{self._bucket}/large/",
                    "digest": self._digests["large"],
                    "scratchDir": str(self._out),
                    "cacheDir": str(cache.publish("bench")),
                }
                proxy.requests = 0
                seconds = replace(runner, endpoint=proxy.endpoint).seconds(
                    [sys.executable, "-m", "npuserve_runtime", "fetch"],
                    NPUSERVE_ARTIFACT=json.dumps(request),
                )
                yield f"| {start} | {seconds:.2f} | {proxy.requests} |"
        shutil.rmtree(self._out)

    def memory(self, runner: Runner, gibibytes: int) -> Iterator[str]:
        progress(f"Making an object of {gibibytes} GiB")
        client, bucket, key = self._s3.client, self._bucket, "huge.bin"
        upload = client.create_multipart_upload(Bucket=bucket, Key=key)["UploadId"]
        tags = {
            number: client.upload_part_copy(
                Bucket=bucket,
                Key=key,
                UploadId=upload,
                PartNumber=number,
                CopySource=f"{bucket}/large/model.bin",
            )["CopyPartResult"]["ETag"]
            for number in range(1, gibibytes + 1)
        }
        client.complete_multipart_upload(
            Bucket=bucket,
            Key=key,
            UploadId=upload,
            MultipartUpload={"Parts": [{"PartNumber": n, "ETag": tag} for n, tag in tags.items()]},
        )
        peak = runner.peak_rss_mib(npuserve(f"{bucket}/{key}", self._out))
        if (self._out / key).stat().st_size != gibibytes * _GIB:
            raise HackError("npuserve fetched another size than was uploaded")
        yield from ("| Artifact | Peak MiB |", "|---|--:|", f"| {gibibytes} GiB | {peak:.0f} |")


if __name__ == "__main__":
    with reporting_errors():
        main()
