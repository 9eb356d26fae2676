import dataclasses

import click

from npuserve.cli.options import filenames_option, output_option


@click.command("validate")
@filenames_option
@click.option("--strict", is_flag=True, help="Fail on warnings too.")
@output_option
def command(filenames: tuple[str, ...], strict: bool, output: str | None) -> None:
    """Check manifests with no cluster.

    An error is what the API server refuses, or what no runtime can honour. A warning is what
    only a cluster's own classes or images could cure, such as an unknown accelerator.
    """
    from npuserve.cli.manifests.validation import show_findings, validate_manifests
    from npuserve.cli.output import print_data

    manifests, findings = validate_manifests(filenames)
    errors = sum(finding.severity == "error" for finding in findings)
    is_valid = not (findings if strict else errors)
    if output:
        listed = [dataclasses.asdict(finding) for finding in findings]
        print_data({"valid": is_valid, "findings": listed}, output)
    else:
        show_findings(findings)
        if is_valid:
            count = len(manifests.models) + len(manifests.classes)
            click.echo("1 manifest is valid" if count == 1 else f"{count} manifests are valid")
    if not is_valid:
        raise click.exceptions.Exit(1)
