import json

from rich.text import Text

from npuserve.cli.commands.plan.changes import Change
from npuserve.cli.commands.plan.forecast import BAD_VERDICTS
from npuserve.cli.commands.plan.preview import Preview
from npuserve.cli.terminal import text

_ACTIONS = {"Create": "would be created", "Update": "would change", "None": "is unchanged"}


def details(preview: Preview) -> list[Text]:
    name = text(f"{preview.namespace}/{preview.name}", "bold")
    lines = [Text.assemble(name, f" {_ACTIONS[preview.action]}")]
    if preview.action == "None":
        return lines
    lines += map(_change, preview.changes)
    lines.append(text(f"  {preview.pods}"))
    if preview.room:
        style = "green" if preview.verdict in ("Fits", "Surge") else "yellow"
        style = "red" if preview.verdict in BAD_VERDICTS else style
        lines.append(Text.assemble("  ", text(f"{preview.verdict}: ", style), text(preview.room)))
    return lines


def _change(change: Change) -> Text:
    before, after = (
        value if isinstance(value, str) else json.dumps(value)
        for value in (change.before, change.after)
    )
    if change.before is None:
        return text(f"  + {change.field}: {after}", "green")
    if change.after is None:
        return text(f"  - {change.field}: {before}", "red")
    return text(f"  ~ {change.field}: {before} -> {after}", "yellow")
