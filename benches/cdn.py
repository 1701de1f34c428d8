#!/usr/bin/env python3
"""Measures the cache beside nginx and Varnish: compression, the disk, ranges, a restart and a purge.

docs/performance.md has the method and the figures. scripts/bench-cdn installs what it needs and runs it.
"""

import argparse
import http.client
import itertools
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing
from pathlib import Path

from cdn_rig import FILM_BYTES, Cache, Rig, rig
from rig import LOOPBACK, admin, allow_many_descriptors, metric

MIB = 1 << 20
ROUNDS, SECONDS = 7, 2
SLICED = "slice 1m; proxy_cache_key $uri$slice_range; proxy_set_header Range $slice_range; proxy_cache_lock on;"
HITS, ALL = 'cache_requests_total{result="hit"}', "cache_requests_total"


def compare(rig: Rig, starts: Mapping[str, AbstractContextManager[Cache]], path: str, count: int, codings: str) -> None:
    """The last is Tanggul. A ratio is to the best of the others in the same round."""
    with ExitStack() as stack:
        caches = {name: stack.enter_context(start) for name, start in starts.items()}
        for cache, _ in itertools.product(caches.values(), range(3)):
            rig.load(cache, path, count, None, codings)
        os.sync()
        ours, costs = caches["Tanggul"], {name: list[float]() for name in caches}
        hits, asked = metric(ours.admin, HITS), metric(ours.admin, ALL)
        for number in range(ROUNDS):
            for name, cache in list(caches.items())[:: -1 if number % 2 else 1]:
                before = cache.cpu_seconds()
                requests = rig.load(cache, path, count, SECONDS, codings).requests
                costs[name].append((cache.cpu_seconds() - before) * 1e6 / requests)
        share = (metric(ours.admin, HITS) - hits) / (metric(ours.admin, ALL) - asked)
    ratios = [taken[-1] / min(taken[:-1]) for taken in zip(*costs.values(), strict=True)]
    print("  " + ", ".join(f"{name} {statistics.median(taken):.1f} µs" for name, taken in costs.items()))
    print(f"  {statistics.median(ratios):.2f} × the best peer ({min(ratios):.2f} to {max(ratios):.2f}); {share:.1%} hits")


def compressed(rig: Rig) -> None:
    for codings in ("gzip", "gzip, deflate, br, zstd"):
        print(f"A 60 KB page from memory, for a client that takes {codings}")
        starts = {
            "nginx with gzip on": rig.nginx('gzip on; proxy_set_header Accept-Encoding "";'),
            "nginx with the origin's gzip": rig.nginx("gunzip on; proxy_set_header Accept-Encoding gzip;"),
            "Varnish": rig.varnish(),
            "Tanggul": rig.tanggul(),
        }
        compare(rig, starts, "/page", 1, codings)


def disk(rig: Rig) -> None:
    for tls in (False, True):
        print(f"100 KB objects at random from ten times the memory, {'over TLS' if tls else 'in plain HTTP'}")
        starts = {"nginx": rig.nginx(tls=tls)} | ({} if tls else {"Varnish": rig.varnish(f"file,{rig.folder}/store,1g")})
        starts["Tanggul"] = rig.tanggul(f"{{memory: 64MiB, disk: disk-{tls}}}", tls)
        compare(rig, starts, "/object/100000/", 640 * MIB // 100_000, "gzip")


def first_byte(port: int, path: str, wanted: str) -> float:
    """In milliseconds. It hangs up then, as a player does that seeks again."""
    with closing(http.client.HTTPConnection(LOOPBACK, port, timeout=120)) as connection:
        connection.connect()
        began = time.monotonic()
        connection.request("GET", path, headers={"Range": f"bytes={wanted}"})
        response = connection.getresponse()
        if response.status != 206 or not response.read(1):
            raise RuntimeError(f"{wanted}: {response.status}")
        return (time.monotonic() - began) * 1000


def fetched(rig: Rig) -> int:
    """What the origin has sent of films, once it has sent no more for a second."""
    def total() -> int:
        return sum(map(int, (rig.folder / "sent.log").read_text().split()))

    before = -1
    while before != (before := total()):
        time.sleep(1)
    return before


def ranges(rig: Rig) -> None:
    middle, films = FILM_BYTES // 2, itertools.count()
    wanted = ["0-", f"{middle}-", f"{middle - 1}-", f"{middle - 1000}-{middle + 999}", f"{FILM_BYTES - 1000}-", "-1000"]
    for rate, words in (("0", "as fast as it can"), ("12500k", "100 Mbit/s")):
        print(f"Cold ranges in a 1 GiB file, the worst of {len(wanted)}, from an origin that sends {words}")
        for name, start in {"nginx": rig.nginx(SLICED), "Tanggul": rig.tanggul()}.items():
            delays, costs = [], []
            with start as cache:
                for some in wanted:
                    path = f"/film/{rate}/{next(films)}"
                    own, before = first_byte(rig.origin, path, some), fetched(rig)
                    delays.append(first_byte(cache.port, path, some) - own)
                    costs.append(fetched(rig) - before)
            print(f"  {name}: {max(delays):.0f} ms after the origin's own, {max(costs) / MIB:.1f} MiB fetched")
    with rig.varnish("malloc,1200m") as cache:
        print(f"  Varnish, which fetches the whole file: {first_byte(cache.port, '/film/0/all', f'{middle}-'):.0f} ms at full speed")


def fill(rig: Rig, cache: Cache, path: str, count: int) -> None:
    """An object is written when it is asked for again."""
    for _ in range(2):
        rig.load(cache, path, count, None)
    print(f"  {metric(cache.admin, 'cache_disk_entries'):.0f} are on the disk")


def restart(rig: Rig) -> None:
    count, path, settings = 100_000, "/object/10000/", "{disk: {path: restart, size: 2GiB}}"
    print(f"A start after kill -9, with {count} objects of 10 KB on the disk and none in the kernel's cache")
    with rig.tanggul(settings) as cache:
        fill(rig, cache, path, count)
    os.sync()
    for file in (rig.folder / "restart").iterdir():
        with file.open("rb") as opened:
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    began = time.monotonic()
    with rig.tanggul(settings) as cache:
        first_byte(cache.port, "/object/10000/0", "0-")
        print(f"  the first answer after {time.monotonic() - began:.2f} s")
        for seconds in (1, 8):
            rig.load(cache, path, count, seconds)
            hits, asked = metric(cache.admin, HITS), metric(cache.admin, ALL)
            print(f"  {hits / asked:.1%} of {asked:.0f} requests were hits, after {time.monotonic() - began:.1f} s")


def purge(rig: Rig) -> None:
    count, path = 500_000, "/object/1000/"
    print(f"Purges among {count} objects in memory and on disk, while 32 connections ask for one page")
    with rig.tanggul("{memory: 2GiB, disk: {path: purge, size: 3GiB}}") as cache, ThreadPoolExecutor() as pool:
        fill(rig, cache, path, count)
        os.sync()
        print(f"  none: the slowest request took {rig.load(cache, '/page', 1, 4).worst_ms:.0f} ms")
        for order in ('{"tag": "section-1"}', '{"url": "/object/1000/2", "prefix": true}', '{"tag": "all"}'):
            traffic = pool.submit(rig.load, cache, "/page", 1, 4)
            time.sleep(0.5)
            began = time.monotonic()
            admin(cache.admin, "/api/v1/purge", order)
            took = (time.monotonic() - began) * 1000
            worst = traffic.result().worst_ms
            print(f"  {order}: {took:.1f} ms; the slowest request took {worst:.0f} ms")


CASES: list[Callable[[Rig], None]] = [compressed, disk, ranges, restart, purge]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(case.__name__ for case in CASES)}; default: all")
    arguments = parser.parse_args()
    allow_many_descriptors()
    binary = arguments.binary.resolve()
    for case in CASES:
        if not arguments.cases or case.__name__ in arguments.cases:
            # /tmp is often in memory.
            with tempfile.TemporaryDirectory(dir="/var/tmp") as folder, rig(binary, Path(folder)) as started:
                case(started)


if __name__ == "__main__":
    main()
