"""Why a request gets no answer, with the status that each protocol gives for it."""


class ProtocolError(Exception):
    http_status = 500
    grpc_status = 13
    # Set on a refusal that came too late for the request to be repeated.
    may_have_run = False


class InvalidRequest(ProtocolError):
    http_status = 400
    grpc_status = 3


class Unauthenticated(ProtocolError):
    http_status = 401
    grpc_status = 16


class NotFound(ProtocolError):
    http_status = 404
    grpc_status = 5


class UnknownModel(NotFound):
    """For a body that names its model."""

    def __init__(self, name: str) -> None:
        super().__init__(f"the request is for the unknown model {quote(name)}")
        self.name = name


class WrongMethod(ProtocolError):
    http_status = 405
    grpc_status = 12

    def __init__(self, path: str, method: str, allowed: list[str]) -> None:
        super().__init__(f"{quote(path)} takes {' or '.join(allowed)}, not {quote(method)}")
        self.allowed = allowed


class TooLarge(ProtocolError):
    http_status = 413
    grpc_status = 8

    def __init__(self, limit: int, source: str = "(runtime.maxRequestBytes)") -> None:
        super().__init__(f"the request is larger than the limit of {limit} bytes {source}")


class UploadStalled(ProtocolError):
    http_status = 408
    grpc_status = 4


class RepliesUnread(ProtocolError):
    http_status = 429
    grpc_status = 8

    def __init__(self, limit: int) -> None:
        super().__init__(
            f"over {limit} bytes of replies are unread; read them while you send, "
            "or keep fewer requests under way"
        )


class CallerGone(ProtocolError):
    http_status = 400
    grpc_status = 1

    def __init__(self, why: str = "the caller has gone away") -> None:
        super().__init__(why)


class DeadlineExceeded(CallerGone):
    grpc_status = 4

    def __init__(self) -> None:
        super().__init__("the call's deadline (grpc-timeout) has passed")


class Unsupported(ProtocolError):
    http_status = 501
    grpc_status = 12


class Unavailable(ProtocolError):
    http_status = 503
    grpc_status = 14


def quote(value: object) -> str:
    """A caller's value, short enough for a message."""
    if isinstance(value, list | dict):
        return "an array" if isinstance(value, list) else "an object"
    text = ascii(value[:101] if isinstance(value, str | bytes) else value)
    return text if len(text) <= 100 else f"{text[:100]}..."
