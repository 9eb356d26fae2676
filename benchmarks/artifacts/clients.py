"""The programs that are compared, and one timed run of any of them."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from hack.common import CACHE, HackError
from hack.tools import tool

Client = Callable[[str, Path], list[str]]

_BOTO3_ONE_BY_ONE = """
import os, sys, boto3
bucket, _, prefix = sys.argv[1].partition("/")
os.mkdir(sys.argv[2])
s3 = boto3.client("s3")
for page in s3.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix):
    for item in page["Contents"]:
        s3.download_file(bucket, item["Key"], f"{sys.argv[2]}/{os.path.basename(item['Key'])}")
"""
# A child of a large process inherits that size as its peak, so a small parent reports it.
_PEAK_MEMORY = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def npuserve(source: str, folder: Path) -> list[str]:
    return [str(Path(sys.executable).with_name("npuserve")), "fetch", f"s3://{source}", str(folder)]


def rclone(source: str, folder: Path) -> list[str]:
    remote = f":s3,provider=Minio,env_auth:{source}"
    return [str(tool("rclone")), "copy", "--config", os.devnull, remote, str(folder)]


def boto3_one_by_one(source: str, folder: Path) -> list[str]:
    return [sys.executable, "-c", _BOTO3_ONE_BY_ONE, source, str(folder)]


@dataclass(frozen=True)
class Runner:
    settings: Mapping[str, str]
    endpoint: str
    cores: set[int]

    def seconds(self, command: list[str], **variables: str) -> float:
        start = time.perf_counter()
        self._run(command, variables)
        return time.perf_counter() - start

    def peak_rss_mib(self, command: list[str]) -> float:
        return int(self._run([sys.executable, "-c", _PEAK_MEMORY, *command], {})) / 1024

    def _run(self, command: list[str], variables: Mapping[str, str]) -> str:
        environment = {
            **self.settings,
            **variables,
            "AWS_ENDPOINT_URL": self.endpoint,
            "RCLONE_S3_ENDPOINT": self.endpoint,
            "HOME": str(CACHE),
            # Compiled modules, as an installed package has.
            "PYTHONPYCACHEPREFIX": str(CACHE / "bytecode"),
        }
        pinned = ["taskset", "--cpu-list", ",".join(map(str, self.cores)), *command]
        result = subprocess.run(
            pinned, env={"PATH": os.defpath, **environment}, capture_output=True, text=True
        )
        if result.returncode:
            raise HackError(f"{command[0]} failed:\n{result.stderr}")
        return result.stdout
