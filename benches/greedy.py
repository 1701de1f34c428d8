#!/usr/bin/env python3
"""Slow and greedy clients against the shipped policy, and against nginx beside it. It is part of front_door.py.

docs/performance.md has the method and the figures.
"""

import argparse
import multiprocessing
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import greedy_clients as clients
from greedy_clients import beside, read_once, readers, request
from greedy_rig import Proxy, Setup, site
from rig import LOOPBACK, allow_many_descriptors, cpu_seconds, metric
from rig import admin as scrape

CALM, SECONDS = 3, 25
CROWD, STREAMS, HANDSHAKES, KNOCKS = 5000, 1700, 3000, 5000
# What it found, and whether that meets the mark.
Result = tuple[str, bool]


@dataclass
class Case:
    name: str
    setup: Setup
    measure: Callable[[Proxy], Result]


def in_time(times: list[float]) -> Result:
    share = sum(seconds <= 1 for seconds in times) / len(times)
    return f"{share:.1%}", share >= 0.99


def slow(addresses: int, rate: int, first: Callable[[], bytes], sends: bool, proxy: Proxy) -> Result:
    readers(partial(read_once, proxy.plain), CALM)
    with beside(partial(clients.trickle, proxy.plain, addresses, rate, first, sends)):
        return in_time(readers(partial(read_once, proxy.plain), SECONDS))


def still_served(admin: int, asked: int) -> int:
    """Refusals wait for an HTTP/2 client too, and do not count."""
    refused = sum(float(line.split()[-1]) for line in scrape(admin, "/metrics").splitlines() if re.match(r'tanggul_requests_total.decision="(?!allowed)', line))
    return int(min(metric(admin, "slow_transfers"), asked - refused))


def at_once(connections: int, addresses: int, protocol: str | None, first: Callable[[], bytes], proxy: Proxy) -> tuple[list[float], int, int, str]:
    """Opens the connections, and has all of them ask and read nothing. Returns the readers' times, the proxy's growth in KiB at
    its peak and 5 s after they have gone, and how many it still served after 12 s."""
    ready = multiprocessing.get_context("fork").Event()

    def stall() -> None:
        crowd, context = [], clients.tls_context(protocol or "none")
        for index in range(connections):
            client = clients.connect(proxy.tls if protocol else proxy.plain, index, addresses, 4096)
            crowd.append(context.wrap_socket(client) if protocol else client)
            if protocol == "http/1.1":
                # Or the first would time out before the last has connected.
                crowd[-1].sendall(request("HEAD /robots.txt"))
        ready.set()
        for client in crowd:
            with suppress(OSError):
                client.sendall(first())
        time.sleep(3600)

    readers(partial(read_once, proxy.plain), CALM)
    with proxy.growth() as growth:
        with beside(stall):
            if not ready.wait(60):
                sys.exit("the crowd could not connect")
            times = readers(partial(read_once, proxy.plain), 12)
            kept = still_served(proxy.admin, STREAMS if addresses == 1 else CROWD) if proxy.admin else None
        time.sleep(5)
    return times, max(growth), growth[-1], "" if kept is None else f"; {kept} kept"


def crowd(connections: int, addresses: int, protocol: str | None, first: Callable[[], bytes], proxy: Proxy) -> Result:
    times, peak, _, kept = at_once(connections, addresses, protocol, first, proxy)
    served, failed = [seconds for seconds in times if seconds < float("inf")], times.count(float("inf"))
    found = f"{max(served, default=0):.2f} s; {peak / CROWD:.0f} KiB{kept}" + (f"; {failed} of {len(times)} failed" if failed else "")
    return found, max(times) <= 1 and peak / CROWD <= 100


def streams(path: str, proxy: Proxy) -> Result:
    times, peak, left, kept = at_once(STREAMS // 100, 1, "h2", partial(clients.stalled_streams, path, 100), proxy)
    return f"{peak >> 10} MiB, then {left >> 10}{kept}; readers {in_time(times)[0]}", peak <= 100 << 10


def handshakes(proxy: Proxy) -> Result:
    """Established readers, and then readers who connect anew from addresses that have been served."""
    kept = [clients.reader(proxy.tls, index, secure=True) for index in range(100)]

    def established(index: int) -> bool:
        return clients.read_page(kept[index % len(kept)])

    readers(established, len(kept) / clients.READERS_A_SECOND)
    with beside(partial(clients.shake_hands, proxy.tls, HANDSHAKES)):
        stayed = in_time(readers(established, 12))
        returned = in_time(readers(lambda index: read_once(proxy.tls, index % len(kept), secure=True), 12))
    return f"{stayed[0]}; anew {returned[0]}", stayed[1]


def cases() -> Iterator[Case]:
    def upload(sent: int) -> Callable[[], bytes]:
        return partial(request, "POST /upload", f"Content-Length: {2 << 20}\r\n", bytes(sent))

    download, poll = partial(request, "GET /files/{n}"), partial(request, "GET /events?id={n}")
    for addresses, rate in [(1, 3), (250, 10)]:
        who = f"{rate} a second from {addresses}"
        for mib in (8, 32):
            yield Case(f"slow downloads of {mib} MiB, {who}", Setup(16, mib), partial(slow, addresses, rate, download, False))
        for name, sent in [("50 KB", 50_000), ("1 MB", 1_000_000)]:
            yield Case(f"uploads that slow after {name}, {who}", Setup(16), partial(slow, addresses, rate, upload(sent), True))
        yield Case(f"long polls, {who}", Setup(500, cap=16), partial(slow, addresses, rate, poll, False))
    ways = {
        "by the relay": partial(request, "GET /robots.txt"),
        "through Pingora": partial(request, "GET /files/{n}"),
        "as fills of the cache": partial(request, "GET /public/{n}"),
        "with a chunked POST": partial(request, "POST /files/{n}", "Transfer-Encoding: chunked\r\n", b"1\r\nx\r\n0\r\n\r\n"),
    }
    for name, first in ways.items():
        yield Case(f"crowd {name}", Setup(), partial(crowd, CROWD, 250, None, first))
    yield Case("crowd through Pingora, 16 MiB", Setup(file_mib=16), partial(crowd, CROWD, 250, None, ways["through Pingora"]))
    yield Case("crowd through Pingora, 5,000 addresses", Setup(), partial(crowd, CROWD, CROWD, None, ways["through Pingora"]))
    yield Case("crowd through Pingora, shield off", Setup(shield="disabled"), partial(crowd, CROWD, 250, None, ways["through Pingora"]))
    yield Case("crowd over TLS", Setup(), partial(crowd, CROWD, 250, "http/1.1", ways["through Pingora"]))
    yield Case("crowd as HTTP/2 streams", Setup(), partial(crowd, 250, 250, "h2", partial(clients.stalled_streams, "/files/{n}", CROWD // 250)))
    for name, path in [("by the relay", "/robots.txt"), ("through Pingora", "/files/{n}.mp4")]:
        for size in (0.25, 4):
            yield Case(f"stalled streams {name}, {size} MiB", Setup(file_mib=size), partial(streams, path))
    for bits in (2048, 4096):
        yield Case(f"handshakes, RSA {bits}", Setup(key=f"rsa:{bits}", one_core=True), handshakes)


def cpu_of_knocks(binary: str, setup: Setup) -> float:
    """The node's and its children's, from the flood's first connection."""
    with site(binary, setup) as proxy:

        def spent() -> float:
            children = Path(f"/proc/{proxy.pid}/stat").read_text().split()[15:17]
            return cpu_seconds(proxy.pid) + sum(map(int, children)) / os.sysconf("SC_CLK_TCK")

        readers(partial(read_once, proxy.plain), 1)
        subprocess.run([binary, "bans", "add", "127.1.0.0/24", "--for", "1h", "--admin", f"http://{LOOPBACK}:{proxy.admin}"], check=True, capture_output=True)
        before = spent()
        with beside(partial(clients.knock, proxy.plain, KNOCKS)):
            time.sleep(60)
            return spent() - before


def kernel_bans(binary: str) -> bool:
    """Call it in a network namespace of its own."""
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    without, with_kernel = (cpu_of_knocks(binary, Setup(16, kernel=kernel)) for kernel in ("none", "nftables"))
    print(f"| kernel bans | {with_kernel / without:.1%}: {with_kernel:.2f} s of CPU for {without:.1f} s | |")
    return with_kernel / without < 0.05


def measure(binary: str, words: list[str], with_nginx: bool = True) -> bool:
    def run(case: Case, which: str | None) -> Result:
        with site(which, case.setup) as proxy:
            return case.measure(proxy)

    def is_wanted(name: str) -> bool:
        return not words or any(word in name for word in words)

    print("| Pressure | Tanggul | nginx |\n|---|--:|--:|", flush=True)
    met = []
    for case in filter(lambda case: is_wanted(case.name), cases()):
        found, is_met = run(case, binary)
        print(f"| {case.name} | {found} | {run(case, None)[0] if with_nginx else ''} |", flush=True)
        met.append(is_met)
    if is_wanted("kernel bans"):
        inside = ["unshare", "--map-root-user", "--net", sys.executable, __file__, binary, "--in-own-network"]
        met.append(subprocess.run(inside, check=False).returncode == 0)
    return all(met)


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="a release build of tanggul")
    parser.add_argument("words", nargs="*", help="run only the cases with one of these in their names")
    parser.add_argument("--without-nginx", action="store_true")
    parser.add_argument("--in-own-network", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    binary = str(arguments.binary.resolve())
    allow_many_descriptors()
    return kernel_bans(binary) if arguments.in_own_network else measure(binary, arguments.words, not arguments.without_nginx)


if __name__ == "__main__":
    sys.exit(not main())
