"""Every reason that the source can give has its entry in the manual."""

import ast
import re

from hack.common import ROOT
from npuserve.cli.commands.status import next_steps

REASON = re.compile("([A-Z][a-z]+)+")
# These run only in a user's shell, where an error is printed and becomes no condition.
COMMAND_LINE = re.compile(
    r"/npuserve/(cli|kube_client/(connection|kubeconfig))|/artifacts/(destination|push)"
)
# Where each one takes its reason.
CARRIERS = {
    "Failure": 0,
    "Problem": 0,
    "_RefusedError": 0,
    "super().__init__": 0,
    "Health": 1,
    "Fact": 2,
}


def reason_nodes(tree):
    for node in ast.walk(tree):
        if (
            isinstance(node, ast.Call)
            and (place := CARRIERS.get(ast.unparse(node.func))) is not None
        ):
            yield from node.args[place : place + 1]
        # A verdict, or a fault, as a tuple that ends with its reason and its message.
        elif isinstance(node, ast.Tuple) and len(node.elts) >= 2:
            last = node.elts[-1]
            is_text = isinstance(last, ast.JoinedStr | ast.IfExp) or (
                isinstance(last, ast.Constant) and " " in str(last.value)
            )
            if is_text or ast.unparse(last) == "message":
                yield node.elts[-2]


def reasons_in_source():
    files = [*ROOT.glob("operator/**/*.py"), *ROOT.glob("runtime-images/npuserve_runtime/**/*.py")]
    return {
        part.value
        for file in files
        if not COMMAND_LINE.search(file.as_posix())
        for node in reason_nodes(ast.parse(file.read_text()))
        for part in ([node.body, node.orelse] if isinstance(node, ast.IfExp) else [node])
        if isinstance(part, ast.Constant) and REASON.fullmatch(str(part.value))
    }


def test_the_manual_and_the_source_have_the_same_reasons():
    page = (ROOT / "docs/troubleshooting.md").read_text()
    first_cells = re.findall(r"^\| (`[^|]+) \|", page, re.MULTILINE)
    documented = {reason for cell in first_cells for reason in re.findall(r"`(\w+)`", cell)}
    # The one reason that `npuserve status` gives by itself.
    reasons = reasons_in_source() | {"NotObserved"}
    assert sorted(reasons - documented) == []
    assert sorted(documented - reasons) == []
    assert next_steps.STEP_BY_REASON.keys() <= reasons
