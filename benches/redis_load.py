#!/usr/bin/env python3
"""Measures what a node costs Redis, and what a key costs in memory.

Usage: benches/redis_load.py target/release/tanggul

Needs Linux, redis-server, nginx and wrk. Everything runs on loopback, for about three minutes.
The figures in docs/performance.md come from here.
"""

import argparse
import re
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from rig import free_port, metric, nginx, resident_kib, serving

SECONDS = 5
ROOMY = "rate: 1000000/s"
# A name, a limit, how many clients, and how many connections: with none, the traffic is paced.
LOAD_CASES = [
    ("exact, 1 connection", ROOMY, 10_000, 1),
    ("exact, 64 connections", ROOMY, 10_000, 64),
    ("batched, 10,000 clients", f"{ROOMY}, sync: batched", 10_000, 64),
    ("batched, one key, paced", "rate: 20000/s, sync: batched", 1, 0),
    ("one refused client", "rate: 5/s", 1, 64),
]
ALGORITHMS = ["token_bucket", "leaky_bucket", "fixed_window", "sliding_window", "sliding_log"]
# An algorithm, how many keys, and the hits on each.
MEMORY_CASES = [(algorithm, 100_000, 1) for algorithm in ALGORITHMS] + [("sliding_log", 50_000, 100)]
# Each request names the next of `clients` addresses, from `first` on. wrk ends after `total` answers.
WRK_SCRIPT = """
local sent, answered = 0, 0
function request()
  local n = %(first)d + sent %% %(clients)d
  sent = sent + 1
  local client = string.format("10.%%d.%%d.%%d", math.floor(n / 65536), math.floor(n / 256) %% 256, n %% 256)
  return wrk.format(nil, nil, {["X-Forwarded-For"] = client})
end
function response()
  answered = answered + 1
  if answered == %(total)d then os.exit(0) end
end
"""


@dataclass
class Rig:
    """One node, its origin and its Redis."""

    folder: Path
    port: int
    admin_port: int
    redis_port: int
    node: "subprocess.Popen[bytes]"
    redis: "subprocess.Popen[bytes]"

    def metric(self, name: str) -> float:
        return metric(self.admin_port, name)

    def info(self) -> dict[str, float]:
        """The numbers in Redis's INFO, with `cpu`, `bytes`, `scripts` and `keys` worked out."""
        with socket.create_connection(("127.0.0.1", self.redis_port), timeout=10) as link:
            link.sendall(b"INFO all\r\nQUIT\r\n")
            text = link.makefile().read()
        found = re.findall(r"^(\w+):(?:calls=|keys=)?([\d.]+)(?:,.*)?$", text, re.MULTILINE)
        info = {name: float(value) for name, value in found if value.count(".") < 2}
        info["cpu"] = info["used_cpu_sys"] + info["used_cpu_user"]
        info["bytes"] = info["total_net_input_bytes"] + info["total_net_output_bytes"]
        info["scripts"] = info.get("cmdstat_evalsha", 0)
        info["keys"] = info.get("db0", 0)
        return info

    def resident(self) -> int:
        return resident_kib(self.node.pid) * 1024

    def flood(self, clients: int, connections: int, seconds: int = SECONDS, total: int = 0, first: int = 0) -> None:
        script = self.folder / "clients.lua"
        script.write_text(WRK_SCRIPT % {"clients": clients, "total": total, "first": first})
        command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "-s", str(script)]
        subprocess.run([*command, f"http://127.0.0.1:{self.port}/"], check=True, stdout=subprocess.DEVNULL)

    def pace(self, per_second: int) -> None:
        """One client at a steady rate, in rounds of one request on each of 50 connections."""
        with ExitStack() as stack:
            links = [stack.enter_context(socket.create_connection(("127.0.0.1", self.port), 10)) for _ in range(50)]
            started = time.monotonic()
            for sent in range(0, per_second * SECONDS, len(links)):
                time.sleep(max(0, started + sent / per_second - time.monotonic()))
                for link in links:
                    link.sendall(b"HEAD / HTTP/1.1\r\nHost: localhost\r\n\r\n")
                for link in links:
                    if not link.recv(4096).startswith(b"HTTP/1.1 200"):
                        raise SystemExit("a request within its quota was refused")


@contextmanager
def fleet_of_one(binary: str, limit: str, timeout: str = "5s", cost: int = 1) -> Iterator[Rig]:
    port, admin_port, redis_port, origin_port = (free_port() for _ in range(4))
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        origin = nginx(folder, "origin", f"server {{ listen 127.0.0.1:{origin_port}; return 200 ok; }}")
        (folder / "tanggul.yaml").write_text(f"""
threads: 1
listeners: [127.0.0.1:{port}]
admin: {{address: 127.0.0.1:{admin_port}}}
upstreams: {{site: http://127.0.0.1:{origin_port}}}
client_ip: {{trusted_proxies: [127.0.0.1]}}
redis: {{url: 'redis://127.0.0.1:{redis_port}', timeout: {timeout}}}
bans: {{enabled: false}}
limits: {{quota: {{{limit}}}}}
routes: [{{upstream: site, limits: [quota], cost: {cost}}}]
""")
        stack.enter_context(serving(origin, origin_port, folder / "origin.log"))
        settings = ["--port", str(redis_port), "--bind", "127.0.0.1", "--save", "", "--dir", str(folder)]
        redis = stack.enter_context(serving(["redis-server", *settings], redis_port, folder / "redis.log"))
        command = [binary, "run", "-c", str(folder / "tanggul.yaml")]
        node = stack.enter_context(serving(command, admin_port, folder / "node.log"))
        yield Rig(folder, port, admin_port, redis_port, node, redis)


def load(binary: str) -> None:
    print("| Traffic | Requests/s | Calls/s | Calls per 100 requests | Redis CPU µs per request | Bytes per request |")
    for name, limit, clients, connections in LOAD_CASES:
        with fleet_of_one(binary, limit) as it:
            before, started = it.info(), time.monotonic()
            if connections:
                it.flood(clients, connections)
            else:
                it.pace(10_000)
            after, seconds, requests = it.info(), time.monotonic() - started, it.metric("requests_total")
            calls, cpu, sent = (after[key] - before[key] for key in ("scripts", "cpu", "bytes"))
            print(
                f"| {name} | {requests / seconds:,.0f} | {calls / seconds:,.0f} | {100 * calls / requests:.2f} "
                f"| {1e6 * cpu / requests:.2f} | {sent / requests:.1f} |"
            )
    with fleet_of_one(binary, ROOMY) as it:
        time.sleep(2)
        before = it.info()
        time.sleep(10)
        commands = it.info()["total_commands_processed"] - before["total_commands_processed"] - 2
        print(f"An idle node: {commands / 10:.1f} commands a second")


def memory(binary: str) -> None:
    print("| Algorithm | Keys | Bytes per key in the node | Bytes per key in Redis |")
    for algorithm, clients, hits in MEMORY_CASES:
        with fleet_of_one(binary, f"rate: {hits}/300d, algorithm: {algorithm}", cost=hits) as it:
            # Connections and their buffers are there before the count begins.
            it.flood(clients // 20, 64, seconds=60, total=clients // 20, first=clients)
            node, redis = it.resident(), it.info()
            it.flood(clients, 64, seconds=60, total=clients)
            keys, stored = (it.info()[key] - redis[key] for key in ("keys", "used_memory"))
            grown = it.resident() - node
            print(f"| {algorithm}, {hits} hit(s) | {keys:,.0f} | {grown / keys:.0f} | {stored / keys:.0f} |")


def outage(binary: str) -> None:
    with fleet_of_one(binary, ROOMY, timeout="50ms") as it:
        it.flood(1000, 64)
        sizes = [it.resident()]
        it.redis.send_signal(signal.SIGSTOP)
        for _ in range(4):
            it.flood(1000, 64)
            sizes.append(it.resident())
        it.redis.send_signal(signal.SIGCONT)
        thawed = time.monotonic()
        while it.metric("redis_up") == 0 and time.monotonic() < thawed + 30:
            time.sleep(0.01)
        print(f"Resident MiB, then every {SECONDS} s of a frozen Redis:", *(f"{size / 2**20:.1f}" for size in sizes))
        print(
            f"Requests: {it.metric('requests_total'):,.0f}; waited in vain: {it.metric('redis_fallbacks_total'):,.0f}"
        )
        print(f"Global limits back after {time.monotonic() - thawed:.2f} s")


def main() -> None:
    parts = {"load": load, "memory": memory, "outage": outage}
    parser = argparse.ArgumentParser(description="Measures what a node costs Redis, and what a key costs in memory.")
    parser.add_argument("binary", help="a release build of tanggul")
    parser.add_argument("--only", choices=parts, help="one part of the measurements")
    arguments = parser.parse_args()
    for name, part in parts.items():
        if arguments.only in (None, name):
            part(arguments.binary)


if __name__ == "__main__":
    main()
