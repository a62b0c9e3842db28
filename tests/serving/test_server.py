"""`serve`, as a process on loopback, asked by the Hub's own client."""

import json
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from types import SimpleNamespace

import pytest
import uvicorn
from helpers import ROOT, command, request, run, server_process, write_lines
from huggingface_hub import InferenceClient

from utils import DocumentIndex, InputError, Reader
from utils.commands import serve
from utils.documents.http_routes import Service
from utils.models import checkpoints

CONTEXT = "After the rain, Mira Bjørnstad won the race in Oslo."
ASKED = {"question": "Who won?", "context": CONTEXT}


@pytest.fixture(scope="module")
def documents(tmp_path_factory):
    folder = tmp_path_factory.mktemp("documents")
    (folder / "race.txt").write_text(CONTEXT, encoding="utf-8")
    return folder


@pytest.fixture(scope="module")
def port(tiny_model, documents):
    flags = {"model": tiny_model(), "documents": documents, "precision": "fp32", "max_body_bytes": 5000}
    flags["allowed_hosts"] = "qa.example"
    with server_process(*command(sys.executable, "-m", "utils", "serve", **flags), cwd=ROOT) as port:
        yield port


@pytest.fixture(scope="module")
def reader(tiny_model):
    return Reader(tiny_model(), precision="fp32")


@pytest.mark.slow
def test_the_hubs_client_gets_readers_answers(port, reader):
    client = InferenceClient(f"http://127.0.0.1:{port}", token="unused")
    assert asdict(client.question_answering(**ASKED)) == pytest.approx(reader(**ASKED))
    options = {
        "top_k": 3,
        "max_answer_len": 2,
        "max_seq_len": 20,
        "doc_stride": 2,
        "max_question_len": 3,
        "handle_impossible_answer": True,
    }
    assert list(map(asdict, client.question_answering(**ASKED, **options))) == list(
        map(pytest.approx, reader(**ASKED, **options))
    )
    whole_word = {"max_answer_len": 1, "align_to_words": True, "handle_impossible_answer": False}
    assert client.question_answering("Who?", "Bjørnstadbakken", **whole_word).answer == "Bjørnstadbakken"
    assert client.question_answering(**ASKED, max_seq_len=128).answer == reader(**ASKED)["answer"]
    with pytest.raises(Exception, match="`question` is blank"):
        client.question_answering(" ", CONTEXT)


def test_many_clients_each_get_their_own_answer(port, reader):
    asked = [ASKED | {"context": CONTEXT[number:]} for number in range(24)]
    with ThreadPoolExecutor(8) as clients:
        replies = list(clients.map(lambda inputs: request(port, "/", {"inputs": inputs}), asked))
    assert replies == [(200, pytest.approx(reader(inputs))) for inputs in asked]


def test_search_and_health(port, reader, documents):
    options = {"top_k": 2, "handle_impossible_answer": False}
    expected = [
        pytest.approx(each | {"document": "race.txt"}) for each in reader.search("Who won?", documents, **options)
    ]
    for body in (
        {"inputs": {"question": "Who won?"}, "parameters": options},
        {"inputs": "Who won?", "parameters": options},
        {"question": "Who won?", **options},
    ):
        assert request(port, "/search", body) == (200, expected)
    assert request(port, "/health", method="GET") == (200, {"status": "ok", "waiting": 0, "documents": 1})


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("/", "{", 400, "Invalid JSON"),
        ("/", b"\xff\xfe", 400, "Invalid JSON"),
        ("/", "[" * 3000, 400, "Invalid JSON"),
        ("/", [], 400, "the body"),
        ("/", {"inputs": {"question": "Who?"}}, 400, "inputs.context"),
        ("/", {"inputs": ASKED | {"question": 7}}, 400, "inputs.question"),
        ("/", {"inputs": ASKED, "parameters": {"top_k": 0}}, 400, "parameters.top_k"),
        ("/", {"inputs": ASKED, "parameters": {"top_k": "2"}}, 400, "parameters.top_k"),
        ("/", {"inputs": ASKED, "parameters": {"max_seq_len": 4000}}, 400, "at most 512"),
        ("/", {"inputs": ASKED, "parameters": {"doc_stride": 370}}, 400, "75%"),
        ("/", {"inputs": ASKED | {"context_file": "README.md"}}, 400, "inputs.context_file"),
        ("/search", {"question": "Who?", "documents": ["README.md"]}, 400, "documents"),
        ("/search", {"inputs": {"question": "Who?", "documents": "README.md"}}, 400, "documents"),
        ("/", {"inputs": ASKED | {"context": "a" * 5000}}, 413, "5,000 bytes"),
        ("/", iter([b" " * 3000] * 2), 413, "5,000 bytes"),
        ("/README.md", {}, 404, "Not Found"),
        ("/health", {}, 405, "Method"),
    ],
)
def test_bad_input_gets_its_cause(port, path, body, status, cause):
    found, reply = request(port, path, body)
    assert found == status and cause in reply["error"]


def test_a_path_as_the_context_is_only_text(port):
    asked = {"inputs": ASKED | {"context": "README.md"}, "parameters": {"handle_impossible_answer": False}}
    found = request(port, "/", asked)[1]
    assert found["answer"] and found["answer"] == "README.md"[found["start"] : found["end"]]


def test_a_full_queue_refuses_at_once_and_recovers():
    entered, release = threading.Event(), threading.Event()

    class Slow:
        members, reads_pages = [SimpleNamespace(window_settings=SimpleNamespace(max_seq_length=9, doc_stride=1))], False

        ask = search = None

        def __call__(self, question, context, **options):
            entered.set()
            release.wait(30)
            return options

    listener = socket.create_server(("127.0.0.1", 0))
    port, service = listener.getsockname()[1], Service(Slow(), None, max_windows=4, max_body_bytes=999, max_queue=1)
    server = uvicorn.Server(uvicorn.Config(service.application(), log_config=None))
    with ThreadPoolExecutor(2) as threads:
        threads.submit(server.run, [listener])
        try:
            first = threads.submit(request, port, "/", {"inputs": ASKED, "parameters": {"max_windows": 9}})
            assert entered.wait(30)
            assert request(port, "/", {"inputs": ASKED})[0] == 503
            assert request(port, "/health", method="GET")[1]["waiting"] == 1
            release.set()
            assert first.result() == request(port, "/", {"inputs": ASKED}) == (200, {"max_windows": 4})
            assert request(port, "/search", {"inputs": "Who?"})[0] == 404
        finally:
            release.set()
            server.should_exit = True


def test_work_for_clients_that_have_gone_is_dropped_and_a_stalled_one_is_sent_away(reader, monkeypatch):
    monkeypatch.setattr("utils.documents.http_routes.SECONDS_FOR_A_BODY", 0.2)
    batches, entered, release, logits = [], threading.Event(), threading.Event(), checkpoints.model_logits

    def held(*words):
        batches.append(entered.set())
        release.wait(30)
        return logits(*words)

    def send(body, length=None):
        client = socket.create_connection(("127.0.0.1", port), 30)
        client.sendall(
            f"POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length or len(body)}\r\n\r\n{body}".encode()
        )
        return client

    def wait_for(count):
        while request(port, "/health", method="GET")[1]["waiting"] != count:
            time.sleep(0.01)

    monkeypatch.setattr(checkpoints, "model_logits", held)
    listener = socket.create_server(("127.0.0.1", 0))
    port, service = listener.getsockname()[1], Service(reader, None, None, max_body_bytes=10**6, max_queue=3)
    server = uvicorn.Server(uvicorn.Config(service.application(), log_config=None))
    with ThreadPoolExecutor(1) as threads:
        threads.submit(server.run, [listener])
        try:
            clients = [send(json.dumps(ASKED | {"context": CONTEXT * 1000})) for _ in range(3)]
            assert entered.wait(30)
            wait_for(3)
            for client in clients:
                client.close()
            wait_for(0)
            release.set()
            assert request(port, "/", ASKED)[0] == 200 and len(batches) == 2
            with send("{", length=100) as stalled:
                assert b" 408 " in stalled.recv(100)
        finally:
            release.set()
            server.should_exit = True


def test_a_taken_port_and_a_missing_extra_show_before_a_model_is_loaded(port, monkeypatch):
    with pytest.raises(InputError, match="Cannot listen"):
        run(serve, model="./missing", port=port)
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    with pytest.raises(InputError, match=r'pip install ".\[serve\]"'):
        run(serve, model="./missing")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "other.example"}, 403),
        ({"Host": "localhost.other.example:8000"}, 403),
        ({"Host": "other.example", "Origin": "http://other.example"}, 403),
        ({"Origin": "https://other.example", "Content-Type": "text/plain"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "localhost:8000", "Origin": "http://localhost:3000"}, 403),
        ({"Host": "localhost:8000", "Origin": "http://localhost:8000"}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Host": "QA.example:443"}, 200),
        ({"Origin": "https://qa.example"}, 200),
    ],
)
def test_another_sites_page_gets_nothing(port, headers, status):
    for path, body, method in (("/search", {"question": "Who won?"}, "POST"), ("/health", None, "GET")):
        found, reply = request(port, path, body, method, headers=headers)
        assert found == status and (status == 200 or "--allowed_hosts" in reply["error"])


def test_documents_are_named_without_the_path_to_their_folder(tmp_path):
    names = ["a/docs/deep/x.txt", "b/docs/x.txt", "notes/x.txt", "y.txt"]
    files = [str(write_lines(tmp_path / name, ["text"])) for name in names]
    index = DocumentIndex([tmp_path / name for name in ("a/docs", "b/docs", "notes", "y.txt")])
    assert list(map(index.relative_name, files)) == ["docs (1)/deep/x.txt", "docs (2)/x.txt", "notes/x.txt", "y.txt"]
    assert DocumentIndex(tmp_path / "a/docs").relative_name(files[0]) == "deep/x.txt"
    assert DocumentIndex(files[3]).relative_name(files[3]) == "y.txt"
