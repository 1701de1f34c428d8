"""The WordPress drill's clients: browsers that load a page with its assets, and keep cookies and connections."""

import asyncio
import random
import re
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from rig import LOOPBACK

AGENT = "Mozilla/5.0 (Linux; Android 14) Chrome/140.0 Mobile"
PAGE = "Accept: text/html,application/xml;q=0.9,*/*;q=0.8\r\nAccept-Language: id,en\r\n"
CONNECTIONS, PATIENCE = 6, 10.0
# The seconds that a phone takes over a challenge.
SOLVING_TAKES = (1.0, 5.0)

Stream = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class Answer(NamedTuple):
    status: int
    head: str
    body: bytes


class Solver:
    """benches/tools/solver.rs at the lowest priority, so that it takes no time from the site."""

    def __init__(self, program: Path) -> None:
        self.program, self.turn = program, asyncio.Lock()

    async def solve(self, challenge: bytes, bits: bytes) -> str:
        async with self.turn:
            pipe = asyncio.subprocess.PIPE
            process = await asyncio.create_subprocess_exec("nice", "-19", self.program, stdin=pipe, stdout=pipe)
            nonces, _ = await process.communicate(challenge + b" " + bits)
        return f"/.tanggul/pass?challenge={challenge.decode()}&nonces={nonces.decode().strip()}"


@dataclass
class Browser:
    """It has no cache of its own, so every page fetches all of its assets."""

    port: int
    address: str
    solver: Solver | None = None
    agent: str = AGENT
    cookies: dict[str, str] = field(default_factory=dict)
    challenges: int = 0
    idle: list[Stream] = field(default_factory=list)
    connections: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(CONNECTIONS))

    async def ask(self, target: str, headers: str = PAGE, form: str | None = None) -> Answer:
        """The status is 0 if there is no answer. As browsers do, it asks again when a kept connection was closed."""
        if self.cookies:
            headers += f"Cookie: {'; '.join(map('='.join, self.cookies.items()))}\r\n"
        if form is not None:
            headers += f"Content-Type: application/x-www-form-urlencoded\r\nContent-Length: {len(form)}\r\n"
        line = f"{'GET' if form is None else 'POST'} {target} HTTP/1.1"
        request = f"{line}\r\nHost: news.test\r\nUser-Agent: {self.agent}\r\n{headers}\r\n{form or ''}".encode()
        async with self.connections:
            while True:
                stream = kept = self.idle.pop() if self.idle else None
                try:
                    async with asyncio.timeout(PATIENCE):
                        stream = stream or await asyncio.open_connection(LOOPBACK, self.port, local_addr=(self.address, 0))
                        stream[1].write(request)
                        answer = await read_answer(stream[0])
                    break
                except (OSError, EOFError) as error:
                    if stream:
                        stream[1].close()
                    if not kept or isinstance(error, TimeoutError):
                        return Answer(0, "", b"")
        self.idle.append(stream)
        self.cookies.update(re.findall(r"(?i)\nset-cookie: ([^=]+)=([^;\r]*)", answer.head))
        return answer

    async def open(self, target: str) -> tuple[Answer, float]:
        """The page after any challenges, or the first of its assets that failed; and the seconds without the solving."""
        for _ in range(3):
            began = time.monotonic()
            page = await self.ask(target)
            challenge = re.search(rb'const challenge = "(\w+)", bits = Number\("(\d+)', page.body)
            if not (challenge and self.solver):
                break
            self.challenges += 1
            solution, _ = await asyncio.gather(self.solver.solve(challenge[1], challenge[2]), asyncio.sleep(random.uniform(*SOLVING_TAKES)))
            await self.ask(solution, "Accept: */*\r\n", "")
        paths = set(re.findall(rb"""["'(](?:http://news.test)?(/wp-[\w/.,-]+\.(css|js|jpg|woff2)(?:\?ver=[\w.]+)?)""", page.body))
        accepts = {b"jpg": "image/avif,image/*", b"css": "text/css,*/*;q=0.1"}
        assets = await asyncio.gather(*(self.ask(path.decode(), f"Accept: {accepts.get(kind, '*/*')}\r\n") for path, kind in paths))
        return next((asset for asset in assets if asset.status != 200), page), time.monotonic() - began

    def close(self) -> None:
        while self.idle:
            self.idle.pop()[1].close()


async def read_answer(reader: asyncio.StreamReader) -> Answer:
    head, body = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1"), b""
    if length := re.search(r"(?i)\ncontent-length: (\d+)", head):
        body = await reader.readexactly(int(length[1]))
    else:
        size = -1
        while size:
            size = int(await reader.readuntil(b"\r\n"), 16)
            body += (await reader.readexactly(size + 2))[:-2]
    return Answer(int(head.split()[1]), head, body)
