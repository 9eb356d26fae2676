"""`make image`: a runtime with any vendor's SDK, on the vendor's base image.

Up to three builds, each on the one before: the SDK, an interpreter, the runtime.
"""

import argparse
import re
from collections.abc import Mapping
from pathlib import Path

from hack.common import ROOT, HackError, progress, reporting_errors
from hack.images.builder import Builder
from hack.images.choice import choose_builder
from hack.images.recipe import RUNTIMES, Recipe, project_recipe, qualified

_INTERPRETER = ROOT / "runtime-images" / "interpreter.Dockerfile"
_HAS_RECENT_PYTHON = (
    "python3 -c 'import sys, ensurepip; print(sys.version_info >= (3, 11))' 2> /dev/null || true"
)


def vendor_recipe(
    builder: Builder,
    runtime: str,
    vendor: str = "",
    base_image: str = "",
    sdk_arguments: Mapping[str, str] | None = None,
    netrc: Path | None = None,
) -> Recipe:
    """Build the layers under the runtime, and return the recipe of the finished image."""
    if runtime == "vllm" or (runtime == "llama-cpp" and (vendor or base_image)):
        raise HackError(
            f"{runtime} is compiled for its hardware, so an SDK cannot be added to it. Take the"
            f" vendor's own image, and name it in runtime.image or in classImages.CLASS.{runtime}"
        )
    if runtime not in RUNTIMES:
        raise HackError(f"RUNTIME is {runtime!r}, but must be one of {', '.join(RUNTIMES)}")
    if vendor in RUNTIMES or not re.fullmatch(r"([a-z0-9]+(-[a-z0-9]+)*)?", vendor):
        raise HackError(f"VENDOR is {vendor!r}, but must be an SDK's name, such as rbln")
    if netrc and not netrc.is_file():
        raise HackError(f"NETRC is {netrc}, which is not a file")
    sdk_dockerfile = ROOT / "runtime-images" / vendor / "Dockerfile"
    if vendor and not sdk_dockerfile.exists() and not base_image:
        raise HackError(f"we have no recipe for {vendor}: give a BASE_IMAGE that holds its SDK")

    base = {"BASE_IMAGE": qualified(base_image)} if base_image else builder.base_arguments()
    if vendor and sdk_dockerfile.exists():
        arguments = base | dict(sdk_arguments or {})
        secrets = {"netrc": netrc.resolve()} if netrc else {}
        base = _layer(
            builder, Recipe(f"npuserve/sdk-{vendor}", sdk_dockerfile, ROOT, arguments, secrets)
        )
    elif vendor:
        progress(f"We have no recipe for {vendor}, so its SDK must be in {base_image} already")
    if (vendor or base_image) and not _has_recent_python(builder, base["BASE_IMAGE"]):
        progress("Adding Python 3.11. The base's own stays where it is, for `runtime.python`")
        ours = builder.base_arguments()
        helper = {"HELPER_IMAGE": ours["BASE_IMAGE"]} if ours else {}
        base = _layer(builder, Recipe("npuserve/interpreter", _INTERPRETER, ROOT, base | helper))
    name = f"npuserve/{runtime}-{vendor}" if vendor else f"npuserve/{runtime}"
    return Recipe(name, project_recipe(runtime).dockerfile, ROOT, base)


def _layer(builder: Builder, recipe: Recipe) -> dict[str, str]:
    builder.build(recipe)
    return {"BASE_IMAGE": qualified(recipe.reference)}


def _has_recent_python(builder: Builder, image: str) -> bool:
    return builder.run(image, "sh", "-c", _HAS_RECENT_PYTHON).strip() == "True"


def main() -> None:
    parser = argparse.ArgumentParser(prog="make image")
    for name in ("runtime", "vendor", "base-image", "image", "netrc", "index-url", "sdk-version"):
        parser.add_argument(f"--{name}", default="")
    parser.add_argument("--plain-http", action="store_true")
    options = parser.parse_args()
    if re.match(r"\w+://[^/]*@", options.index_url):
        raise HackError("a password in INDEX_URL would stay in the image: put it in a NETRC file")
    sdk_arguments = {"INDEX_URL": options.index_url, "SDK_VERSION": options.sdk_version}
    builder = choose_builder()
    recipe = vendor_recipe(
        builder,
        options.runtime or "builtin",
        options.vendor,
        options.base_image,
        {name: value for name, value in sdk_arguments.items() if value},
        Path(options.netrc).expanduser() if options.netrc else None,
    )
    builder.build(recipe)
    if options.image:
        progress(f"Pushing {options.image}")
        builder.push(recipe.reference, options.image, plain_http=options.plain_http)
    else:
        progress("Built. Add IMAGE=REGISTRY/NAME:TAG to push it")
    print(options.image or recipe.reference)


if __name__ == "__main__":
    with reporting_errors():
        main()
