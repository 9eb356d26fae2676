"""Sends a model the same samples alone, padded and in mixed batches, and compares its answers."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle, islice

import numpy as np

from npuserve.cli.local.model import VerifyTarget
from npuserve.cli.local.samples import by_shape
from npuserve_runtime.backends.base import Arrays
from npuserve_runtime.contract.config import Lengths
from npuserve_runtime.contract.failure import CommandError
from npuserve_runtime.models.lengths import length_of, pad
from npuserve_runtime.models.rows.comparison import (
    Difference,
    Mixture,
    Tolerances,
    compare,
    mixed,
    mixtures,
    observations,
)

# Up to here every size is tried, since a server does not say which it was compiled for.
_EVERY_SIZE_UP_TO = 16
# Half of what a server takes by default.
_MAX_REQUEST_BYTES = 32 << 20
_MAX_AT_ONCE = 64


@dataclass(frozen=True)
class _Answer:
    sample: int
    outputs: Arrays
    # How it was asked, as in "sample 3 in a batch of 4".
    circumstance: str = ""


@dataclass(frozen=True)
class Finding:
    """The worst that one check saw of one output."""

    check: str
    output: str
    difference: Difference
    where: str


async def run_checks(
    target: VerifyTarget,
    samples: Sequence[Arrays],
    expected: Sequence[Arrays],
    tolerances: Tolerances,
) -> tuple[list[Finding], dict[str, str]]:
    """The findings, and the reason for each check that could not be made."""
    lengths = target.policy.lengths
    alone = [await target.infer(sample) for sample in samples]
    seen = [
        _Answer(index, _without_padding(outputs, expected[index], lengths))
        for index, outputs in enumerate(alone)
    ]
    findings, not_checked = _worst("reference", seen, expected, tolerances), {}
    if _distinct(samples):
        seen = await _in_batches(target, samples, _mixed_batches(target, samples))
        seen += [each async for each in _at_once(target, samples)]
        findings += _worst("batch-mates", seen, alone, tolerances)
    else:
        not_checked["batch-mates"] = "that takes two different samples"
    # Only the bucket and the amount of padding change: padding is copies of a row, too.
    copies = [(size % len(samples),) * size for size in _sizes(target, samples[0])]
    if seen := await _in_batches(target, samples, copies):
        findings += _worst("padding", seen, alone, tolerances)
    else:
        not_checked["padding"] = "the model takes one row at a time"
    if lengths:
        if seen := [each async for each in _at_every_length(target, samples, expected, lengths)]:
            findings += _worst("lengths", seen, expected, tolerances)
        else:
            not_checked["lengths"] = "no sample is shorter than the largest length"
    return findings, not_checked


def _mixed_batches(target: VerifyTarget, samples: Sequence[Arrays]) -> Iterator[Mixture]:
    groups = [group for group in by_shape(samples) if len(group) > 1]
    for size, group in zip(_sizes(target, samples[0]), cycle(groups)):
        chosen = islice(cycle(group), size, size + min(len(group), max(size, 2)))
        yield from mixtures(list(chosen), size)


async def _in_batches(
    target: VerifyTarget, samples: Sequence[Arrays], batches: Iterable[Mixture]
) -> list[_Answer]:
    return [
        _Answer(seen.sample, seen.outputs, f" in a batch of {len(mixture)}")
        for mixture in batches
        for seen in observations(mixture, await target.infer(mixed(samples, mixture)))
    ]


async def _at_once(target: VerifyTarget, samples: Sequence[Arrays]) -> AsyncIterator[_Answer]:
    """Here the server does the joining and the splitting."""
    policy = target.policy
    enough = max(2 * policy.max_batch_size, len(samples))
    at_once = min(enough, policy.max_queue_size or enough, _MAX_AT_ONCE)
    for first in range(0, len(samples), at_once):
        indices = [(first + offset) % len(samples) for offset in range(at_once)]
        answers = await asyncio.gather(*(target.infer(samples[index]) for index in indices))
        for index, outputs in zip(indices, answers, strict=True):
            yield _Answer(index, outputs, f" among {at_once} requests at once")


async def _at_every_length(
    target: VerifyTarget, samples: Sequence[Arrays], expected: Sequence[Arrays], lengths: Lengths
) -> AsyncIterator[_Answer]:
    """The reference saw each sample at its own length."""
    for index, sample in enumerate(samples):
        own = length_of(sample, lengths)
        for length in (size for size in lengths.buckets if size > own):
            outputs = await target.infer(pad(sample, lengths, length))
            cut = _without_padding(outputs, expected[index], lengths)
            yield _Answer(index, cut, f" padded from {own} to {length}")


def _without_padding(outputs: Arrays, expected: Arrays, lengths: Lengths | None) -> Arrays:
    """An output that the server does not trim is compared as far as the reference's goes."""
    cut = dict(outputs)
    for name, array in outputs.items() if lengths else ():
        if name in expected:
            shape = (1,) * (array.ndim - expected[name].ndim) + expected[name].shape
            cut[name] = array[tuple(map(slice, shape[: array.ndim]))]
    return cut


def _sizes(target: VerifyTarget, sample: Arrays) -> list[int]:
    policy = target.policy
    row_bytes = sum(
        sum(map(len, array.flat)) if array.dtype.hasobject else array.nbytes
        for array in sample.values()
    )
    limit = min(policy.max_batch_size, _MAX_REQUEST_BYTES // max(row_bytes, 1))
    powers = (2**power for power in range(limit.bit_length()))
    sizes = {*range(_EVERY_SIZE_UP_TO + 1), *powers, *policy.buckets, limit - 1, limit}
    return sorted(size for size in sizes if 2 <= size <= limit)


def _distinct(samples: Sequence[Arrays]) -> bool:
    first = samples[0]
    return any(not np.array_equal(each[name], first[name]) for each in samples for name in first)


def _worst(
    check: str, seen: Iterable[_Answer], expected: Sequence[Arrays], tolerances: Tolerances
) -> list[Finding]:
    findings: dict[str, list[Finding]] = {}
    for observation in seen:
        where = f"sample {observation.sample}{observation.circumstance}"
        for name, desired in expected[observation.sample].items():
            if name not in observation.outputs:
                raise CommandError(f"the answer to {where} has no output {name!r}")
            actual = observation.outputs[name]
            difference = compare(actual, desired, tolerances.of(name), tolerances.relative)
            findings.setdefault(name, []).append(Finding(check, name, difference, where))
    return [
        max(each, key=lambda finding: (not finding.difference.passed, finding.difference.largest))
        for each in findings.values()
    ]
