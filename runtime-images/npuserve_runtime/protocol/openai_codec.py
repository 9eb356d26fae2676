"""The bodies of /v1/embeddings, as OpenAI has them, and of /v1/rerank, as Jina and Cohere do."""

import base64
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson

from npuserve_runtime.backends.base import Array
from npuserve_runtime.protocol.errors import InvalidRequest, UnknownModel, quote
from npuserve_runtime.protocol.json_data import Json, parse_object
from npuserve_runtime.protocol.large_json import NumberText

# Token ids do not say whose they are, and another tokenizer's would give wrong vectors.
_TOKEN_IDS = (
    "input holds token ids, but this model has a tokenizer of its own, so send text. With"
    " LangChain's OpenAIEmbeddings, set check_embedding_ctx_length=False"
)
_LEAST_NORM = 1e-12
# About what the server holds of a text besides its tokens and its numbers.
_TEXT_BYTES = 512


def unit_length(vectors: Array) -> Array:
    norms = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return np.asarray(vectors / np.maximum(norms, _LEAST_NORM))


@dataclass(frozen=True)
class EmbeddingRequest:
    model: str
    texts: list[str]
    dimensions: int
    as_base64: bool
    # Whether a shortened vector is brought back to the length 1.
    normalizes: bool

    @property
    def answer_bytes(self) -> int:
        return len(self.texts) * (_TEXT_BYTES + self.dimensions * (10 if self.as_base64 else 16))

    def answer(self, vectors: Array, token_count: int) -> bytes:
        if self.normalizes:
            vectors = unit_length(vectors)
        data = []
        # Row by row, so that other threads get their turns.
        for index, vector in enumerate(vectors):
            if self.as_base64:
                numbers = b'"%b"' % base64.b64encode(vector.astype("<f4").tobytes())
            else:
                numbers = orjson.dumps(vector, option=orjson.OPT_SERIALIZE_NUMPY)
            data.append(b'{"object":"embedding","index":%d,"embedding":%b}' % (index, numbers))
        return _answer(self.model, "data", data, token_count)


@dataclass(frozen=True)
class RerankRequest:
    model: str
    # The query, with each document.
    texts: list[tuple[str, str]]
    top_n: int | None
    returns_documents: bool
    dimensions = 1

    @property
    def answer_bytes(self) -> int:
        return len(self.texts) * _TEXT_BYTES

    def answer(self, scores: Array, token_count: int) -> bytes:
        results = []
        for index in np.argsort(-scores[:, 0], kind="stable")[: self.top_n].tolist():
            result = {"index": index, "relevance_score": float(scores[index, 0])}
            if self.returns_documents:
                result["document"] = {"text": self.texts[index][1]}
            results.append(orjson.dumps(result))
        return _answer(self.model, "results", results, token_count)


def decode_embedding(body: bytes, model: str, width: int, normalized: bool) -> EmbeddingRequest:
    fields = _fields(body, model, ("input", "dimensions", "encoding_format"))
    texts = fields.get("input")
    if isinstance(texts, str):
        texts = [texts]
    if _is_token_ids(texts) or (isinstance(texts, list) and texts and _is_token_ids(texts[0])):
        raise InvalidRequest(_TOKEN_IDS)
    if not (isinstance(texts, list) and texts):
        raise InvalidRequest("input must be a string, or a list of at least one")
    _require_strings(texts, "input")
    encoding = fields.get("encoding_format", "float")
    if encoding not in ("float", "base64"):
        raise InvalidRequest(f"encoding_format must be float or base64, not {quote(encoding)}")
    dimensions = fields.get("dimensions", width)
    if type(dimensions) is not int or not 0 < dimensions <= width:
        raise InvalidRequest(f"dimensions must be from 1 to {width}, not {quote(dimensions)}")
    is_shortened = dimensions < width
    return EmbeddingRequest(
        model, texts, dimensions, encoding == "base64", normalized and is_shortened
    )


def decode_rerank(body: bytes, model: str, max_characters: int) -> RerankRequest:
    fields = _fields(body, model, ("query", "documents", "top_n", "return_documents"))
    query, documents = _text_of(fields.get("query")), fields.get("documents")
    if not isinstance(query, str):
        raise InvalidRequest("query must be a string")
    if not isinstance(documents, list):
        raise InvalidRequest('documents must be a list of strings, or of {"text": ...}')
    # Otherwise a small body could keep the tokenizer busy for hours.
    if len(query) * len(documents) > max_characters:
        raise InvalidRequest(
            f"the query is read once for each of the {len(documents)} documents, which makes over"
            f" {max_characters} characters (runtime.maxRequestBytes)"
        )
    documents = list(map(_text_of, documents))
    _require_strings(documents, "documents")
    top_n, returns_documents = fields.get("top_n", 0), fields.get("return_documents", True)
    if type(top_n) is not int or top_n < 0:
        raise InvalidRequest(f"top_n must be a whole number, or 0 for all, not {quote(top_n)}")
    if type(returns_documents) is not bool:
        raise InvalidRequest("return_documents must be true or false")
    pairs = [(query, document) for document in documents]
    return RerankRequest(model, pairs, top_n or None, returns_documents)


def _fields(body: bytes, model: str, known: Collection[str]) -> Json:
    """Without the nulls, which clients send for what was left out."""
    fields = {key: value for key, value in parse_object(body).items() if value is not None}
    named = fields.get("model", model)
    if not isinstance(named, str):
        raise InvalidRequest(f"model must be a string, not {quote(named)}")
    if named != model:
        raise UnknownModel(named)
    for key in fields:
        if key not in ("model", "user", *known):
            raise InvalidRequest(f"this route takes model, {', '.join(known)}, not {quote(key)}")
    return fields


def _is_token_ids(value: object) -> bool:
    if isinstance(value, list):
        return bool(value) and type(value[0]) is int
    return isinstance(value, NumberText)


def _text_of(value: Any) -> Any:
    return value.get("text") if isinstance(value, dict) else value


def _require_strings(values: Sequence[object], field: str) -> None:
    for index, value in enumerate(values):
        if not isinstance(value, str):
            raise InvalidRequest(f"{field}[{index}] must be a text, not {quote(value)}")


def _answer(model: str, key: str, items: list[bytes], token_count: int) -> bytes:
    usage = {"prompt_tokens": token_count, "total_tokens": token_count}
    rest = orjson.dumps({"object": "list", "model": model, "usage": usage})
    return b'%b,"%b":[%b]}' % (rest[:-1], key.encode(), b",".join(items))
