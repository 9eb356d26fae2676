"""Texts in, vectors or scores out. Each text is a row of its own in the batcher's queue."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TypeVar

import numpy as np

from npuserve_runtime.backends.base import Array, Arrays, InferenceError
from npuserve_runtime.batching.request import (
    QUEUE_FULL,
    REQUEST_OVERHEAD_BYTES,
    PendingRequest,
    QueueFull,
    RequestContext,
    Step,
)
from npuserve_runtime.contract import openai
from npuserve_runtime.contract.config import ServingConfig
from npuserve_runtime.contract.failure import Failure, Reason
from npuserve_runtime.engines.base import Route
from npuserve_runtime.engines.batched import BatchedModel
from npuserve_runtime.engines.steps import (
    BATCHES_UNDER_WAY,
    StepCall,
    StepThreads,
    threads_to_compute,
)
from npuserve_runtime.engines.text.encoder import Encoder, Tokens
from npuserve_runtime.engines.text.folder import Folder
from npuserve_runtime.engines.text.heads import embedding_head, rerank_head
from npuserve_runtime.engines.text.tokenizer import Tokenizer
from npuserve_runtime.models.loaded import LoadedModel
from npuserve_runtime.models.loading import load_models
from npuserve_runtime.models.repository import artifact_root
from npuserve_runtime.protocol.errors import InvalidRequest
from npuserve_runtime.protocol.openai_codec import (
    EmbeddingRequest,
    RerankRequest,
    decode_embedding,
    decode_rerank,
)
from npuserve_runtime.sdk.handler import Request, Response

_log = logging.getLogger(__name__)

_T = TypeVar("_T")
_Asked = EmbeddingRequest | RerankRequest

# Work on less than this costs the event loop no more than handing it to a thread.
_INLINE_BYTES = 128 << 10


def load_text_engine(path: Path, config: ServingConfig) -> "TextEngine":
    folder = Folder(artifact_root(path))
    with ExitStack() as cleanup:
        models = load_models(path, config)
        for model in models:
            cleanup.callback(model.close)
        if len(models) > 1:
            raise Failure(
                Reason.UNSUPPORTED_CONFIG,
                f"runtime.task serves one encoder, but the artifact holds {len(models)} models or"
                " versions. Choose one with artifact.include",
            )
        engine = TextEngine(models[0], folder, config)
        cleanup.pop_all()
    return engine


class TextEngine(BatchedModel):
    def __init__(self, model: LoadedModel, folder: Folder, config: ServingConfig) -> None:
        self._encoder = encoder = Encoder(model, folder.first_position)
        self._tokenizer = tokenizer = Tokenizer(folder, encoder.max_tokens)
        self._pads_left = False
        sample = self._row(*tokenizer.encode([("a", "b") if config.task == "Rerank" else "a"]))
        shapes = encoder.output_shapes(sample)
        self._decode: Callable[[bytes], _Asked]
        if config.task == "Rerank":
            path, head = openai.RERANK, rerank_head(folder, shapes)
            limit = config.max_request_bytes
            self._decode = partial(decode_rerank, model=model.name, max_characters=limit)
        else:
            length = next(iter(sample.values())).shape[1]
            path, head = openai.EMBEDDINGS, embedding_head(folder, shapes, length)
            self._decode = partial(
                decode_embedding, model=model.name, width=head.width, normalized=head.normalizes
            )
        self._head = head
        # The side matters only to an encoder that picks a text's last token itself.
        self._pads_left = tokenizer.pads_left and not head.modes

        # Last, since it starts threads.
        super().__init__(model, config)
        threads = partial(StepThreads, turns=threads_to_compute(), max_bytes=self._max_queue_bytes)
        self._before, self._after = threads(Step.PREPROCESS), threads(Step.POSTPROCESS)
        self._open_requests = self._promised_bytes = 0
        self.routes = [Route.at("POST", path, self._answer)]
        note = f"{path} answers with {head}, from up to {tokenizer.max_tokens} tokens"
        if is_cut := (tokenizer.own_limit or 0) > tokenizer.max_tokens:
            note += f". The model would read {tokenizer.own_limit}, if it were compiled for them"
        _log.log(logging.WARNING if is_cut else logging.INFO, "%s: %s", model.name, note)
        self.info = replace(self.info, notes={**model.notes, "task": note})

    async def close(self) -> None:
        self._before.close()
        self.drain()
        # A list has rows that the queue has yet to see.
        while self._open_requests:
            await asyncio.sleep(0.001)
        await super().close()

    def _close_steps(self) -> None:
        self._after.close()
        # They refer back to it. A pool unloads too often to wait for the collector.
        self.routes = []

    async def _answer(self, request: Request, context: RequestContext) -> Response:
        self.require_room(ahead=self._before.unfinished)
        now, promised = time.monotonic(), 0
        call = StepCall(context, context.queue_deadline(self.policy, now) - now)
        size = REQUEST_OVERHEAD_BYTES + len(request.body)
        self._open_requests += 1
        try:
            asked, texts = await self._before.start(call, partial(self._read, request.body), size)
            if self._promised_bytes + asked.answer_bytes > self._max_queue_bytes:
                raise QueueFull(f"{QUEUE_FULL}: {self._max_queue_bytes} bytes of answers may wait")
            promised = asked.answer_bytes
            self._promised_bytes += promised
            results = np.empty((len(texts), asked.dimensions), np.float32)
            await self._compute(texts, results, context)
            write = partial(_write, asked, texts, results)
            return Response(await self._finish(write, promised, context), "application/json")
        finally:
            self._open_requests -= 1
            self._promised_bytes -= promised

    def _read(self, body: bytes) -> tuple[_Asked, list[Tokens]]:
        asked = self._decode(body)
        if asked.answer_bytes > self._max_queue_bytes:
            raise InvalidRequest(
                f"the answer to {len(asked.texts)} texts would take more than"
                f" {self._max_queue_bytes} bytes. Send fewer at a time, or raise"
                " runtime.maxRequestBytes"
            )
        return asked, self._tokenizer.encode(asked.texts)

    async def _compute(self, texts: list[Tokens], results: Array, context: RequestContext) -> None:
        """Only a few batches' worth waits at a time, so that other callers get their turns."""
        # Texts of a like length follow each other, and so fill their batches.
        order = np.argsort([len(text.ids) for text in texts], kind="stable")
        size = self.policy.max_batch_size or 1
        parts = (order[start : start + size].tolist() for start in range(0, len(order), size))
        under_way: deque[tuple[list[int], list[PendingRequest]]] = deque()
        window, has_begun = BATCHES_UNDER_WAY * self.info.instance_count, False
        # A batch counts once toward the request's time, however many of its rows it holds.
        batches: set[float] = set()
        try:
            while True:
                for part in islice(parts, window - len(under_way)):
                    inputs = [self._row(texts[index]) for index in part]
                    under_way.append((part, self.submit_rows(inputs, context, has_begun)))
                    has_begun = True
                if not under_way:
                    return
                part, rows = under_way[0]
                outputs = [await row.outputs for row in rows]
                under_way.popleft()
                for row in rows:
                    if row.is_continuation and row.span.started not in batches:
                        context.spans.append(row.span)
                    batches.add(row.span.started)
                pool = partial(self._apply_head, texts, part, outputs, results)
                await self._finish(pool, outputs[-1][self._head.output].nbytes * len(part), context)
        finally:
            for _, rows in under_way:
                for row in rows:
                    # An error that nobody has read would be logged.
                    if not (row.outputs.cancel() or row.outputs.cancelled()):
                        row.outputs.exception()

    def _row(self, text: Tokens) -> Arrays:
        length = self._encoder.padded_length(len(text.ids), self._tokenizer.max_tokens)
        return self._encoder.row(text, length, self._tokenizer.pad_id, self._pads_left)

    def _apply_head(
        self, texts: list[Tokens], part: Sequence[int], outputs: Sequence[Arrays], results: Array
    ) -> None:
        for index, own in zip(part, outputs, strict=True):
            results[index] = self._head.apply(own, len(texts[index].ids))[: results.shape[1]]

    async def _finish(self, work: Callable[[], _T], size: int, context: RequestContext) -> _T:
        return work() if size < _INLINE_BYTES else await self._after.start(StepCall(context), work)


def _write(asked: _Asked, texts: list[Tokens], results: Array) -> bytes:
    if not np.isfinite(results).all():
        raise InferenceError("the model returned NaN or infinity, as it may in too low a precision")
    return asked.answer(results, sum(len(text.ids) for text in texts))
