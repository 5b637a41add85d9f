"""Refusals and failures, in the shape of OpenAI's."""

from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse

from vocable.errors import VocableError

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error", 500: "server_error"}
_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "1"},
    500: {"Connection": "close"},  # uvicorn closes it after a failure, and an unwarned client loses its next request.
}


class Refusal(VocableError):
    """A mistake in a request. `param` is the field at fault."""

    def __init__(self, message: str, param: str | None = None, status: int = 400, code: str | None = None) -> None:
        super().__init__(message)
        self.param, self.status, self.code = param, status, code


def error_body(error: Exception) -> dict[str, Any]:
    refusal = _as_refusal(error)
    kind = _TYPES.get(refusal.status, "invalid_request_error")
    message = str(refusal).encode(errors="replace").decode()  # It may quote half of a surrogate pair.
    return {"error": {"message": message, "type": kind, "param": refusal.param, "code": refusal.code}}


def error_response(error: Exception) -> JSONResponse:
    status = _as_refusal(error).status
    headers = error.headers if isinstance(error, HTTPException) else _HEADERS.get(status)
    return JSONResponse(error_body(error), status, headers)


def _as_refusal(error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, VocableError):
        return Refusal(str(error))
    if isinstance(error, HTTPException):
        return Refusal(error.detail, status=error.status_code)
    return Refusal("The server failed at this request. Its log says why.", status=500)
