"""Every error leaves as an RFC 9457 problem document."""

import logging
import sqlite3

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from colonnade.service.api.results import to_json
from colonnade.service.store.errors import StoreError
from colonnade.service.types.file_handles import lacks_file_handles, no_file_handles
from colonnade.service.types.problems import RETRYABLE, Problem, invalid

log = logging.getLogger("colonnade")

_FROM_STORAGE = (StoreError, sqlite3.Error, OSError)
_EXPECTED = (Problem, RequestValidationError, ValidationError, HTTPException, *_FROM_STORAGE)


def problem_response(problem: Problem) -> Response:
    headers = {"Retry-After": "1"} if problem.status in RETRYABLE else {}
    if problem.status == 401:
        headers["WWW-Authenticate"] = "Bearer"
    if problem.status == 408:
        headers["Connection"] = "close"
    body = to_json(problem.document())
    return Response(body, problem.status, headers, "application/problem+json")


def as_problem(error: Exception) -> Problem:
    if isinstance(error, Problem):
        return error
    if isinstance(error, RequestValidationError | ValidationError):
        fault = error.errors()[0]
        return invalid(str(fault["loc"][-1]) if fault["loc"] else "body", fault["msg"])
    if isinstance(error, HTTPException):
        hint = "; /docs lists the routes, and a stream's id is one percent-encoded segment"
        return Problem(error.status_code, "no_such_route", error.detail + hint)
    if lacks_file_handles(error):
        log.error("%s", problem := no_file_handles())
        return problem
    if isinstance(error, _FROM_STORAGE):
        log.error("cannot use the data folder: %s", error)
        return Problem(500, "storage", f"cannot use the data folder: {error}; check the disk")
    return Problem(500, "internal", "the server failed, and its log says why")


def handle_errors(app: FastAPI) -> None:
    async def respond(request: Request, error: Exception) -> Response:
        response = problem_response(as_problem(error))
        if isinstance(error, HTTPException):
            response.headers.update(error.headers or {})
        return response

    # After the handler for Exception, Starlette raises again and the traceback is logged.
    for kind in (*_EXPECTED, Exception):
        app.add_exception_handler(kind, respond)
