"""Why the server cannot start, and why a request was not served."""

import re
from typing import Any

import kvsafe
from kvsafe import Code

_TOO_LONG = 400, "context_length_exceeded"
_BUSY = 429, "rate_limit_exceeded"
_INVALID = 400, "invalid_value"

_ANSWERS: dict[Code, tuple[int, str]] = {
    Code.CONTEXT_EXCEEDED: _TOO_LONG,
    Code.POOL_TOO_SMALL: _TOO_LONG,
    Code.QUOTA_EXCEEDED: _TOO_LONG,
    Code.INVALID_PROMPT: _INVALID,
    Code.INVALID_ARGUMENT: _INVALID,
    Code.OVERLOADED: _BUSY,
    Code.POOL_FULL: _BUSY,
    Code.SHUTTING_DOWN: (503, "shutting_down"),
    Code.PEER_UNAVAILABLE: (503, "peer_unavailable"),
    Code.DEADLINE: (504, "deadline"),
}

# A message may quote what the client sent.
_LONGEST_MESSAGE = 1024
_LONGEST_PARAM = 128


class SetupError(Exception):
    """The server cannot run as it was asked to."""


class ApiError(Exception):
    """An answer other than success. Its message is for the client, and never for the log."""

    def __init__(
        self,
        status: int,
        code: str,
        message: str,
        param: str | None = None,
        *,
        retryable: bool = False,
    ) -> None:
        super().__init__(code)
        self.status = status
        self.code = code
        self.message = message[:_LONGEST_MESSAGE]
        self.param = param and param[:_LONGEST_PARAM]
        self.retryable = retryable

    @property
    def body(self) -> dict[str, Any]:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        kind = "rate_limit_error" if self.status == 429 else kind
        fields = {"message": self.message, "type": kind, "param": self.param, "code": self.code}
        return {"error": fields}

    @property
    def headers(self) -> dict[str, str]:
        # OpenAI's clients obey this header, and otherwise retry every 5xx.
        headers = {"x-should-retry": "true" if self.retryable else "false"}
        if self.status in (429, 503):
            headers["retry-after"] = "1"
        if self.status == 401:
            headers["www-authenticate"] = "Bearer"
        return headers


def invalid(param: str, problem: str) -> ApiError:
    return ApiError(*_INVALID, f"invalid '{param}': {problem}", param)


def unsupported(param: str, advice: str = "leave it out") -> ApiError:
    return ApiError(400, "unsupported_parameter", f"'{param}' is not supported; {advice}", param)


def busy(message: str) -> ApiError:
    return ApiError(*_BUSY, message, retryable=True)


def translate(error: kvsafe.Error, prompt_param: str) -> ApiError:
    """Addresses, pages and other requests' numbers stay out of what a client is told."""
    name = error.code.name.lower()
    status, code = _ANSWERS.get(error.code, (500, name))
    if status < 500:
        message = re.sub(r"peer \S+: ", "", error.message)
    else:
        message = f"the request failed ({name}); the server's log has the cause"
    about_prompt = status == 400 and error.code is not Code.INVALID_ARGUMENT
    param = prompt_param if about_prompt else None
    return ApiError(status, code, message, param, retryable=error.retryable)
