"""A model on any server of the Open Inference Protocol, over HTTP with binary tensors."""

import contextlib
import json
import os
from collections.abc import AsyncIterator, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import quote

import aiohttp

from npuserve.cli.local.language import ADVICE
from npuserve.cli.local.model import VerifyTarget
from npuserve_runtime.backends.base import Arrays
from npuserve_runtime.contract import openai
from npuserve_runtime.contract.config import API_KEY_VARIABLE, Lengths
from npuserve_runtime.contract.failure import CommandError, Failure
from npuserve_runtime.models.policy import BatchingPolicy
from npuserve_runtime.models.signature import Signature, TensorSpec
from npuserve_runtime.models.triton_config.effective import LENGTHS_PARAMETER
from npuserve_runtime.protocol.errors import ProtocolError
from npuserve_runtime.protocol.json_data import from_json
from npuserve_runtime.protocol.tensors import from_raw, to_raw

_JSON_LENGTH = "Inference-Header-Content-Length"
# A model that is asleep has to start first.
_TIMEOUT = aiohttp.ClientTimeout(total=600, sock_connect=30)


@dataclass(frozen=True)
class _Server:
    session: aiohttp.ClientSession
    url: str

    async def call(
        self, path: str, body: bytes | None = None, headers: Mapping[str, str] | None = None
    ) -> tuple[Any, bytes]:
        """The reply's JSON, and the bytes after it."""
        method, url = "GET" if body is None else "POST", self.url + path
        try:
            async with self.session.request(method, url, data=body, headers=headers) as reply:
                content = await reply.read()
            if reply.status != 200:
                text = content[:500].decode(errors="replace")
                raise CommandError(f"{url} answered {reply.status}: {text}")
            length = int(reply.headers.get(_JSON_LENGTH, len(content)))
            return json.loads(content[:length]), content[length:]
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            cause = f"{type(error).__name__}: {error}"
            raise CommandError(f"{url} gave no usable answer: {cause}") from error


@contextlib.asynccontextmanager
async def remote_model(url: str, name: str | None) -> AsyncIterator[VerifyTarget]:
    """Without a name, the server's only model."""
    key = os.environ.get(API_KEY_VARIABLE, "").strip()
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    async with aiohttp.ClientSession(headers=headers, timeout=_TIMEOUT) as session:
        server = _Server(session, (url if "://" in url else f"http://{url}").rstrip("/"))
        try:
            with _protocol_errors(server.url):
                target = await _read_metadata(server, name or await _only_name(server))
        except CommandError as error:
            if await _is_engine(server):
                raise CommandError(f"{server.url} speaks only OpenAI's API. {ADVICE}") from error
            raise
        yield target


async def _is_engine(server: _Server) -> bool:
    """The built-in server lists its models under `models` too, and takes tensors for each."""
    with contextlib.suppress(CommandError, AttributeError):
        listed, _ = await server.call(openai.MODELS)
        return listed.get("object") == "list" and "models" not in listed
    return False


async def _only_name(server: _Server) -> str:
    index, _ = await server.call("/v2/repository/index", b"{}")
    names = sorted({str(entry["name"]) for entry in index})
    if len(names) != 1:
        raise CommandError(f"{server.url} serves {names}; name one with --model")
    return names[0]


async def _read_metadata(server: _Server, name: str) -> VerifyTarget:
    metadata, _ = await server.call(_model_path(name))
    try:
        config, _ = await server.call(f"{_model_path(name)}/config")
    except Failure:
        # An extension of Triton's. Without it, only single rows are known to be accepted.
        has_rows = all(each["shape"][:1] == [-1] for each in metadata["inputs"])
        config = {"max_batch_size": int(has_rows)}
    limit = int(config.get("max_batch_size", 0))
    optional = {each["name"] for each in config.get("input", ()) if each.get("optional")}

    def spec(tensor: Any) -> TensorSpec:
        dims = tuple(tensor["shape"][bool(limit) :])
        return TensorSpec(
            tensor["name"], tensor["datatype"], dims, optional=tensor["name"] in optional
        )

    inputs, outputs = (tuple(map(spec, metadata[role])) for role in ("inputs", "outputs"))
    queue = config.get("dynamic_batching", {}).get("default_queue_policy", {})
    written = config.get("parameters", {}).get(LENGTHS_PARAMETER)
    policy = BatchingPolicy(
        limit,
        max_queue_size=queue.get("max_queue_size") or None,
        lengths=written and Lengths.from_dict(json.loads(written["string_value"])),
    )
    signature = Signature(inputs, outputs, bool(limit))
    infer = partial(_infer, server, name, signature)
    return VerifyTarget(name, server.url, signature, policy, infer)


async def _infer(server: _Server, name: str, signature: Signature, inputs: Arrays) -> Arrays:
    specs = [spec for spec in signature.inputs if spec.name in inputs]
    buffers = [to_raw(inputs[spec.name]) for spec in specs]
    tensors = [
        {
            "name": spec.name,
            "datatype": spec.datatype,
            "shape": inputs[spec.name].shape,
            "parameters": {"binary_data_size": len(buffer)},
        }
        for spec, buffer in zip(specs, buffers, strict=True)
    ]
    text = json.dumps({"inputs": tensors, "parameters": {"binary_data_output": True}}).encode()
    reply, binary = await server.call(
        f"{_model_path(name)}/infer",
        b"".join([text, *buffers]),
        {_JSON_LENGTH: str(len(text))},
    )
    with _protocol_errors(server.url):
        return _read_outputs(reply["outputs"], binary)


def _read_outputs(tensors: list[Any], binary: bytes) -> Arrays:
    outputs = {}
    for tensor in tensors:
        spec, shape = TensorSpec(tensor["name"], tensor["datatype"], ()), tuple(tensor["shape"])
        size = tensor.get("parameters", {}).get("binary_data_size")
        if size is None:
            outputs[spec.name] = from_json(spec, shape, tensor["data"])
        else:
            outputs[spec.name], binary = from_raw(spec, shape, binary[:size]), binary[size:]
    return outputs


def _model_path(name: str) -> str:
    return f"/v2/models/{quote(name, safe='')}"


@contextlib.contextmanager
def _protocol_errors(url: str) -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, AttributeError, ProtocolError) as error:
        raise CommandError(
            f"{url} does not answer in the Open Inference Protocol: {error!r}"
        ) from error
