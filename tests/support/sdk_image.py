"""One image for the tests of the real SDKs, since most of a build goes to the runtime on top."""

import pytest

from hack.cluster.lifecycle import load
from hack.cluster.provider import choose_provider
from hack.images.vendor import vendor_recipe

# Or a second worker would only wait for the first one's build.
WITH_SDK_IMAGE = pytest.mark.xdist_group("sdk image")


def sdk_image():
    """The built-in runtime on `qnn` and `aiges`, in the nodes."""
    builder = choose_provider().builder
    # It goes first because it installs no dependency, which could hide one that aiges leaves out.
    qnn = vendor_recipe(builder, "builtin", "qnn").arguments["BASE_IMAGE"]
    return load(vendor_recipe(builder, "builtin", "aiges", qnn))
