"""Decides whether a model is batched: only if its rows are declared or shown to be independent."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from npuserve_runtime.models.lengths import at_compiled_length
from npuserve_runtime.models.policy import BatchingPolicy
from npuserve_runtime.models.probes import Probes
from npuserve_runtime.models.rows.hints import RowHints
from npuserve_runtime.models.rows.independence import Experiment, Rows, Run, Verdict, judge_rows
from npuserve_runtime.models.signature import Signature
from npuserve_runtime.models.triton_config.warmup_samples import WarmupSample

_TOPIC = "batching"
# The topic of a note that says why the model must not be served.
REFUSAL = "refusal"
# In seconds. A declared model needs no proof, so a slow one gets only the plainest test.
_PATIENCE_WITH_DECLARED = 2.0


@dataclass(frozen=True)
class Serving:
    """One way to serve a loaded model."""

    signature: Signature
    policy: BatchingPolicy
    probes: Probes
    samples: tuple[WarmupSample, ...]
    notes: Mapping[str, str] = field(default_factory=dict)

    def noting(self, note: str) -> "Serving":
        return replace(self, notes={**self.notes, _TOPIC: note})


def has_rows_to_prove(serving: Serving) -> bool:
    """A model that is compiled for one row only ever sees one."""
    return serving.signature.batched and serving.policy.buckets != (1,)


def resolve_batching(
    batched: Serving,
    unbatched: Callable[[], Serving] | None,
    run: Run,
    hints: RowHints,
) -> Serving:
    """`unbatched` is None where the user declared the model batched."""
    policy = batched.policy
    # A handler's tensors leave the rows out, which declares them unless they are seen to change.
    is_guessed = unbatched is not None and not batched.probes.runs_user_code
    verdict = _verdict(batched, run, hints, is_guessed)
    if verdict.rows is Rows.INDEPENDENT:
        return batched.noting(verdict.reason) if verdict.reason else batched

    since = f"since {verdict.reason}"
    whole = replace(batched, policy=replace(policy, max_request_rows=policy.max_batch_size))
    if unbatched and verdict.rows is Rows.MIXED:
        return unbatched().noting(f"served unbatched, {since}")
    if unbatched and (is_guessed or verdict.rows is Rows.SUSPECT):
        since += ". If its rows are independent, set batching.enabled: true"
        if not policy.buckets:
            return unbatched().noting(f"served unbatched, {since}")
        # Unbatched, it would refuse all but full requests. Padding holds only a caller's own rows.
        alone = replace(whole, policy=replace(whole.policy, merge_requests=False))
        return alone.noting(f"each request is padded and runs alone, {since}")
    requests_meet = policy.buckets or (policy.merge_requests and policy.max_batch_size > 1)
    if not requests_meet and (verdict.rows is Rows.MIXED or hints.doubt or hints.suspicion):
        # All is well as long as each request stays whole.
        return whole.noting(f"requests must not share a batch, {since}")
    if verdict.rows is not Rows.MIXED:
        return batched.noting(f"batched as declared, without proof, {since}")
    refusal = (
        f"the model is declared batched, but {verdict.reason}, so a caller could get"
        " another's answer. Set batching.enabled: false, and remove the batch sizes"
    )
    return replace(batched, notes={REFUSAL: refusal})


def _verdict(batched: Serving, run: Run, hints: RowHints, is_guessed: bool) -> Verdict:
    policy = batched.policy
    if is_guessed and hints.doubt and not policy.buckets:
        return Verdict(Rows.UNPROVEN, hints.doubt)
    patience = math.inf if is_guessed else _PATIENCE_WITH_DECLARED
    given = [at_compiled_length(sample.row, policy.lengths) for sample in batched.samples]
    verdict = max(
        judge_rows(Experiment(run, probes, policy, patience), given, hints)
        for probes in (batched.probes, batched.probes.with_optional_inputs())
        if probes
    )
    if verdict.rows <= Rows.UNPROVEN and (reason := hints.doubt or hints.suspicion):
        return Verdict(Rows.UNPROVEN, reason)
    return verdict
