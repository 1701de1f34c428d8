#!/usr/bin/env python3
"""Measures how much the process grows while ten times `cache.memory` passes through the cache.

Linux only. Exits with 1 if its peak resident size grows by more than 1.25 times the setting.
"""

import argparse
import http.client
import random
import socketserver
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

from rig import free_port, metric, resident_kib, serving

KIB, MIB = 1 << 10, 1 << 20
BOUND = 1.25
PASSES = 10
LARGEST = 8 * MIB
ZEROS = memoryview(bytes(LARGEST))
CONFIG = """
listeners: [{{address: "127.0.0.1:{port}"}}]
admin: {{address: "127.0.0.1:{admin}"}}
upstreams: {{site: {{servers: ["http://127.0.0.1:{origin}"]}}}}
routes: [{{upstream: site, cache: true}}]
cache: {{memory: {memory}MiB}}
"""

# Each draws a body's size, given the size of the largest object that is stored.
Sizes = Callable[[random.Random, int], int]
WORKLOADS: dict[str, Sizes] = {
    "small": lambda dice, _: dice.randint(1 * KIB, 8 * KIB),
    "mixed": lambda dice, largest: int(KIB * (largest / KIB) ** (dice.random() ** 2)),
    "large": lambda dice, largest: dice.randint(largest // 8, largest),
}


class Origin(socketserver.StreamRequestHandler):
    """Answers /SIZE/NUMBER with that many bytes, in chunks for every fourth number."""

    disable_nagle_algorithm = True

    def handle(self) -> None:
        try:
            while line := self.rfile.readline():
                size, number = map(int, line.split()[1].split(b"/")[1:])
                while self.rfile.readline().strip():
                    pass
                chunked = number % 4 == 0
                framing = b"Transfer-Encoding: chunked\r\n\r\n%x\r\n" if chunked else b"Content-Length: %d\r\n\r\n"
                head = b"HTTP/1.1 200 OK\r\nCache-Control: max-age=3600\r\n" + framing % size
                self.wfile.write(b"".join([head, ZEROS[:size], b"\r\n0\r\n\r\n" if chunked else b""]))
        except ConnectionError:
            pass


class OriginServer(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 256


def connect(port: int) -> closing[http.client.HTTPConnection]:
    return closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60))


def get(connection: http.client.HTTPConnection, target: str) -> bytes:
    connection.request("GET", target)
    return connection.getresponse().read()


@contextmanager
def tanggul(binary: Path, origin: int, memory: int) -> Iterator[tuple[int, int, int]]:
    """Yields its process id, its port and its admin port."""
    port, admin = free_port(), free_port()
    with tempfile.TemporaryDirectory() as folder:
        config, log = Path(folder, "tanggul.yaml"), Path(folder, "log")
        config.write_text(CONFIG.format(port=port, admin=admin, origin=origin, memory=memory))
        with serving([str(binary), "run", "-c", str(config)], admin, log) as process:
            yield process.pid, port, admin


def fetch_distinct(port: int, client: int, total: int, sizes: Sizes, largest: int) -> int:
    """Fetches `total` bytes of new objects, and a tenth of them twice. Returns their number."""
    dice, count = random.Random(client), 0
    with connect(port) as connection:
        while total > 0:
            size = sizes(dice, largest)
            for _ in range(2 if dice.random() < 0.1 else 1):
                if len(get(connection, f"/{size}/{client << 32 | count}")) != size:
                    raise RuntimeError("a body has the wrong size")
            total, count = total - size, count + 1
    return count


def measure(binary: Path, origin: int, memory: int, clients: int, workload: str) -> float:
    setting = memory * MIB
    with tanggul(binary, origin, memory) as (pid, port, admin), ThreadPoolExecutor(clients) as pool:
        with connect(port) as connection:
            get(connection, "/1/1")
        before = resident_kib(pid)
        share = (PASSES * setting // clients, WORKLOADS[workload], min(LARGEST, setting // 16))
        objects = sum(pool.map(lambda client: fetch_distinct(port, client, *share), range(clients)))
        end, peak = ((resident_kib(pid, field) - before) * KIB for field in ("VmRSS", "VmHWM"))
        counted = metric(admin, "cache_bytes")
    print(f"{workload:8} {objects:8} {counted / setting:8.2f} {end / setting:8.2f} {peak / setting:8.2f}", flush=True)
    return peak / setting


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="the tanggul binary")
    parser.add_argument("--memory", type=int, default=256, help="cache.memory, in MiB")
    parser.add_argument("--clients", type=int, default=16, help="concurrent connections")
    parser.add_argument("--workload", choices=WORKLOADS, action="append", help="default: all")
    arguments = parser.parse_args()
    print(f"As multiples of {arguments.memory} MiB:\nworkload  objects  counted   at end  at peak")
    with OriginServer(("127.0.0.1", 0), Origin) as origin:
        threading.Thread(target=origin.serve_forever, daemon=True).start()
        worst = max(
            measure(arguments.binary.resolve(), origin.server_address[1], arguments.memory, arguments.clients, name)
            for name in arguments.workload or WORKLOADS
        )
        origin.shutdown()
    return 0 if worst <= BOUND else 1


if __name__ == "__main__":
    sys.exit(main())
