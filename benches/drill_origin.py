"""The shield drill's origin. It finishes what it was sent even when the client has left, as PHP-FPM does."""

import asyncio
import heapq
import multiprocessing
import socket
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

from drill_clients import POLL_TAKES
from rig import LOOPBACK

PAGE = b"HTTP/1.1 200 OK\r\nCache-Control: no-store\r\nContent-Length: 4\r\n\r\nnews"
CACHED = b"HTTP/1.1 200 OK\r\nCache-Control: max-age=600\r\nContent-Length: 4\r\n\r\nhome"
BUSY = b"HTTP/1.1 503 Service Unavailable\r\nContent-Length: 0\r\n\r\n"


@dataclass(frozen=True)
class Origin:
    workers: int
    latency: float
    # With every worker busy it queues a request, answers 503, or works on all at once and each more slowly.
    overload: Literal["queues", "fails", "slows"] = "queues"

    def __str__(self) -> str:
        return f"{self.workers} × {self.latency * 1000:.0f} ms" + ("" if self.overload == "queues" else f", {self.overload}")


class Workers:
    """The requests being worked on all progress alike, so one clock serves them all."""

    def __init__(self, origin: Origin, note_backlog: Callable[[int], None]) -> None:
        self.origin, self.note_backlog = origin, note_backlog
        self.working: list[tuple[float, int, asyncio.Future[None]]] = []
        self.queue: deque[asyncio.Future[None]] = deque()
        self.progress, self.at = 0.0, time.monotonic()
        self.timer: asyncio.TimerHandle | None = None

    async def work(self) -> bytes:
        if self.origin.overload == "fails" and len(self.working) >= self.origin.workers:
            return BUSY
        self.queue.append(done := asyncio.get_running_loop().create_future())
        self.advance()
        self.note_backlog(len(self.working) + len(self.queue) - self.origin.workers)
        await done
        return PAGE

    def speed(self) -> float:
        return min(1.0, self.origin.workers / max(1, len(self.working)))

    def advance(self) -> None:
        now = time.monotonic()
        self.progress, self.at = self.progress + (now - self.at) * self.speed(), now
        while self.working and self.working[0][0] <= self.progress:
            heapq.heappop(self.working)[2].set_result(None)
        while self.queue and (self.origin.overload == "slows" or len(self.working) < self.origin.workers):
            done = self.queue.popleft()
            heapq.heappush(self.working, (self.progress + self.origin.latency, id(done), done))
        if self.timer:
            self.timer.cancel()
        if self.working:
            self.timer = asyncio.get_running_loop().call_later((self.working[0][0] - self.progress) / self.speed(), self.advance)


def run(listener: socket.socket, workers: Workers) -> None:
    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while head := await reader.readuntil(b"\r\n\r\n"):
                if head.startswith(b"GET /poll"):
                    writer.write(await asyncio.sleep(POLL_TAKES, PAGE))
                else:
                    writer.write(CACHED if head.startswith(b"GET / ") else await workers.work())
        except (OSError, asyncio.IncompleteReadError):
            writer.close()

    async def listen() -> None:
        await (await asyncio.start_server(serve, sock=listener, backlog=4096)).serve_forever()

    asyncio.run(listen())


@contextmanager
def serving(origin: Origin) -> Iterator[tuple[int, Callable[[], int]]]:
    """Its port, and a way to ask for the most requests that it has had beyond its workers."""
    peak = multiprocessing.RawValue("i", 0)

    def note_backlog(backlog: int) -> None:
        peak.value = max(peak.value, backlog)

    with socket.create_server((LOOPBACK, 0)) as listener:
        process = multiprocessing.Process(target=run, args=(listener, Workers(origin, note_backlog)), daemon=True)
        process.start()
        try:
            yield listener.getsockname()[1], lambda: int(peak.value)
        finally:
            process.kill()
            process.join()
