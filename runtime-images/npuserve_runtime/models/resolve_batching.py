"""Decides whether a model is batched: only if its rows are declared or shown to be independent."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from npuserve_runtime.backends.base import Arrays
from npuserve_runtime.models.independence import Rows, Verdict, judge_rows
from npuserve_runtime.models.lengths import at_compiled_length
from npuserve_runtime.models.policy import BatchingPolicy
from npuserve_runtime.models.probes import Probes
from npuserve_runtime.models.row_hints import RowHints
from npuserve_runtime.models.signature import Signature
from npuserve_runtime.models.warmup_samples import WarmupSample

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
    run: Callable[[Arrays], Arrays],
    hints: RowHints,
) -> Serving:
    """`unbatched` is None where the user declared the model batched."""
    policy, probes = batched.policy, batched.probes
    if unbatched and hints.doubt and not policy.buckets:
        verdict = Verdict(Rows.UNPROVEN, hints.doubt)
    else:
        patience = math.inf if unbatched else _PATIENCE_WITH_DECLARED
        given = [at_compiled_length(sample.row, policy.lengths) for sample in batched.samples]
        verdict = judge_rows(run, probes, given, policy, hints, patience)
    if verdict.rows is Rows.INDEPENDENT and (reason := hints.doubt or hints.suspicion):
        verdict = Verdict(Rows.UNPROVEN, reason)

    if verdict.rows is Rows.INDEPENDENT:
        return batched.noting(verdict.reason) if verdict.reason else batched
    # A handler's tensors leave the rows out, which declares them unless they are seen to mix.
    if verdict.rows is Rows.UNPROVEN and (not unbatched or probes.runs_user_code):
        return batched.noting(f"batched as declared, without proof, since {verdict.reason}")
    whole = replace(policy, max_request_rows=policy.max_batch_size)
    if unbatched and verdict.rows is Rows.MIXED:
        return unbatched().noting(f"served unbatched, since {verdict.reason}")
    if unbatched:
        why = f"since {verdict.reason}. If its rows are independent, set batching.enabled: true"
        if not policy.buckets:
            return unbatched().noting(f"served unbatched, {why}")
        # Unbatched, it would refuse all but full requests. Padding holds only a caller's own rows.
        alone = replace(batched, policy=replace(whole, merge_requests=False))
        return alone.noting(f"each request is padded and runs alone, {why}")
    if policy.buckets or (policy.merge_requests and policy.max_batch_size > 1):
        refusal = (
            f"the model is declared batched, but {verdict.reason}, so a caller could get"
            " another's answer. Set batching.enabled: false, and remove the batch sizes"
        )
        return replace(batched, notes={REFUSAL: refusal})
    # Its requests never meet, so all is well as long as each stays whole.
    return replace(batched, policy=whole).noting(f"no request is split, since {verdict.reason}")
