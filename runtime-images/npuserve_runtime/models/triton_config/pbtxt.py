"""Reads Triton's text files. The operator's image imports this, so it needs only protobuf."""

import codecs
from pathlib import Path

from google.protobuf import text_format
from tritonclient.grpc.model_config_pb2 import DataType, ModelConfig

from npuserve_runtime.contract.failure import Failure, Reason


def read_config(path: Path | None) -> ModelConfig:
    """Empty for a model that has no file."""
    config = ModelConfig()
    if path is None:
        return config
    try:
        text_format.Parse(read_text(path), config)
    except text_format.ParseError as error:
        raise Failure(
            Reason.INVALID_CONFIG, f"{short_path(path)} cannot be parsed at line {error}"[:1000]
        ) from None
    return config


def writes_zero_batch_size(path: Path) -> bool:
    """Whether a config that parses has `max_batch_size: 0`. Protobuf reads none as 0, too."""
    return not text_format.Merge(read_text(path), ModelConfig(max_batch_size=1)).max_batch_size


def wire_datatype(data_type: int) -> str:
    """A config and the protocol name the datatypes alike, but for STRING and BYTES."""
    name = str(DataType.Name(data_type)).removeprefix("TYPE_")
    return "BYTES" if name == "STRING" else name


def config_type(datatype: str) -> str:
    return "TYPE_STRING" if datatype == "BYTES" else f"TYPE_{datatype}"


def read_labels(path: Path) -> tuple[str, ...]:
    """Line i names class i, so blank lines and lines that start with # count, as in Triton."""
    return tuple(read_text(path).removesuffix("\n").split("\n"))


def read_text(path: Path) -> str:
    """The text whatever editor wrote it: any line ends, with or without a byte order mark."""
    try:
        data = path.read_bytes()
        is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = data.decode("utf-16" if is_utf16 else "utf-8-sig")
    except OSError as error:
        raise Failure(
            Reason.INVALID_CONFIG, f"{short_path(path)} cannot be read: {error.strerror}"
        ) from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Failure(
            Reason.INVALID_CONFIG, f"{short_path(path)} is not UTF-8 at line {line}"
        ) from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def short_path(path: Path) -> str:
    """Enough of a path to tell the models of a repository apart."""
    return f"{path.parent.name}/{path.name}"
