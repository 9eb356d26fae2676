"""Decides whether a model is batched: only if its rows are declared or shown to be independent."""

import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace

from npuserve_runtime.models.findings import remembered
from npuserve_runtime.models.lengths import at_compiled_length
from npuserve_runtime.models.policy import BatchingPolicy
from npuserve_runtime.models.rows.hints import RowHints
from npuserve_runtime.models.rows.independence import (
    Experiment,
    Mixing,
    RowVerdict,
    Run,
    check_independence,
)
from npuserve_runtime.models.signature import Signature
from npuserve_runtime.models.synthetic_inputs import SyntheticInputs
from npuserve_runtime.models.warmup import WarmupSample

_TOPIC = "batching"
# The topic of a note that says why the model must not be served.
REFUSAL = "refusal"
# In seconds. A declared model need not be verified, so a slow one gets only the basic test.
_TIMEOUT_IF_DECLARED = 2.0


@dataclass(frozen=True)
class ServingMode:
    """One way to serve a loaded model."""

    signature: Signature
    policy: BatchingPolicy
    synthetic_inputs: SyntheticInputs
    samples: tuple[WarmupSample, ...]
    notes: Mapping[str, str] = field(default_factory=dict)

    def with_note(self, note: str) -> "ServingMode":
        return replace(self, notes={**self.notes, _TOPIC: note})


def resolve_batching(
    batched: ServingMode,
    unbatched: Callable[[], ServingMode] | None,
    run: Run,
    hints: RowHints,
    model_key: Hashable,
) -> ServingMode:
    """`unbatched` is None where the user declared the model batched."""
    policy = batched.policy
    # A handler's tensors leave the rows out, which declares them unless they are seen to change.
    is_inferred = unbatched is not None and not batched.synthetic_inputs.runs_user_code
    # The test takes many batches, for which a pool's other members would lose the card.
    verdict = remembered(("rows", model_key), lambda: _verdict(batched, run, hints, is_inferred))
    if verdict.mixing is Mixing.NONE:
        return batched.with_note(verdict.reason) if verdict.reason else batched

    since = f"since {verdict.reason}"
    whole = replace(batched, policy=replace(policy, max_request_rows=policy.max_batch_size))
    if unbatched and verdict.mixing is Mixing.OBSERVED:
        return unbatched().with_note(f"served unbatched, {since}")
    if unbatched and (is_inferred or verdict.mixing is Mixing.SUSPECTED):
        since += ". If its rows are independent, set batching.enabled: true"
        if not policy.buckets:
            return unbatched().with_note(f"served unbatched, {since}")
        # Unbatched, it would refuse all but full requests. Padding holds only a caller's own rows.
        alone = replace(whole, policy=replace(whole.policy, merge_requests=False))
        return alone.with_note(f"each request is padded and runs alone, {since}")
    shares_batches = policy.buckets or (policy.merge_requests and policy.max_batch_size > 1)
    if not shares_batches and (verdict.mixing is Mixing.OBSERVED or hints.warning):
        # That is safe as long as each request stays whole.
        return whole.with_note(f"requests must not share a batch, {since}")
    if verdict.mixing is not Mixing.OBSERVED:
        return batched.with_note(f"batched as declared, without proof, {since}")
    refusal = (
        f"the model is declared batched, but {verdict.reason}, so a caller could get"
        " another's answer. Set batching.enabled: false, and remove the batch sizes"
    )
    return replace(batched, notes={REFUSAL: refusal})


def _verdict(batched: ServingMode, run: Run, hints: RowHints, is_inferred: bool) -> RowVerdict:
    policy = batched.policy
    if is_inferred and hints.axis_warning and not policy.buckets:
        return RowVerdict(Mixing.UNVERIFIED, hints.axis_warning)
    timeout = math.inf if is_inferred else _TIMEOUT_IF_DECLARED
    given = [at_compiled_length(sample.row, policy.lengths) for sample in batched.samples]
    verdict = max(
        check_independence(Experiment(run, synthetic, policy, timeout), given, hints)
        for synthetic in batched.synthetic_inputs.variants()
    )
    if verdict.mixing <= Mixing.UNVERIFIED and hints.warning:
        return RowVerdict(Mixing.UNVERIFIED, hints.warning)
    return verdict
