"""Slow and greedy clients, and the readers beside them."""

import itertools
import multiprocessing
import random
import socket
import ssl
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import partial
from http.client import HTTPConnection, HTTPException, HTTPSConnection

from rig import LOOPBACK

READERS_A_SECOND, PATIENCE = 20, 5.0
TCP_ESTABLISHED = 1
NUMBERS = itertools.count()


def tls_context(protocol: str = "http/1.1") -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_alpn_protocols([protocol])
    return context


def connect(port: int, index: int, addresses: int = 250, receive_buffer: int | None = None) -> socket.socket:
    """From one of so many addresses in 127.1.0.0/16."""
    client = socket.socket()
    if receive_buffer:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
    client.settimeout(30)
    client.bind((f"127.1.{index % addresses // 250}.{index % addresses % 250 + 1}", 0))
    client.connect((LOOPBACK, port))
    return client


def is_open(client: socket.socket) -> bool:
    return client.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)[0] == TCP_ESTABLISHED


def request(line: str, fields: str = "", body: bytes = b"") -> bytes:
    return f"{line.format(n=next(NUMBERS))} HTTP/1.1\r\nHost: localhost\r\n{fields}\r\n".encode() + body


def stalled_streams(path: str, count: int) -> bytes:
    """An HTTP/2 preface that sets a window of 0, and so many GETs."""
    frames = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + b"\0\0\6\4\0\0\0\0\0\0\4\0\0\0\0" + b"\0\0\0\4\1\0\0\0\0"
    for stream in range(count):
        target = path.format(n=next(NUMBERS)).encode()
        block = b"\x82\x87\4" + bytes([len(target)]) + target + b"\1\x09localhost"
        frames += len(block).to_bytes(3, "big") + b"\1\5" + (2 * stream + 1).to_bytes(4, "big") + block
    return frames


def trickle(port: int, addresses: int, rate: int, first: Callable[[], bytes], sends: bool) -> None:
    """Starts `rate` requests a second. Each then sends 1 KiB, or reads 16 KiB, a second."""
    clients: list[socket.socket] = []
    began, chance = time.monotonic(), random.Random(1)
    for turn in itertools.count():
        with suppress(OSError):
            clients.append(client := connect(port, turn, addresses, receive_buffer=16384))
            client.sendall(first())
            client.setblocking(False)
        for client in clients[turn % rate :: rate]:
            with suppress(OSError):
                _ = client.send(bytes(1024)) if sends else client.recv(16384)
        # Unevenly, or it would keep step with the readers.
        time.sleep(max(0, began + (turn + chance.uniform(0.5, 1.5)) / rate - time.monotonic()))


def shake_hands(port: int, count: int) -> None:
    """Waves of `count` ClientHellos at once, each from its own address, that are never followed up."""
    sent = ssl.MemoryBIO()
    with suppress(ssl.SSLWantReadError):
        tls_context().wrap_bio(ssl.MemoryBIO(), sent, server_hostname="localhost").do_handshake()
    hello = sent.read()
    while True:
        clients = [socket.create_connection((LOOPBACK, port), 30, (f"127.3.{n // 12}.{n % 12 + 1}", 0)) for n in range(count)]
        for client in clients:
            with suppress(OSError):
                client.send(hello)
        time.sleep(3)
        for client in clients:
            client.close()


def knock(port: int, rate: int) -> None:
    """`rate` connections a second from 250 addresses. Each that is accepted sends a request, and is closed soon after."""
    began, before = time.monotonic(), list[socket.socket]()
    for turn in itertools.count():
        batch = [socket.socket(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK) for _ in range(50)]
        for index, client in enumerate(batch, turn * 50):
            with suppress(OSError):
                client.bind((f"127.1.0.{index % 250 + 1}", 0))
                client.connect_ex((LOOPBACK, port))
                client.send(request("GET /"))
        for client in before:
            client.close()
        before = batch
        time.sleep(max(0, began + (turn + 1) * 50 / rate - time.monotonic()))


@contextmanager
def beside(work: Callable[[], object]) -> Iterator[None]:
    """Runs it in a process of its own."""
    process = multiprocessing.get_context("fork").Process(target=work, daemon=True)
    process.start()
    try:
        yield
    finally:
        process.kill()
        process.join()


def reader(port: int, index: int, secure: bool = False) -> HTTPConnection:
    kind = partial(HTTPSConnection, context=tls_context()) if secure else HTTPConnection
    return kind(LOOPBACK, port, timeout=PATIENCE, source_address=(f"127.2.{index // 250 % 250}.{index % 250 + 1}", 0))


def read_page(connection: HTTPConnection) -> bool:
    try:
        connection.request("GET", f"/articles/{next(NUMBERS)}")
        return connection.getresponse().read() == b"news"
    except (OSError, HTTPException):
        connection.close()
        return False


def read_once(port: int, index: int, secure: bool = False) -> bool:
    with closing(reader(port, index, secure)) as connection:
        return read_page(connection)


def readers(read: Callable[[int], bool], seconds: float) -> list[float]:
    """The time that each reader took from when it was due, or infinity if it got no page."""

    def visit(index: int, due: float) -> float:
        return time.monotonic() - due if read(index) else float("inf")

    with ThreadPoolExecutor(int(2 * READERS_A_SECOND * PATIENCE)) as pool:
        began, visits = time.monotonic(), []
        for index in range(int(seconds * READERS_A_SECOND)):
            due = began + index / READERS_A_SECOND
            time.sleep(max(0, due - time.monotonic()))
            visits.append(pool.submit(visit, index, due))
        return [done.result() for done in visits]
