"""Loads artifacts as the server does, from the fields of an InferenceModel's spec."""

import contextlib
import json
import sys
import textwrap

import numpy as np
import pytest

from hack.tools import conda_environment
from npuserve_runtime.contract.config import ServingConfig
from npuserve_runtime.contract.failure import Failure
from npuserve_runtime.models.loading import load_models
from tests.support.vendor_models import DOUBLES

_SDK_MODULES = ("rebel", "qaic", "poprt", "poprt.runtime", "compiled_program")


def old_python():
    """A real Python 3.8 that has NumPy and nothing else."""
    return str(conda_environment("python=3.8", "numpy") / "bin" / "python")


def rows(count, width=4):
    return np.arange(count * width, dtype=np.float32).reshape(count, width)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text))
    return path


def write_handler(folder, source):
    """The module `handler`, with the usual imports."""
    imports = "import os, time\nimport numpy as np\nfrom npuserve_runtime import *\n"
    return write(folder / "handler.py", imports + textwrap.dedent(source))


class Loader:
    """Closes what it loaded, and forgets the handlers and doubles that were imported."""

    def __init__(self):
        self._stack = contextlib.ExitStack()
        self._patch = self._stack.enter_context(pytest.MonkeyPatch.context())
        self._patch.setattr(sys, "path", list(sys.path))
        self._patch.setattr(sys, "dont_write_bytecode", sys.dont_write_bytecode)
        self._forget_modules()
        self._stack.callback(self._forget_modules)

    def cold(self, path, config=None, **spec):
        models = load_models(path, config or ServingConfig.from_dict(spec))
        for model in models:
            self._stack.callback(model.close)
        return models

    def all(self, path, config=None, **spec):
        models = self.cold(path, config, **spec)
        for model in models:
            model.warm_up()
        return models

    def __call__(self, path, config=None, **spec):
        (model,) = self.all(path, config, **spec)
        return model

    def failure(self, path, **spec):
        """The reason and the message, as one line of text."""
        with pytest.raises(Failure) as raised:
            self.all(path, **spec)
        return f"{raised.value.reason}: {raised.value.message}"

    def use_doubles(self, log, cards=1, generation="new"):
        """Returns a function that lists the doubles' events of one kind."""
        self._patch.syspath_prepend(DOUBLES)
        for name, value in doubles_environment(log, cards, generation).items():
            self._patch.setenv(name, value)
        return lambda kind: logged_events(log, kind)

    def close(self):
        self._stack.close()

    def _forget_modules(self):
        for name in ("handler", *_SDK_MODULES):
            sys.modules.pop(name, None)


def doubles_environment(log, cards=1, generation="new"):
    return {
        "PYTHONPATH": str(DOUBLES),
        "PYTHONDONTWRITEBYTECODE": "1",
        "DOUBLE_LOG": str(log),
        "DOUBLE_CARDS": str(cards),
        "DOUBLE_GENERATION": generation,
    }


def logged_events(log, kind):
    events = map(json.loads, log.read_text().splitlines())
    return [event for event in events if event["event"] == kind]
