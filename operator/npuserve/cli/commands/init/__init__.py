"""`npuserve init`: an artifact becomes a manifest."""

from pathlib import Path

import click


@click.command("init")
@click.argument("path", type=click.Path(exists=True, path_type=Path))
@click.option("--name", help="The model's name.  [default: from PATH]")
@click.option("--uri", help="Where the artifact will be.  [default: s3://models/NAME/]")
@click.option("--accelerator", metavar="CLASS", help="The hardware.  [default: from the files]")
@click.option("--secret", help="The store's Secret, or '' for none.  [default: s3-credentials]")
@click.option(
    "--image", help="The runtime's image, where npuserve's own lacks what the model needs."
)
@click.option(
    "--replicas", metavar="N|MIN-MAX", help="How many, or a range to autoscale in.  [default: 1]"
)
@click.option("--emulate", is_flag=True, help="Let compiled files run on their emulator.")
def command(path: Path, emulate: bool, **flags: str | None) -> None:
    """Inspect an artifact and print a manifest for it.

    PATH is a model file, a folder, a Triton model repository or an archive. Its Python is read
    and never run. Of several GGUF files, name one. AWS_ENDPOINT_URL, if set, becomes the store's
    endpoint.
    """
    try:
        from npuserve.cli.commands.init.draft import InitOptions
        from npuserve.cli.commands.init.manifest import draft_manifest
    except ModuleNotFoundError as error:
        raise click.ClickException(
            f"init reads models with {error.name}, which comes with npuserve's `server` extra."
            " Install npuserve again with that."
        ) from error
    try:
        manifest = draft_manifest(path, InitOptions(emulate=emulate, **flags))
    except OSError as error:
        raise click.ClickException(f"cannot read {error.filename}: {error.strerror}") from error
    click.echo(manifest, nl=False)
