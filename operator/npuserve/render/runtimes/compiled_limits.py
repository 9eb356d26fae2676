"""Holds a spec against what a compiler fixed. The engine would only log a difference, or crash."""

from npuserve.api.llm import Limits
from npuserve.render.runtimes.engines import given_flags, unfit_artifact
from npuserve.render.variants import Variant
from npuserve_runtime.contract.contents import CompiledLimits


def checked_limits(variant: Variant) -> Limits:
    """`llm`, filled in from the artifact. Raises Failure where the two conflict."""
    contents, declared = variant.contents, variant.llm
    if contents and contents.problem:
        raise unfit_artifact(variant, f"{contents.problem}.")
    if not (contents and (compiled := contents.compiled)):
        return declared
    _check_hardware(variant, compiled)
    fixed = {"maxModelLen": compiled.max_model_len, "maxSequences": compiled.max_sequences}
    for field, value in declared.to_json().items():
        if fixed[field] not in (None, value):
            raise unfit_artifact(
                variant,
                f"its {compiled.file} fixes llm.{field} at {fixed[field]}, not {value}. Remove the"
                " field, or compile the model again.",
            )
    return Limits.model_construct(
        max_model_len=compiled.max_model_len or declared.max_model_len,
        max_sequences=compiled.max_sequences or declared.max_sequences,
    )


def _check_hardware(variant: Variant, compiled: CompiledLimits) -> None:
    hardware, accelerator, path = variant.accelerator_class, variant.accelerator, variant.path
    if not hardware.pool or hardware.sdk not in (None, compiled.sdk):
        why = f"for the {compiled.sdk} SDK, and {accelerator.type} has no card for that"
    elif accelerator.product and compiled.product not in (None, accelerator.product):
        why = f"for {compiled.product}, and {path}.accelerator.product is {accelerator.product}"
    elif variant.cards < compiled.cards or (
        # That flag can place a model's parts on further cards.
        variant.cards > compiled.cards and "--additional-config" not in given_flags(variant)
    ):
        cards = f"{compiled.cards} card{'s' * (compiled.cards > 1)}"
        why = f"for {cards}, not {variant.cards}. Set {path}.accelerator.count to {compiled.cards}"
    else:
        return
    raise unfit_artifact(variant, f"its {compiled.file} says that it was compiled {why}.")
