"""Reads an engine's answer as it comes: its text, its token counts, and whether it is whole.

It knows chat and plain completions, OpenAI's responses and Anthropic's messages.
"""

import json
import re
from dataclasses import dataclass, field
from typing import Any

CONTENT_TYPE = "text/event-stream"

_EVENT_END = re.compile(rb"\r?\n\r?\n")
# llama.cpp has also sent its errors in a field of their own.
_FIELD = re.compile(rb"^(data|error): ?(.*?)\r?$", re.MULTILINE)
_BROKEN_FINISHES = ("abort", "error")
_LAST_EVENTS = ("response.completed", "response.incomplete", "message_stop")


@dataclass(frozen=True, slots=True)
class Event:
    # As it came, with the empty line that ends it.
    raw: bytes
    # What it adds to the first choice's answer.
    text: str = ""
    # It is the `[DONE]` after which clients stop reading.
    is_done: bool = False
    # It has only the token counts that `stream_options.include_usage` asks for.
    is_usage: bool = False
    data: dict[str, Any] = field(default_factory=dict)


class Answer:
    """Give it a stream with `feed`, or a parsed body with `note`."""

    def __init__(self) -> None:
        self.has_tokens = False
        # What the engine said went wrong, and the HTTP status that stands for.
        self.error: str | None = None
        self.error_status = 500
        self.prompt_tokens = self.cached_tokens = self.generated_tokens = 0
        # The request's `n`.
        self.choices = 1
        # By the choice's index. None until it has finished.
        self.finish_reasons: dict[object, object] = {}
        self._has_last_event = False
        self._unfinished = bytearray()

    @property
    def unfinished_bytes(self) -> int:
        return len(self._unfinished)

    @property
    def problem(self) -> str | None:
        """Why the answer is not whole, now that no more of it will come."""
        reasons = self.finish_reasons.values()
        if self.error is not None:
            return self.error
        if broken := next((each for each in reasons if each in _BROKEN_FINISHES), None):
            return f"the engine ended the answer with the finish_reason {broken}"
        is_whole = self._has_last_event or (len(reasons) >= self.choices and all(reasons))
        return None if is_whole else "the answer broke off before its end"

    def feed(self, chunk: bytes) -> list[Event]:
        """The events that this completes. An empty chunk ends the stream."""
        start, searched = 0, max(0, len(self._unfinished) - 3)
        self._unfinished += chunk or (b"\n\n" if self._unfinished else b"")
        events = []
        for end in [match.end() for match in _EVENT_END.finditer(self._unfinished, searched)]:
            events.append(self._event(bytes(self._unfinished[start:end])))
            start = end
        del self._unfinished[:start]
        return events

    def _event(self, raw: bytes) -> Event:
        fields = _FIELD.findall(raw)
        data = b"\n".join(value for _, value in fields)
        if data.strip() == b"[DONE]":
            return Event(raw, is_done=True)
        try:
            body = json.loads(data)
        except (ValueError, RecursionError):
            # Such as a comment that keeps the connection alive.
            return Event(raw)
        body = _object({"error": body} if fields[0][0] == b"error" else body)
        is_usage = body.get("choices") == [] and bool(body.get("usage"))
        return Event(raw, self.note(body), is_usage=is_usage, data=body)

    def note(self, body: object) -> str:
        """Takes an event's data or a whole answer, and returns its text."""
        fields = _object(body)
        kind, inner = fields.get("type"), _object(fields.get("response") or fields.get("message"))
        self._note_usage(_object(fields.get("usage") or inner.get("usage")))
        is_error = "error" in (kind, fields.get("object")) or kind == "response.failed"
        is_error |= fields.get("status") in ("failed", "cancelled")
        if error := fields.get("error") or inner.get("error") or (is_error and fields):
            self._note_error(error)
            return ""
        if isinstance(choices := fields.get("choices"), list):
            return "".join(self._note_choice(_object(choice)) for choice in choices)
        # A whole answer is a `message`, or has `output`.
        self._has_last_event |= kind in (*_LAST_EVENTS, "message") or "output" in fields
        if isinstance(kind, str) and kind.endswith("delta"):
            self.has_tokens = True
            delta = fields.get("delta")
            return _text(
                delta if kind == "response.output_text.delta" else _object(delta).get("text")
            )
        items = _list(fields.get("output")) or [fields]
        parts = (part for item in items for part in _list(_object(item).get("content")))
        return "".join(_text(_object(part).get("text")) for part in parts)

    def _note_choice(self, choice: dict[str, Any]) -> str:
        index = choice.get("index") if isinstance(choice.get("index"), int) else 0
        self.finish_reasons[index] = choice.get("finish_reason") or self.finish_reasons.get(index)
        message = _object(choice.get("delta") or choice.get("message"))
        text = _text(message.get("content") or choice.get("text"))
        if not self.has_tokens:
            # Reasoning and tool calls are tokens too.
            self.has_tokens = bool(text) or any(v for k, v in message.items() if k != "role")
        return "" if index else text

    def _note_error(self, error: object) -> None:
        fields = _object(error)
        self.error = _text(fields.get("message") or error) or "the engine reported an error"
        if isinstance(code := fields.get("code"), int) and 400 <= code < 500:
            self.error_status = code

    def _note_usage(self, usage: dict[str, Any]) -> None:
        """Counts are totals so far, and a later event may leave one out."""
        if not usage:
            return
        details = _object(usage.get("prompt_tokens_details") or usage.get("input_tokens_details"))
        # Anthropic's `input_tokens` leaves the cached ones out.
        beside = _count(usage, "cache_read_input_tokens")
        prompt = _count(usage, "prompt_tokens", "input_tokens") + beside
        self.prompt_tokens = prompt or self.prompt_tokens
        self.cached_tokens = _count(details, "cached_tokens") or beside or self.cached_tokens
        generated = _count(usage, "completion_tokens", "output_tokens")
        self.generated_tokens = generated or self.generated_tokens


def _object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _list(value: object) -> list[object]:
    return value if isinstance(value, list) else []


def _text(value: object) -> str:
    return value if isinstance(value, str) else ""


def _count(fields: dict[str, Any], *names: str) -> int:
    values = map(fields.get, names)
    return next((each for each in values if isinstance(each, int) and 0 < each < 2**53), 0)
