"""`make cluster-up` and `make cluster-down`."""

import shutil
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

from hack.cluster import release
from hack.cluster.layout import NAME, STATE
from hack.cluster.local.provider import LocalProvider
from hack.cluster.provider import CHOICE, Provider, choose_provider
from hack.common import locked, progress
from hack.images.recipe import Recipe, image_names, project_recipe
from hack.tools import tool

_LOADED = STATE / "loaded"


def up(runtimes: Iterable[str] = ()) -> None:
    """Start the cluster, or bring its images and chart up to date with the working tree."""
    names = image_names(runtimes)
    with locked(NAME):
        base = _running_provider().builder.base_arguments()
        recipes = {name: project_recipe(name, **base) for name in names}
        with ThreadPoolExecutor(max_workers=2) as pool:
            list(pool.map(load, recipes.values()))
        release.install({name: recipe.reference for name, recipe in recipes.items()})


def build(runtimes: Iterable[str] = ()) -> None:
    """Build the images that `up` will load. This needs no running cluster."""
    names, builder = image_names(runtimes), choose_provider().builder
    base = builder.base_arguments()
    with ThreadPoolExecutor(max_workers=2) as pool:
        list(pool.map(builder.build, (project_recipe(name, **base) for name in names)))


def start() -> None:
    """Start Kubernetes and S3 alone, with neither images nor chart."""
    with locked(NAME):
        _running_provider()


def down() -> None:
    with locked(NAME):
        _stop()


def load(recipe: Recipe) -> str:
    """Build an image, give it to the running cluster's nodes and return its reference."""
    stamp = _LOADED / recipe.reference.replace("/", "-")
    with locked(f"load-{recipe.name}"):
        if not stamp.exists():
            choose_provider().load(recipe)
            stamp.touch()
    return recipe.reference


def _running_provider() -> Provider:
    if not choose_provider().is_up():
        _stop()
        _start(choose_provider())
    return choose_provider()


def _start(provider: Provider) -> None:
    progress(f"Starting the {provider.name} cluster")
    STATE.mkdir(mode=0o700)
    CHOICE.write_text(provider.name)
    _LOADED.mkdir()
    (STATE / "bin").mkdir()
    for program in ("kubectl", "helm"):
        (STATE / "bin" / program).symlink_to(tool(program))
    provider.start()


def _stop() -> None:
    # The local cluster can be found even if its folder was deleted under it.
    provider = choose_provider() if CHOICE.exists() else LocalProvider()
    (STATE / "run").unlink(missing_ok=True)
    provider.stop()
    if STATE.exists():
        shutil.rmtree(STATE)
