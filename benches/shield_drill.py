#!/usr/bin/env python3
"""The shield's loopback drill: floods against the shipped policy, and against nginx with a cap beside it.

docs/performance.md has the method and the figures.
"""

import argparse
import asyncio
import itertools
import os
import random
import signal
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path

import drill_origin
from drill_clients import BITS, CALM, IN_A_BROWSER, NATIVELY, SCORED_AFTER, SCRIPT, Crowd, Pool
from drill_origin import Origin
from rig import LOOPBACK, allow_many_descriptors, edited, free_port, nginx, redis_server, serving

SHIPPED = Path(__file__).parent.parent / "conf/tanggul.yaml"
NGINX = """
set_real_ip_from {host}; real_ip_header X-Forwarded-For;
limit_req_zone $binary_remote_addr zone=address:10m rate=5r/s;
limit_conn_zone $server_port zone=origin:1m;
proxy_cache_path {folder}/cache keys_zone=pages:1m;
upstream site {{ server {host}:{origin}; keepalive 64; }}
server {{
    listen {host}:{port} backlog=4096;
    limit_req zone=address burst=30 nodelay; proxy_http_version 1.1; proxy_set_header Connection "";
    location = / {{ proxy_pass http://site; proxy_cache pages; }}
    location / {{ proxy_pass http://site; limit_conn origin {cap}; }}
}}
"""


@dataclass
class Scenario:
    name: str
    origin: Origin
    # The regular readers, the first-time readers, and then any others.
    crowds: list[Crowd]
    seconds: float = CALM + 20
    scored_from: float = CALM + SCORED_AFTER
    nodes: int = 1
    upgrade_at: float | None = None


def readers(rate: float) -> Crowd:
    """Each asks once in two seconds."""
    return Crowd(number=1, clients=max(1, round(rate * 2)), rate=rate, begins=0)


def first_timers(rate: float, begins: float = 0) -> Crowd:
    return Crowd(number=2, clients=1 << 20, rate=rate, begins=begins, time_to_solve=IN_A_BROWSER, is_people=True)


def bots(rate: float) -> Crowd:
    """Each asks once in five seconds. They copy a browser's headers, keep cookies, and come from everywhere."""
    return Crowd(number=3, clients=round(rate * 5), rate=rate, networks="everywhere")


def scenarios() -> list[Scenario]:
    usual, people, flood = Origin(16, 0.05), [readers(100), first_timers(20)], bots(1500)
    own = replace(flood, headers=SCRIPT, keeps_cookies=False, networks="home")
    few, scouts = [readers(12), first_timers(3)], bots(600)
    return [
        Scenario("own headers, 5 ×", usual, [*people, own]),
        Scenario("copies from the readers' networks, 5 ×", usual, [*people, replace(flood, networks="home")]),
        Scenario("copies, 25 ×", Origin(16, 0.4), [*few, bots(1000)]),
        Scenario("copies, 4 ×", Origin(4, 0.75), [readers(1.5), first_timers(0.7), bots(21)], CALM + 40),
        Scenario("copies, 10 ×", Origin(8, 2.0), [readers(1), first_timers(0.5), bots(40)], CALM + 50),
        Scenario("scouts, 4 ×", Origin(8, 0.05), [readers(50), first_timers(10), scouts, replace(scouts, rate=300, begins=0, ends=CALM, path="/")]),
        Scenario("an upgrade, 25 ×", Origin(16, 0.4), [*few, bots(1000)], upgrade_at=CALM + 10),
        Scenario("three nodes, no cookies, 5 ×", usual, [replace(readers(100), keeps_cookies=False), first_timers(20), flood], nodes=3),
        Scenario("a small site, own headers, 10 ×", Origin(8, 0.2), [readers(8), first_timers(2), replace(own, rate=400)]),
        Scenario("native solvers, 5 ×", Origin(16, 0.2), [readers(25), first_timers(5), replace(bots(400), time_to_solve=NATIVELY)]),
        Scenario("pulsing, 10 ×", Origin(32, 0.2, "fails"), [readers(40), first_timers(10), replace(bots(1600), shape="pulsing")]),
        Scenario("creeping, hanging up, 10 ×", Origin(8, 0.1, "slows"), [readers(25), first_timers(5), replace(bots(800), shape="creeping", leaves_after=0.05)]),
        Scenario("harmless: a tenfold surge", Origin(250, 0.4), [readers(50), first_timers(450, CALM)], scored_from=0),
        Scenario("harmless: 60 long polls", usual, [readers(20), replace(first_timers(60, CALM), ends=CALM + 1, path="/poll?id={n}")], scored_from=0),
        Scenario("harmless: a cold start", Origin(250, 0.4), [readers(250), first_timers(250)], CALM, scored_from=0),
    ]


@contextmanager
def tanggul(binary: Path, nodes: int, origin_port: int) -> Iterator[tuple[list[int], Callable[[], None]]]:
    """The nodes' ports, and a way to upgrade the first."""
    with tempfile.TemporaryDirectory() as folder, ExitStack() as running:
        policy = edited(SHIPPED.read_text(), {"trusted_proxies: []": f"trusted_proxies: [{LOOPBACK}/32]", 'path: "-"': "path: /dev/null"})
        policy = edited(policy, {"{mode: auto}": f"{{mode: auto, challenge_bits: {BITS}}}"})
        if nodes > 1:
            port = free_port()
            command = [*redis_server(port), "--dir", folder]
            running.enter_context(serving(command, port, Path(folder, "redis.log")))
            policy += f"redis: {{url: 'redis://{LOOPBACK}:{port}'}}\n"
        Path(folder, "config").write_text(policy)
        ports, processes = [free_port() for _ in range(nodes)], []
        for port in ports:
            settings = [f"LISTEN={LOOPBACK}:{port}", f"ADMIN={LOOPBACK}:0", f"UPSTREAM=http://{LOOPBACK}:{origin_port}"]
            command = ["env", *(f"TANGGUL_{setting}" for setting in settings), str(binary), "run", "-c", f"{folder}/config"]
            processes.append(running.enter_context(serving(command, port, Path(folder, f"{port}.log"))))
        yield ports, lambda: os.kill(processes[0].pid, signal.SIGUSR2)


@contextmanager
def capped_nginx(origin: Origin, origin_port: int) -> Iterator[tuple[list[int], Callable[[], None]]]:
    """Its cap is the best that an operator who knows the origin could set."""
    port, cap = free_port(), origin.workers * (1 if origin.overload == "fails" else 2)
    with tempfile.TemporaryDirectory() as folder:
        http = NGINX.format(host=LOOPBACK, port=port, origin=origin_port, cap=cap, folder=folder)
        with serving(nginx(Path(folder), "nginx", http), port, Path(folder, "log")):
            yield [port], lambda: None


async def drive(scenario: Scenario, ports: list[int], upgrade: Callable[[], None], seed: int) -> None:
    chance, crowds = random.Random(seed), scenario.crowds
    plan = sorted((at, index, client) for index, crowd in enumerate(crowds) for at, client in crowd.plan(chance, scenario.seconds))
    pools, start = [Pool(port) for port in ports], time.monotonic()
    turns = itertools.cycle(pools)
    if scenario.upgrade_at:
        asyncio.get_running_loop().call_later(scenario.upgrade_at, upgrade)
    async with asyncio.TaskGroup() as visits:
        for at, index, client in plan:
            if (early := start + at - time.monotonic()) > 0:
                await asyncio.sleep(early)
            visits.create_task(crowds[index].visit(turns, client, start + at, scenario.origin.latency, at >= scenario.scored_from))
    for connection in itertools.chain.from_iterable(pool.idle for pool in pools):
        connection.transport.abort()


def measure(scenario: Scenario, binary: Path | None, seed: int) -> list[str]:
    """The readers' and the first-time readers' scores, and the origin's backlog. nginx stands in for no binary."""
    scenario = replace(scenario, crowds=[deepcopy(crowd) for crowd in scenario.crowds])
    with drill_origin.serving(scenario.origin) as (port, backlog):
        with tanggul(binary, scenario.nodes, port) if binary else capped_nginx(scenario.origin, port) as (ports, upgrade):
            asyncio.run(drive(scenario, ports, upgrade, seed))
        seconds = backlog() * scenario.origin.latency / scenario.origin.workers
    return [scenario.crowds[0].score(), scenario.crowds[1].score(), f"{seconds:.1f} s"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="a release build of tanggul")
    parser.add_argument("words", nargs="*", help="run only the scenarios with one of these in their names")
    parser.add_argument("--without-nginx", action="store_true")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    allow_many_descriptors()

    print("| Traffic | Origin | Readers | First-time readers | Backlog | nginx: readers | nginx: first-time |")
    print("|---|---|--:|--:|--:|--:|--:|", flush=True)
    for scenario in scenarios():
        if not arguments.words or any(word in scenario.name for word in arguments.words):
            ours = measure(scenario, arguments.binary.resolve(), arguments.seed)
            theirs = ["", ""] if arguments.without_nginx else measure(scenario, None, arguments.seed)[:2]
            print(f"| {' | '.join([scenario.name, str(scenario.origin), *ours, *theirs])} |", flush=True)


if __name__ == "__main__":
    main()
