"""The server under 16 clients, of which half disconnect or stall, and how soon it ends after SIGTERM.

    python -m benchmarks.hard_clients MODEL --seconds 120

It starts its own server, on the loopback address.
"""

import argparse
import http.client
import json
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil

from utils.reporting.tables import markdown_table

from .processes import ROOT

SENTENCE = "After the rain, Mira won the race. "
SHORT, LONG = (json.dumps({"question": "Who won?", "context": SENTENCE * count}) for count in (1, 2000))


def begin(port: int, body: str, length: int) -> socket.socket:
    client = socket.create_connection(("127.0.0.1", port))
    client.sendall(f"POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n{body}".encode())
    return client


def live(port: int, end: float) -> list[tuple[int, float]]:
    """The status and the seconds of each request."""
    replies = []
    while (began := time.monotonic()) < end:
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
        connection.request("POST", "/", SHORT)
        replies.append((connection.getresponse().status, time.monotonic() - began))
        connection.close()
        time.sleep(0.5)
    return replies


def rude(port: int, end: float, stalls: bool) -> None:
    """Send a long request and go, or a part of one and wait."""
    while time.monotonic() < end:
        with begin(port, LONG[:10] if stalls else LONG, len(LONG)):
            time.sleep(35 if stalls else 0.05)
        time.sleep(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--seconds", type=float, default=120)
    flags = parser.parse_args()
    command = [sys.executable, "-m", "utils", "serve", "--model", flags.model, "--port", "0"]
    with (
        subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as server,
        ThreadPoolExecutor(16) as pool,
    ):
        try:
            port, end = int(next(iter(server.stdout or ())).rpartition(":")[2]), time.monotonic() + flags.seconds
            polite = [pool.submit(live, port, end) for _ in range(8)]
            others = [pool.submit(rude, port, end, number < 4) for number in range(8)]
            memory = []
            for _ in range(4):
                time.sleep(flags.seconds / 4)
                memory.append(f"{psutil.Process(server.pid).memory_info().rss / 2**20:.0f}")
            replies = [reply for client in polite for reply in client.result()]
            for client in others:
                client.result()
            with begin(port, "{", 100), begin(port, LONG, len(LONG)):
                time.sleep(1)
                began = time.monotonic()
                server.terminate()
                server.wait()
                stopping = time.monotonic() - began
        finally:
            server.kill()
    rows = [["status", "requests", "longest, seconds"]]
    for status in sorted({status for status, _ in replies}):
        seconds = [own for found, own in replies if found == status]
        rows.append([str(status), str(len(seconds)), f"{max(seconds):.2f}"])
    print(
        f"{markdown_table(rows)}\nMB after each quarter: {', '.join(memory)}. It ended {stopping:.1f} s after SIGTERM."
    )


if __name__ == "__main__":
    main()
