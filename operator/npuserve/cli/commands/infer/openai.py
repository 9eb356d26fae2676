"""Asks a model that speaks OpenAI's API: a language model, an embedding model or a reranker."""

import json
from collections.abc import Callable
from http import HTTPStatus

from npuserve.api.base import Json
from npuserve.cli.commands.infer.answers import print_answer
from npuserve.cli.commands.infer.client import Answer, Client, RefusedError
from npuserve.cli.commands.infer.payload import Payload, is_tensors
from npuserve.cli.commands.infer.texts import request_or_texts
from npuserve.cli.commands.infer.tokens import check_body, note_limit, print_stream
from npuserve_runtime.contract import openai
from npuserve_runtime.contract.failure import CommandError

_ROUTE_BY_TASK = {"Embedding": openai.EMBEDDINGS, "Rerank": openai.RERANK}
_STREAMING = ("stream", "stream_options")
# What these ask for is more than one run of text.
_NOT_ONLY_TEXT = ("tools", "functions", "logprobs")
# llama.cpp has every route, and answers 501 at one that it was not started for.
_NO_SUCH_ROUTE = (HTTPStatus.NOT_FOUND, HTTPStatus.METHOD_NOT_ALLOWED, HTTPStatus.NOT_IMPLEMENTED)
_USAGE = (
    "A language model takes one question, in quotes. An embedding model takes one text or more,"
    " and a reranker a query and then its documents."
)


def listed_models(client: Client) -> list[str]:
    """Empty for a server of another API. Asking wakes no model that has this one."""
    try:
        cards = client.get_json(openai.MODELS).get("data")
    except RefusedError as refusal:
        if refusal.answer.status not in _NO_SUCH_ROUTE:
            raise
        return []
    cards = cards if isinstance(cards, list) else []
    return [str(card["id"]) for card in cards if isinstance(card, dict) and "id" in card]


class OpenAIModel:
    def __init__(self, client: Client, name: str, path: str | None, task: str | None) -> None:
        self._client, self._name, self._path = client, name, path and f"/{path.lstrip('/')}"
        self._text_route = self._path or _ROUTE_BY_TASK.get(task or "")
        # The route that has taken text, so that many inputs do not each search for it.
        self._found: str | None = None

    def infer(self, payload: Payload) -> Answer:
        if is_tensors(payload):
            return self._client.infer(payload)
        answer = self._ask(request_or_texts(payload), self._post_for_body)
        check_body(answer)
        return answer

    def print(self, given: Json | list[str], output: str | None) -> None:
        # With --path, a request is the user's own, and so is the form of its answer.
        is_users = self._path is not None and isinstance(given, dict)
        as_events = False

        def post(route: str, request: Json) -> Answer:
            nonlocal as_events
            as_events = is_users or not _is_only_text(route, request)
            streamed = request if as_events else request | {"stream": True}
            return self._client.post_for_events(route, _encode(streamed))

        answer = self._ask(given, self._post_for_body if output else post)
        if answer.events:
            print_stream(answer, answer.events, as_events=as_events)
        else:
            print_answer(answer, output)
            note_limit(check_body(answer))

    def _post_for_body(self, route: str, request: Json) -> Answer:
        whole = {key: value for key, value in request.items() if key not in _STREAMING}
        return self._client.post_json(route, _encode(whole))

    def _ask(self, given: Json | list[str], send: Callable[[str, Json], Answer]) -> Answer:
        named = {"model": self._name}
        if isinstance(given, dict):
            return send(self._path or _route_of(given), named | given)
        if not all(text.strip() for text in given):
            raise CommandError("the text is empty")
        if route := self._text_route or self._found:
            return send(route, named | _request(route, given))
        # No list of models says what each one does.
        routes = (
            (openai.EMBEDDINGS, openai.RERANK) if given[1:] else (openai.CHAT, openai.EMBEDDINGS)
        )
        refusals = []
        for route in routes:
            try:
                answer = send(route, named | _request(route, given))
            except RefusedError as refusal:
                if refusal.answer.status not in _NO_SUCH_ROUTE:
                    raise
                refusals.append(refusal)
            else:
                self._found = route
                return answer
        raise CommandError(f"{refusals[0].message}\n{_USAGE}")


def _route_of(request: Json) -> str:
    for key, route in openai.PATH_BY_KEY.items():
        if key in request:
            return route
    raise CommandError(
        f"the request has none of the keys {', '.join(openai.PATH_BY_KEY)}. Name its route with"
        " --path, or send it as text with --content-type text/plain."
    )


def _request(route: str, texts: list[str]) -> Json:
    first, *others = texts
    if route == openai.EMBEDDINGS:
        return {"input": texts}
    if route == openai.RERANK and others:
        return {"query": first, "documents": others}
    if route == openai.CHAT and not others:
        return {"messages": [{"role": "user", "content": first}]}
    if route == openai.COMPLETIONS and not others:
        return {"prompt": first}
    raise CommandError(_USAGE if route in openai.PATH_BY_KEY.values() else f"{route} takes JSON")


def _is_only_text(route: str, request: Json) -> bool:
    return (
        route in (openai.CHAT, openai.COMPLETIONS)
        and request.get("stream") is not False
        and request.get("n") in (None, 1)
        and not isinstance(request.get("prompt"), list)
        and not any(map(request.get, _NOT_ONLY_TEXT))
    )


def _encode(request: Json) -> bytes:
    try:
        return json.dumps(request, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        raise CommandError("the input is not Unicode text") from None
