#!/usr/bin/env python3
"""The shield's loopback drill: three floods against Tanggul, and against nginx beside it.

The origin has 16 workers at 50 ms, and nothing is cacheable. docs/performance.md has the method and the figures.
"""

import argparse
import asyncio
import hashlib
import itertools
import multiprocessing
import random
import re
import resource
import socket
import tempfile
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

from rig import LOOPBACK, free_port, serving

WORKERS, LATENCY = 16, 0.05
CALM, FLOOD, SCORED_AFTER = 10.0, 15.0, 5.0
DEADLINE, PATIENCE = 1.0, 3.0
CAP = 32
# The drill solves for real but at a token difficulty, and then waits as long as a browser would work.
BITS, PUZZLES, TIME_TO_SOLVE = 4, 8, 1.0

AGENTS = [f"Mozilla/5.0 (X11; Linux x86_64) {name}" for name in ("Chrome/140.0", "Firefox/142.0", "Safari/605.1")]
BROWSER = "User-Agent: {agent}\r\nAccept: text/html,*/*;q=0.8\r\nAccept-Language: id,en\r\nAccept-Encoding: gzip\r\n"
SCRIPT = "Accept: text/html,*/*;q=0.8\r\nPragma: no-cache\r\nUser-Agent: {agent}\r\n"
FLOODS = {"own": "bots with their own headers", "copy": "bots that copy readers", "surge": "a surge of readers"}
PROXIES = {"found": "Tanggul, no `max_concurrent`", "capped": f"Tanggul, `max_concurrent: {CAP}`", "nginx": "nginx"}

TANGGUL = """
listeners: [{{address: "{host}:{port}"}}]
admin: {{address: "{host}:0"}}
client_ip: {{trusted_proxies: [{host}/32]}}
upstreams: {{site: {{servers: ["http://{host}:{origin}"]{cap}}}}}
limits: {{general: {{rate: 5/s, burst: 30}}}}
routes: [{{name: site, upstream: site, limits: [general]}}]
shield: {{mode: auto, challenge_bits: {bits}}}
"""
NGINX = """
daemon off; worker_processes auto; pid nginx.pid; error_log stderr crit;
events {{ worker_connections 8192; }}
http {{
    access_log off; keepalive_requests 1000000;
    client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi; scgi_temp_path scgi;
    set_real_ip_from {host}; real_ip_header X-Forwarded-For;
    limit_req_zone $binary_remote_addr zone=address:10m rate=5r/s;
    limit_conn_zone $server_port zone=origin:1m;
    upstream site {{ server {host}:{origin}; keepalive 64; }}
    server {{
        listen {host}:{port} backlog=4096;
        location / {{
            limit_req zone=address burst=30 nodelay; limit_conn origin {cap};
            proxy_pass http://site; proxy_http_version 1.1; proxy_set_header Connection "";
        }}
    }}
}}
"""


def run_origin(listener: socket.socket) -> None:
    """Workers behind a first-in, first-out queue. A request is worked on even if its client has left."""
    free_at = deque([0.0] * WORKERS)
    answer = b"HTTP/1.1 200 OK\r\nCache-Control: no-store\r\nContent-Length: 4\r\n\r\nnews"

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while await reader.readuntil(b"\r\n\r\n"):
                free_at.append(max(free_at.popleft(), time.monotonic()) + LATENCY)
                await asyncio.sleep(free_at[-1] - time.monotonic())
                writer.write(answer)
        except (OSError, asyncio.IncompleteReadError):
            writer.close()

    async def listen() -> None:
        await (await asyncio.start_server(serve, sock=listener, backlog=4096)).serve_forever()

    asyncio.run(listen())


@contextmanager
def origin() -> Iterator[int]:
    with socket.create_server((LOOPBACK, 0)) as listener:
        process = multiprocessing.Process(target=run_origin, args=(listener,), daemon=True)
        process.start()
        try:
            yield listener.getsockname()[1]
        finally:
            process.kill()
            process.join()


@contextmanager
def proxy(kind: str, binary: Path, origin_port: int) -> Iterator[int]:
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "config")
        if kind == "nginx":
            config.write_text(NGINX.format(host=LOOPBACK, port=port, origin=origin_port, cap=CAP))
            command = ["nginx", "-e", "stderr", "-p", folder, "-c", str(config)]
        else:
            cap = f", max_concurrent: {CAP}" if kind == "capped" else ""
            config.write_text(TANGGUL.format(host=LOOPBACK, port=port, origin=origin_port, cap=cap, bits=BITS))
            command = [str(binary), "run", "-c", str(config)]
        with serving(command, port, Path(folder, "log")):
            yield port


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

    async def ask(self, request: str) -> bytes:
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
        give_up = loop.call_later(PATIENCE, connection.transport.abort)
        answer = await connection.answer
        give_up.cancel()
        self.idle.append(connection)
        return answer


@dataclass
class Crowd:
    """Clients that take turns, at Poisson times. Each has an address of its own in 127.`network`.0.0/16."""

    network: int
    clients: int
    rate: float
    begins: float = CALM
    headers: str = BROWSER
    keeps_cookies: bool = True
    solves: bool = False
    cookies: dict[int, str] = field(default_factory=dict)
    asked: int = 0
    served: int = 0
    served_after_challenge: int = 0

    async def ask(self, pool: Pool, client: int, method: str = "GET", target: str = "/article") -> bytes:
        headers = self.headers.format(agent=AGENTS[client % len(AGENTS)])
        address = f"127.{self.network}.{client % 251}.{client // 251 + 1}"
        answer = await pool.ask(
            f"{method} {target} HTTP/1.1\r\nHost: news.test\r\n{headers}{self.cookies.get(client, '')}"
            f"X-Forwarded-For: {address}\r\n\r\n"
        )
        if self.keeps_cookies and (cookie := re.search(rb"(?i)\nset-cookie: ([^;]+)", answer)):
            self.cookies[client] = f"Cookie: {cookie[1].decode()}\r\n"
        return answer

    async def visit(self, pool: Pool, client: int, due: float, scored: bool) -> None:
        """Timed from when it was due, so that a drill that falls behind flatters nobody."""
        answer = await self.ask(pool, client)
        self.asked += scored
        self.served += scored and is_served(answer, due)
        if self.solves and (challenge := re.search(rb'const challenge = "(\w+)"', answer)):
            await asyncio.sleep(TIME_TO_SOLVE)
            await self.ask(pool, client, "POST", solution(challenge[1].decode()))
            due = time.monotonic()
            answer = await self.ask(pool, client)
            self.served_after_challenge += scored and is_served(answer, due)

    def score(self) -> str:
        at_once = f"{self.served / self.asked:.1%}"
        in_all = (self.served + self.served_after_challenge) / self.asked
        return f"{at_once}; {in_all:.1%} with the challenge" if self.served_after_challenge else at_once


def is_served(answer: bytes, due: float) -> bool:
    return answer.startswith(b"HTTP/1.1 200") and time.monotonic() <= due + DEADLINE


def solution(challenge: str) -> str:
    def solves(puzzle: int, nonce: int) -> bool:
        digest = hashlib.sha256(bytes.fromhex(challenge) + puzzle.to_bytes(4, "big") + nonce.to_bytes(4, "big"))
        return digest.digest()[0] >> (8 - BITS) == 0

    nonces = (next(nonce for nonce in itertools.count() if solves(puzzle, nonce)) for puzzle in range(PUZZLES))
    return f"/.tanggul/pass?challenge={challenge}&nonces={'.'.join(map(str, nonces))}"


def crowds(flood: str) -> list[Crowd]:
    """The known readers, the first-time readers, and any bots."""
    readers = Crowd(network=1, clients=200, rate=100, begins=0)
    first_timers = Crowd(network=2, clients=60_000, rate=170 if flood == "surge" else 20, solves=True)
    bots = Crowd(network=3, clients=10_000, rate=2000)
    if flood == "own":
        bots.headers, bots.keeps_cookies = SCRIPT, False
    return [readers, first_timers] if flood == "surge" else [readers, first_timers, bots]


async def drive(port: int, everyone: list[Crowd], seed: int) -> None:
    chance, plan = random.Random(seed), []
    for index, crowd in enumerate(everyone):
        at, clients = crowd.begins, itertools.cycle(range(crowd.clients))
        while (at := at + chance.expovariate(crowd.rate)) < CALM + FLOOD:
            plan.append((at, index, next(clients)))
    plan.sort()
    pool, start = Pool(port), time.monotonic()
    async with asyncio.TaskGroup() as visits:
        for at, index, client in plan:
            if (early := start + at - time.monotonic()) > 0:
                await asyncio.sleep(early)
            visits.create_task(everyone[index].visit(pool, client, start + at, at >= CALM + SCORED_AFTER))
    for connection in pool.idle:
        connection.transport.abort()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="a release build of tanggul")
    parser.add_argument("--floods", nargs="+", choices=FLOODS, default=list(FLOODS))
    parser.add_argument("--proxies", nargs="+", choices=PROXIES, default=list(PROXIES))
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    print("| Flood | Proxy | Known readers | First-time readers |\n|---|---|---|---|", flush=True)
    for flood, kind in itertools.product(arguments.floods, arguments.proxies):
        everyone = crowds(flood)
        with origin() as origin_port, proxy(kind, arguments.binary.resolve(), origin_port) as port:
            asyncio.run(drive(port, everyone, arguments.seed))
        print(f"| {FLOODS[flood]} | {PROXIES[kind]} | {everyone[0].score()} | {everyone[1].score()} |", flush=True)


if __name__ == "__main__":
    main()
