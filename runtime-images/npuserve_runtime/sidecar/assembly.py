"""Makes one answer of a stream's chunks, for an engine that is always asked for a stream."""

from typing import Any

# Each chunk has a further piece of these. Any other text is repeated or given once.
_GROWING = ("content", "reasoning_content", "refusal", "arguments", "text")


class Assembly:
    def __init__(self) -> None:
        self._whole: dict[str, Any] = {}

    def add(self, chunk: dict[str, Any]) -> None:
        _merge(self._whole, chunk)

    def finish(self) -> dict[str, Any]:
        whole = self._whole
        whole["object"] = str(whole.get("object", "")).removesuffix(".chunk")
        whole["choices"].sort(key=lambda choice: choice.get("index", 0))
        for choice in (each for each in whole["choices"] if "delta" in each):
            message = choice["message"] = choice.pop("delta")
            message["content"] = message.get("content") or ""
            for call in message.get("tool_calls") or ():
                call.pop("index", None)
        return whole


def _merge(whole: dict[str, Any], part: dict[str, Any]) -> None:
    for key, value in part.items():
        before = whole.get(key)
        if isinstance(before, dict) and isinstance(value, dict):
            _merge(before, value)
        elif isinstance(before, list) and isinstance(value, list):
            _extend(before, value)
        elif isinstance(before, str) and isinstance(value, str) and key in _GROWING:
            whole[key] += value
        elif value is not None or key not in whole:
            whole[key] = value


def _extend(whole: list[Any], items: list[Any]) -> None:
    """Choices and tool calls have an index, and come in pieces."""
    for item in items:
        is_piece = isinstance(item, dict) and "index" in item
        earlier = (each for each in whole if each.get("index") == item["index"])
        if is_piece and (same := next(earlier, None)):
            _merge(same, item)
        else:
            whole.append(item)
