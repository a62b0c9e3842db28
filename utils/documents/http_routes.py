"""The HTTP application of `serve`, on Starlette. One thread runs the model, and requests wait their turn."""

import asyncio
import codecs
import json
import re
import threading
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from ..data.examples import cuts_word
from ..errors import InputError
from ..models.inference import ABANDONED
from ..serving.reader import Reader
from ..serving.requests import Result
from .document_index import DocumentIndex
from .web_pages import Link, asking_page, link_to, source_page

LOOPBACK = ("localhost", "127.0.0.1", "::1", "0.0.0.0", "::")
SECONDS_FOR_A_BODY = 30
MOST_ANSWERS = 100
LONGEST_ANSWER = 512
MOST_PASSAGES = 50  # That a search may ask for.
MOST_OVERLAP = 0.75  # Of a window. With more, a small body could ask for any number of windows.


class _Strict(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")


class _Question(_Strict):
    question: str


class _QuestionInContext(_Question):
    context: str


class _SearchParameters(_Strict):
    top_k: int | None = Field(None, ge=1, le=MOST_ANSWERS)
    max_answer_len: int | None = Field(None, ge=1, le=LONGEST_ANSWER)
    handle_impossible_answer: bool | None = None
    max_windows: int | None = Field(None, ge=1, le=MOST_PASSAGES)


class _AnswerParameters(_SearchParameters):
    max_seq_len: int | None = Field(None, ge=1, le=8192)
    doc_stride: int | None = Field(None, ge=0)
    max_question_len: int | None = Field(None, ge=1)
    align_to_words: bool | None = None


class _SearchBody(_Strict):
    inputs: _Question
    parameters: _SearchParameters | None = None
    options: dict[str, Any] | None = None  # What older clients say to the Hub's queue. It is ignored.

    @model_validator(mode="before")
    @classmethod
    def _nested(cls, body: Any) -> Any:
        """Also take a body that has the question and the parameters side by side, or only a question as `inputs`."""
        if isinstance(body, dict) and "inputs" not in body:
            inputs = {name: body.pop(name) for name in ("question", "context") if name in body}
            return {"inputs": inputs, "parameters": body.get("parameters") if list(body) == ["parameters"] else body}
        if isinstance(body, dict) and isinstance(body["inputs"], str):
            return body | {"inputs": {"question": body["inputs"]}}
        return body


class _AnswerBody(_SearchBody):
    inputs: _QuestionInContext
    parameters: _AnswerParameters | None = None


Body = TypeVar("Body", bound=_SearchBody)


class Service:
    """The routes. `max_windows` is the most that any request is given, and `max_queue` counts the one at work too.

    `hosts` are the names by which the server may be asked, besides its `own_name` and its address.
    """

    def __init__(
        self,
        reader: Reader,
        index: DocumentIndex | None,
        max_windows: int | None,
        max_body_bytes: int,
        max_queue: int,
        hosts: Sequence[str] = (),
        own_name: str = "localhost",
    ) -> None:
        self.reader, self.index, self.max_windows = reader, index, max_windows
        self.max_body_bytes, self.max_queue = max_body_bytes, max_queue
        self.hosts, self.own_name = {_host_name(host) for host in hosts}, own_name.lower()
        self._worker, self._waiting = ThreadPoolExecutor(max_workers=1), 0

    def application(self) -> ASGIApp:
        """What an ASGI server runs."""
        routes = [
            Route("/", self._queued(_AnswerBody, self._answer), methods=["POST"]),
            Route("/", lambda _: asking_page(), methods=["GET"]),
            Route("/documents", self._documents, methods=["GET"]),
            Route("/source", self._source, methods=["GET"]),
            Route("/ask", self._queued(_SearchBody, self._ask), methods=["POST"]),
            Route("/search", self._queued(_SearchBody, self._search), methods=["POST"]),
            Route("/health", self._health, methods=["GET"]),
        ]
        return self._guard(Starlette(routes=routes, exception_handlers={HTTPException: _refusal}))

    def _guard(self, application: ASGIApp) -> ASGIApp:
        """A page in the user's browser can reach this port, also by pointing its own site's name at this machine."""

        async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
            headers, address = Headers(scope=scope), (scope.get("server") or [""])[0]
            host, origin = headers.get("host", ""), headers.get("origin")
            if _host_name(host) not in {*LOOPBACK, self.own_name, address, *self.hosts}:
                foreign = f"the host {host}"
            elif origin and origin.partition("://")[2] != host and _host_name(origin) not in self.hosts:
                foreign = f"pages of {origin}"
            else:
                return await application(scope, receive, send)
            refusal = f"This server does not answer for {foreign}. To allow that, name it in --allowed_hosts."
            return await _json({"error": refusal}, 403)(scope, receive, send)

        return guarded

    async def _health(self, request: Request) -> Response:
        is_gone = self.index is not None and self.index.missing
        state = {"status": "documents are gone" if is_gone else "ok", "waiting": self._waiting}
        return _json(state | {"documents": len(self.index or ())}, 503 if is_gone else 200)

    @property
    def _index(self) -> DocumentIndex:
        if self.index is None:
            raise HTTPException(404, "This server has no documents. Start it with --documents.")
        return self.index

    def _documents(self, request: Request) -> Response:
        documents, passed_over = self._index.current()
        unread = {name: f"{name} {document.warning}" for name, document in documents.items() if document.warning}
        return _json(
            {"count": len(documents), "read_in_part": unread, "passed_over": passed_over, "gone": self._index.missing}
        )

    def _source(self, request: Request) -> Response:
        """A name is only looked up in the index, and never used as a path."""
        try:
            link = Link.model_validate(dict(request.query_params))
        except ValidationError as error:
            raise _bad_request(error) from None
        return source_page(link, self._index.current()[0].get(link.document))

    def _queued(self, kind: type[Body], work: Callable[[Body], Any]) -> Callable[[Request], Awaitable[Response]]:
        async def respond(request: Request) -> Response:
            try:
                body = kind.model_validate_json((await self._read(request)).removeprefix(codecs.BOM_UTF8))
            except ValidationError as error:
                raise _bad_request(error) from None
            if self._waiting >= self.max_queue:
                raise HTTPException(503, f"{self.max_queue} requests are waiting. Try again.", {"Retry-After": "1"})
            self._waiting += 1
            try:
                return _json(await self._unless_gone(request, partial(work, body)))
            except InputError as error:
                raise HTTPException(400, str(error)) from None
            finally:
                self._waiting -= 1

        return respond

    async def _unless_gone(self, request: Request, work: Callable[[], Any]) -> Any:
        """The work's result. If the client goes or the server stops, the work is dropped, also once it has begun."""
        abandoned = threading.Event()

        def run() -> Any:
            ABANDONED.set(abandoned)
            return work()

        done = asyncio.get_running_loop().run_in_executor(self._worker, run)
        gone = asyncio.ensure_future(request.receive())  # After the body, the only message is that of a disconnect.
        try:
            await asyncio.wait([done, gone], return_when=asyncio.FIRST_COMPLETED)
            if not done.done():
                raise HTTPException(400, "The client has gone.")
            return done.result()
        except asyncio.CancelledError:
            raise HTTPException(503, "The server is stopping.") from None
        finally:
            abandoned.set()
            done.cancel()
            gone.cancel()

    async def _read(self, request: Request) -> bytes:
        """The body. Starlette's own limit would refuse it without saying what the limit is."""
        too_large = HTTPException(413, f"The body is larger than this server's limit, {self.max_body_bytes:,} bytes.")
        if int(request.headers.get("content-length", 0)) > self.max_body_bytes:
            raise too_large
        body = bytearray()
        try:
            async with asyncio.timeout(SECONDS_FOR_A_BODY):
                async for chunk in request.stream():
                    body += chunk
                    if len(body) > self.max_body_bytes:
                        raise too_large
        except (ClientDisconnect, asyncio.CancelledError):
            raise HTTPException(400, "The body was cut short.") from None
        except TimeoutError:
            late = f"The body did not come within {SECONDS_FOR_A_BODY} seconds."
            raise HTTPException(408, late, {"Connection": "close"}) from None
        return bytes(body)

    def _options(self, body: _SearchBody) -> dict[str, Any]:
        options = body.parameters.model_dump(exclude_none=True) if body.parameters else {}
        if self.max_windows and not (self.reader.reads_pages and isinstance(body, _AnswerBody)):  # A stack has its cut.
            options["max_windows"] = min(options.get("max_windows", self.max_windows), self.max_windows)
        return options

    def _answer(self, body: _AnswerBody) -> Result | list[Result]:
        options, context = self._options(body), body.inputs.context
        aligns, usual = options.pop("align_to_words", False), self.reader.members[0].window_settings
        length, overlap = options.get("max_seq_len", usual.max_seq_length), options.get("doc_stride", usual.doc_stride)
        if "doc_stride" in options and overlap > MOST_OVERLAP * length:
            raise InputError(
                f"doc_stride is {overlap}, and may be at most {MOST_OVERLAP:.0%} of max_seq_len, {length}."
            )
        found = self.reader(body.inputs.question, context, **options)
        if not aligns:
            return found
        return (
            [_whole_words(each, context) for each in found] if isinstance(found, list) else _whole_words(found, context)
        )

    def _search(self, body: _SearchBody) -> list[Result]:
        found = self.reader.search(body.inputs.question, self._index, **self._options(body))
        return [result | {"document": self._index.relative_name(result["document"])} for result in found]

    def _ask(self, body: _SearchBody) -> list[Result]:
        results, question = [], body.inputs.question
        with self._index.lock:  # So that the links are to the very texts that were searched.
            for found in self.reader.ask(question, self._index, **self._options(body)):
                name, document = self._index.relative_name(found["document"]), self._index[found["document"]]
                results.append(found | {"document": name, "link": link_to(found, name, document, question)})
        return results


def _bad_request(error: ValidationError) -> HTTPException:
    fault = error.errors()[0]
    return HTTPException(400, f"{'.'.join(map(str, fault['loc'])) or 'the body'}: {fault['msg']}.")


def _host_name(address: str) -> str:
    """The name in a Host or an Origin header, without the scheme and the port."""
    name = address.lower().rpartition("://")[2].rstrip("/")
    return re.sub(r"^\[(.*)\](?::\d+)?$|^([^:]*):\d+$", lambda match: match[1] or match[2], name)


def _whole_words(result: Result, context: str) -> Result:
    """The answer, widened to the edges of the words that it cuts."""
    start, end = result["start"], result["end"]
    if context[start:end] != result["answer"]:  # It is from HTML, or is YES or NO.
        return result
    while cuts_word(context, (start, start)):
        start -= 1
    while cuts_word(context, (end, end)):
        end += 1
    return result | {"answer": context[start:end], "start": start, "end": end}


def _json(value: Any, status: int = 200, headers: Any = None) -> Response:
    return Response(json.dumps(value), status, headers, "application/json")


async def _refusal(request: Request, error: Any) -> Response:
    return _json({"error": error.detail}, error.status_code, error.headers)
