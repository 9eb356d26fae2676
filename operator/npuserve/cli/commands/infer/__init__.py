import contextlib
import dataclasses

import click

from npuserve.cli.options import Cluster, cluster_options, duration, model_argument


@click.command("infer")
@model_argument()
@click.argument("inputs", metavar="[INPUT]...", nargs=-1, type=click.Path(allow_dash=True))
@click.option(
    "-f",
    "--filename",
    "filenames",
    multiple=True,
    type=click.Path(allow_dash=True),
    help="The same as INPUT.",
)
@click.option("-d", "--data", metavar="TEXT", help="Send this text or JSON.")
@cluster_options
@click.option("--path", metavar="ROUTE", help="Where to POST, such as /predict.")
@click.option("--content-type", metavar="TYPE", help="Default: from the file's name.")
@click.option("--model-name", metavar="NAME", help="One of the models in a repository.")
@click.option("--url", metavar="URL", help="A server to ask in place of the cluster's.")
@click.option("--port-forward", is_flag=True, help="Even if the Service can be reached.")
@click.option("--timeout", type=duration, default="2m", show_default=True)
@click.option("-o", "--output", type=click.Choice(["json", "yaml"]), help="Reformat a JSON answer.")
def command(
    name: str,
    inputs: tuple[str, ...],
    filenames: tuple[str, ...],
    data: str | None,
    cluster: Cluster,
    path: str | None,
    content_type: str | None,
    model_name: str | None,
    url: str | None,
    port_forward: bool,
    timeout: float,
    output: str | None,
) -> None:
    """Send a request to a model and print the answer.

    INPUT is a file, - for standard input, or JSON. Arrays and JSON with "inputs" go to the
    model's infer route, and anything else to its handler. NPUSERVE_API_KEY is sent, if set.

    \b
    npuserve infer resnet50 cat.jpg
    npuserve infer resnet50 image.npy
    npuserve infer bert input_ids=ids.npy attention_mask=mask.npy
    npuserve infer sentiment -d 'good and fast'
    """
    if bool(inputs or filenames) == (data is not None):
        raise click.UsageError("give either an INPUT or --data")
    from npuserve.cli.commands.infer.client import infer, print_answer
    from npuserve.cli.commands.infer.payload import Body, read_payload, text_body

    payload = read_payload(inputs + filenames) if data is None else text_body(data)
    if content_type:
        if not isinstance(payload, Body):
            raise click.UsageError("--content-type is not for arrays, which are sent as tensors")
        payload = dataclasses.replace(payload, content_type=content_type)
    with contextlib.ExitStack() as cleanup:
        if url is None:
            from npuserve.cli.cluster.endpoint import model_endpoint

            url, name = cleanup.enter_context(
                model_endpoint(cluster.connect(), name, always_forward=port_forward, wait=timeout)
            )
        answer = infer(url, model_name or name, payload, path, timeout)
    print_answer(answer, output)
