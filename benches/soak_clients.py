"""The ordinary clients of soak.py, and the odd ones. Each ordinary one counts its requests as `ok` or by what went wrong."""

import gzip
import http.client
import random
import socket
import ssl
import threading
from collections import Counter
from contextlib import closing, suppress
from dataclasses import dataclass

from cdn_rig import page
from rig import LOOPBACK

PAGE, FILM = page(), random.Random(1).randbytes(20_000_000)


@dataclass(frozen=True)
class Clients:
    port: int
    tls_port: int
    stop: threading.Event

    def read(self, number: int, outcomes: Counter[str]) -> None:
        """Pages, comments and seeks in a film, over TLS for every second reader. It connects anew now and then."""
        trusting = ssl.create_default_context()
        trusting.check_hostname, trusting.verify_mode = False, ssl.CERT_NONE
        while not self.stop.is_set():
            plain = http.client.HTTPConnection(LOOPBACK, self.port, timeout=10)
            secure = http.client.HTTPSConnection(LOOPBACK, self.tls_port, timeout=10, context=trusting)
            with closing(secure if number % 2 else plain) as connection:
                for _ in range(50):
                    outcomes[outcome := ask(connection, f"192.0.2.{number}")] += 1
                    if outcome != "ok" or self.stop.wait(0.04):
                        break

    def download(self, number: int, outcomes: Counter[str]) -> None:
        """2 MB that may not be stored, so slowly that they are spooled."""
        while not self.stop.is_set():
            try:
                with closing(http.client.HTTPConnection(LOOPBACK, self.port, timeout=10)) as connection:
                    connection.request("GET", "/download", headers={"X-Forwarded-For": f"192.0.2.{number}"})
                    response, body = connection.getresponse(), b""
                    while piece := response.read(100_000):
                        body += piece
                        self.stop.wait(0.2)
                outcomes["ok" if body == FILM[:2_000_000] else f"download: {response.status}"] += 1
            except (OSError, http.client.HTTPException) as error:
                outcomes[f"download: {error!r}"] += 1

    def misbehave(self) -> None:
        """Garbage, half a request, and requests that are left before their answer."""
        while not self.stop.wait(0.05):
            with suppress(OSError), socket.create_connection((LOOPBACK, random.choice([self.port, self.tls_port])), 10) as client:
                client.sendall(random.choice([random.randbytes(200), b"GET / HT", b"GET /film HTTP/1.1\r\nHost: a\r\n\r\n"]))


def ask(connection: http.client.HTTPConnection, address: str) -> str:
    at = random.randrange(len(FILM) - 50_000)
    method, path, fields, wanted = random.choice([
        ("GET", "/", {}, PAGE),
        ("GET", f"/articles/{random.randrange(300)}", {}, PAGE),
        ("GET", "/film", {"Range": f"bytes={at}-{at + 49_999}"}, FILM[at : at + 50_000]),
        ("POST", "/comments", {}, b"thanks"),
    ])
    try:
        body = b"x" * 2000 if method == "POST" else None
        connection.request(method, path, body, {"Host": "news.test", "X-Forwarded-For": address, "Accept-Encoding": "gzip"} | fields)
        response = connection.getresponse()
        got = gzip.decompress(response.read()) if response.headers["Content-Encoding"] else response.read()
    except (OSError, EOFError, http.client.HTTPException) as error:
        return f"{path[:5]}: {error!r}"
    return "ok" if got == wanted else f"{path[:5]}: {response.status}"
