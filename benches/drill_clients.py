"""The shield drill's clients: readers, first-time readers and bots."""

import asyncio
import hashlib
import itertools
import random
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, cast

from rig import LOOPBACK

CALM, SCORED_AFTER = 10.0, 5.0
LET_IN_WITHIN, RETURN_AFTER, POLL_TAKES = 10.0, 3.0, 20.0
# The drill solves for real but at a token difficulty, and then waits as long as the default one would take.
BITS, PUZZLES = 4, 8
IN_A_BROWSER, NATIVELY = 1.1, 0.05

AGENTS = [f"Mozilla/5.0 (X11; Linux x86_64) {name}" for name in ("Chrome/140.0", "Firefox/142.0", "Safari/605.1")]
BROWSER = "User-Agent: {agent}\r\nAccept: text/html,*/*;q=0.8\r\nAccept-Language: id,en\r\nAccept-Encoding: gzip\r\n"
SCRIPT = "Accept: text/html,*/*;q=0.8\r\nPragma: no-cache\r\nUser-Agent: {agent}\r\n"
ARTICLES = itertools.count()


class Connection(asyncio.Protocol):
    """One request at a time. Its answer is empty if the connection is lost."""

    transport: asyncio.Transport
    answer: asyncio.Future[bytes] | None = None
    received = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self.received += data
        head, ended, body = self.received.partition(b"\r\n\r\n")
        length = re.search(rb"(?i)\ncontent-length: (\d+)", head)
        if ended and length and len(body) >= int(length[1]):
            if b"\nconnection: close" in head.lower():
                self.transport.close()
            self.finish(self.received)

    def connection_lost(self, exc: Exception | None) -> None:
        self.finish(b"")

    def finish(self, answer: bytes) -> None:
        if self.answer and not self.answer.done():
            self.answer.set_result(answer)
        self.received = b""


class Pool:
    """Kept connections, as a load balancer has. It opens another whenever none is idle, so no request is held back."""

    def __init__(self, port: int) -> None:
        self.port = port
        self.idle: list[Connection] = []

    async def ask(self, request: str, patience: float) -> bytes:
        loop = asyncio.get_running_loop()
        while self.idle and self.idle[-1].transport.is_closing():
            self.idle.pop()
        if self.idle:
            connection = self.idle.pop()
        else:
            try:
                _, connection = await loop.create_connection(Connection, LOOPBACK, self.port)
            except OSError:
                return b""
        connection.answer = loop.create_future()
        connection.transport.write(request.encode())
        give_up = loop.call_later(patience, connection.transport.abort)
        answer = await connection.answer
        give_up.cancel()
        self.idle.append(connection)
        return answer


@dataclass
class Crowd:
    """Clients that take turns, at Poisson times. Crowds with the same `number` are the same clients."""

    number: int
    clients: int
    rate: float
    begins: float = CALM
    ends: float = 1e9
    shape: Literal["sudden", "creeping", "pulsing"] = "sudden"
    # The site's region is 24 networks of /16. The addresses are only named in X-Forwarded-For.
    networks: Literal["home", "everywhere"] = "home"
    headers: str = BROWSER
    path: str = "/articles/{n}"
    keeps_cookies: bool = True
    time_to_solve: float | None = None
    is_people: bool = False
    leaves_after: float | None = None
    cookies: dict[int, dict[bytes, bytes]] = field(default_factory=dict)
    asked: int = 0
    served: int = 0
    served_after_challenge: int = 0

    def plan(self, chance: random.Random, seconds: float) -> Iterator[tuple[float, int]]:
        at, clients = self.begins, itertools.cycle(range(self.clients))
        while (at := at + chance.expovariate(self.rate)) < min(self.ends, seconds):
            since = at - self.begins
            if chance.random() < {"sudden": 1, "creeping": since / 15, "pulsing": since % 5 < 2}[self.shape]:
                yield at, next(clients)

    def address(self, client: int) -> str:
        a, b, c, d = hashlib.sha256(f"{self.number} {client}".encode()).digest()[:4]
        return f"{110 + a % 6}.{64 + b % 4}.{c}.{d}" if self.networks == "home" else f"{11 + a % 200}.{b}.{c}.{d}"

    async def ask(self, pools: Iterator[Pool], client: int, line: str, patience: float) -> bytes:
        headers, jar = self.headers.format(agent=AGENTS[client % len(AGENTS)]), self.cookies.get(client)
        cookies = f"Cookie: {b'; '.join(b'='.join(pair) for pair in jar.items()).decode()}\r\n" if jar else ""
        request = f"{line} HTTP/1.1\r\nHost: news.test\r\n{headers}{cookies}X-Forwarded-For: {self.address(client)}\r\n\r\n"
        answer = await next(pools).ask(request, self.leaves_after or patience)
        if self.keeps_cookies and (cookie := re.search(rb"(?i)\nset-cookie: (\w+)=([^;]+)", answer[:1024])):
            self.cookies.setdefault(client, {})[cookie[1]] = cookie[2]
        return answer

    async def visit(self, pools: Iterator[Pool], client: int, due: float, usual: float, scored: bool) -> None:
        """Timed from when it was due, so that a drill that falls behind flatters nobody."""
        line = f"GET {self.path.format(n=next(ARTICLES))}"
        deadline = POLL_TAKES * 4 if "poll" in self.path else max(1.0, 4 * usual)
        answer = await self.ask(pools, client, line, deadline + 2)
        self.asked += scored
        self.served += scored and is_ok(answer) and time.monotonic() <= due + deadline
        while self.time_to_solve and (page := re.search(rb'const challenge = "(\w*)", bits = Number\("(\d+)', answer)):
            if page[1]:
                await asyncio.sleep(self.time_to_solve * 2 ** (int(page[2]) - BITS))
                await self.ask(pools, client, f"POST {solution(page[1].decode(), int(page[2]))}", 3)
            elif self.is_people:
                await asyncio.sleep(RETURN_AFTER)
            answer = await self.ask(pools, client, line, deadline + 2)
            is_in_time = time.monotonic() <= due + LET_IN_WITHIN
            self.served_after_challenge += scored and is_ok(answer) and is_in_time
            if not (self.is_people and is_in_time):
                break

    def score(self) -> str:
        at_once = f"{self.served / self.asked:.1%}"
        in_all = (self.served + self.served_after_challenge) / self.asked
        return f"{at_once}; {in_all:.1%} in 10 s" if self.served_after_challenge else at_once


def is_ok(answer: bytes) -> bool:
    return answer.startswith(b"HTTP/1.1 200")


def solution(challenge: str, bits: int) -> str:
    def solves(puzzle: int, nonce: int) -> bool:
        digest = hashlib.sha256(bytes.fromhex(challenge) + puzzle.to_bytes(4, "big") + nonce.to_bytes(4, "big"))
        return digest.digest()[0] >> (8 - bits) == 0

    nonces = (next(nonce for nonce in itertools.count() if solves(puzzle, nonce)) for puzzle in range(PUZZLES))
    return f"/.tanggul/pass?challenge={challenge}&nonces={'.'.join(map(str, nonces))}"
