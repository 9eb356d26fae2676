"""The life of a wrapper: init, one-shot calls and fini. It takes over its whole process."""

from __future__ import annotations

import contextlib
import importlib
import logging
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from npuserve_runtime import bundled
from npuserve_runtime.backends.errors import for_caller, starting_user_code
from npuserve_runtime.contract.failure import Failure, Reason
from npuserve_runtime.engines.athenaserving.worker.compatibility import import_aiges
from npuserve_runtime.engines.athenaserving.worker.contract import (
    CALL_FAILED,
    KINDS,
    Outcome,
    Service,
)
from npuserve_runtime.engines.athenaserving.worker.declarations import read_service
from npuserve_runtime.engines.athenaserving.worker.responses import read_response
from npuserve_runtime.sdk.errors import BadRequest, Busy

_log = logging.getLogger(__name__)


class WrapperHost:
    def __init__(self, root: str, folder: str, config: Mapping[str, str]) -> None:
        """`folder` holds wrapper.py, and lies in the artifact `root` or is it."""
        if problem := bundled.mismatch(root):
            raise Failure(Reason.HANDLER_FAILED, problem)
        self._aiges = import_aiges()
        self._wrapper = self._create(Path(folder))
        self._service = read_service(self._wrapper, self._aiges.sdk)
        with starting_user_code("wrapperInit"):
            code = self._wrapper.wrapperInit(dict(config))
        if code is None:
            raise Failure(
                Reason.HANDLER_FAILED, "wrapperInit returned None; end it with `return 0`"
            )
        if code != 0:
            raise Failure(Reason.HANDLER_FAILED, f"wrapperInit returned {self._explain(code)}")

    def service(self) -> Service:
        return self._service

    def execute(self, inputs: dict[str, bytes], params: dict[str, str]) -> Outcome:
        request = self._aiges.sdk.DataListCls()
        request.list = [self._node(key, data) for key, data in inputs.items()]
        try:
            response = self._wrapper.wrapperOnceExec(params, request)
        except (BadRequest, Busy):
            raise
        except (Exception, SystemExit) as error:
            message = str(for_caller(error, "wrapperOnceExec"))
            return Outcome(code=CALL_FAILED, message=message, gave_up=True)
        if code := getattr(response, "error_code", 0):
            message = f"wrapperOnceExec returned {self._explain(code)}"
            number = int(code) if isinstance(code, int) else CALL_FAILED
            return Outcome(code=number, message=message, gave_up=True)
        outcome = read_response(response, self._service.outputs, self._aiges)
        if outcome.code:
            _log.error("%s", outcome.message)
        return outcome

    def finish(self) -> None:
        # The base class raises this, and athenaServing's Python server never finds out.
        with contextlib.suppress(NotImplementedError):
            if code := self._wrapper.wrapperFini():
                _log.error("wrapperFini returned %s", self._explain(code))

    def _create(self, folder: Path) -> Any:
        # A __pycache__ folder would change the digest of a local artifact.
        sys.dont_write_bytecode = True
        os.chdir(folder)
        sys.path.insert(0, str(folder))
        with starting_user_code("importing wrapper.py"):
            cls: Any = getattr(importlib.import_module("wrapper"), "Wrapper", None)
        base = self._aiges.sdk.WrapperBase
        if not (isinstance(cls, type) and base in cls.__mro__):
            raise Failure(
                Reason.HANDLER_FAILED, "wrapper.py has no class Wrapper(aiges.sdk.WrapperBase)"
            )
        for hook in "wrapperInit", "wrapperOnceExec":
            if getattr(cls, hook) is getattr(base, hook):
                raise Failure(
                    Reason.HANDLER_FAILED,
                    f"the Wrapper class in wrapper.py has no {hook}. Only one-shot wrappers can be"
                    " served, with wrapperInit and wrapperOnceExec",
                )
        with starting_user_code("creating the Wrapper"):
            return cls()

    def _node(self, key: str, data: bytes) -> Any:
        node = self._aiges.sdk.DataListNode()
        node.key, node.data, node.len = key, data, len(data)
        node.type = KINDS.index(self._service.inputs[key])
        node.status = self._aiges.types.Once
        return node

    def _explain(self, code: Any) -> str:
        try:
            meaning = self._wrapper.wrapperError(code)
        except Exception:
            _log.exception("wrapperError failed")
            meaning = ""
        return f"the error code {code}: {meaning}" if meaning else f"the error code {code}"
