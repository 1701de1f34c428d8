#!/usr/bin/env python3
"""Soaks a node on loopback in mixed traffic, reloads and Redis failures.

Needs nginx, redis-server and wrk. Exits with 1 on a panic, a failed ordinary request, or memory or
descriptors that are more than a tenth higher in the last fifth of the run than in the second.
"""

import argparse
import http.client
import os
import random
import signal
import socket
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from rig import LOOPBACK, admin, free_port, metric, nginx, resident_kib, running, serving

CONFIG = """
listeners: [127.0.0.1:{port}]
admin: {{address: 127.0.0.1:{admin}}}
access_log: {{path: /dev/null}}
state_dir: state
max_tracked_keys: 20000
upstreams: {{site: {{servers: [http://127.0.0.1:{origin}], health_check: {{path: /}}}}}}
client_ip: {{trusted_proxies: [127.0.0.1]}}
redis: {{url: redis://127.0.0.1:{redis}}}
cache: {{memory: 8MiB}}
shield: {{mode: auto}}
connections: {{header_timeout: 2s}}
bans: {{durations: [5s, 10s], forget_after: 20s, tarpit: {{delay: 200ms}}}}
limits:
  general: {{rate: {rate}/s, sync: batched}}
  exact: {{rate: 100000/m, algorithm: sliding_window}}
  search: {{rate: 30/m, burst: 5}}
routes:
  - {{name: search, match: {{paths: [/search]}}, upstream: site, limits: [search]}}
  - {{name: articles, match: {{paths: [/articles]}}, upstream: site, limits: [general], cache: {{ttl: 1s}}}}
  - {{name: site, upstream: site, limits: [general, exact]}}
"""
# A few clients that hammer search until they are banned, among many that ask for pages nobody else wants.
ABUSE = """
function delay() return 10 end
function request()
  local many = "10.0." .. math.random(0, 99) .. "." .. math.random(0, 255)
  local few = "10.9.9." .. math.random(3)
  if math.random(4) == 1 then return wrk.format("GET", "/search", {["X-Forwarded-For"] = few}) end
  return wrk.format("GET", "/articles/" .. math.random(1e9), {["X-Forwarded-For"] = many})
end
"""
REDIS_FAULT_EVERY = 20
REDIS_FAULT_LASTS = 5
RELOAD_EVERY = 3


def read(port: int, number: int, stop: threading.Event, outcomes: Counter[str]) -> None:
    """An ordinary reader, who connects anew now and then."""
    while not stop.is_set():
        with closing(http.client.HTTPConnection(LOOPBACK, port, timeout=10)) as connection:
            for _ in range(50):
                method, path = random.choice([("GET", "/"), ("GET", "/articles/1"), ("POST", "/comments")])
                body = b"x" * 2000 if method == "POST" else None
                try:
                    connection.request(method, path, body, {"X-Forwarded-For": f"192.0.2.{number}"})
                    response = connection.getresponse()
                    outcomes["ok" if (response.status, len(response.read())) == (200, 1024) else "failed"] += 1
                except (OSError, http.client.HTTPException):
                    outcomes["failed"] += 1
                    break
                stop.wait(0.02)


def misbehave(port: int, stop: threading.Event) -> None:
    """Garbage, half a request, and requests that are left before their answer."""
    while not stop.wait(0.05):
        with suppress(OSError), socket.create_connection((LOOPBACK, port), 10) as client:
            client.sendall(random.choice([random.randbytes(200), b"GET / HT", b"GET / HTTP/1.1\r\nHost: a\r\n\r\n"]))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("--seconds", type=int, default=600)
    arguments = parser.parse_args()
    binary = str(Path(arguments.binary).resolve())
    ports = {name: free_port() for name in ("port", "admin", "origin", "redis")}
    with ExitStack() as stack, ExitStack() as redis_stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        os.chdir(folder)
        origin = nginx(folder, "origin", f"server {{ listen {LOOPBACK}:{ports['origin']}; return 200 {'x' * 1024}; }}")
        stack.enter_context(serving(origin, ports["origin"], folder / "origin.log"))
        redis_command = ["redis-server", "--bind", LOOPBACK, "--port", str(ports["redis"]), "--save", ""]
        redis = redis_stack.enter_context(serving(redis_command, ports["redis"], folder / "redis.log"))
        (folder / "tanggul.yaml").write_text(CONFIG.format(rate=1000, **ports))
        node = stack.enter_context(serving([binary, "run", "-c", "tanggul.yaml"], ports["admin"], folder / "node.log"))
        (folder / "abuse.lua").write_text(ABUSE)
        wrk = ["wrk", "-t1", "-c32", f"-d{arguments.seconds}s", "-s", "abuse.lua", f"http://{LOOPBACK}:{ports['port']}"]
        stack.enter_context(running(wrk, folder / "wrk.log"))

        stop, tallies = threading.Event(), [Counter[str]() for _ in range(8)]
        stack.callback(stop.set)
        threads = [threading.Thread(target=read, args=(ports["port"], n, stop, own)) for n, own in enumerate(tallies)]
        threads.append(threading.Thread(target=misbehave, args=(ports["port"], stop)))
        for thread in threads:
            thread.start()
        levels: list[tuple[int, int]] = []
        started = time.monotonic()
        for second in range(1, arguments.seconds):
            time.sleep(max(0, started + second - time.monotonic()))
            levels.append((resident_kib(node.pid), len(os.listdir(f"/proc/{node.pid}/fd"))))
            if second % RELOAD_EVERY == 0:
                (folder / "tanggul.yaml").write_text(CONFIG.format(rate=1000 + second, **ports))
                admin(ports["admin"], "/api/v1/reload", "")
            # Redis is frozen and killed by turns.
            turn, moment = divmod(second, REDIS_FAULT_EVERY)
            if turn and moment == 0:
                redis.send_signal(signal.SIGSTOP if turn % 2 else signal.SIGKILL)
            elif turn % 2 and moment == REDIS_FAULT_LASTS:
                redis.send_signal(signal.SIGCONT)
            elif turn and moment == REDIS_FAULT_LASTS:
                redis_stack.close()
                redis = redis_stack.enter_context(serving(redis_command, ports["redis"], folder / "redis.log"))
        stop.set()
        for thread in threads:
            thread.join()

        outcomes, log = sum(tallies, Counter[str]()), (folder / "node.log").read_text()
        fifth = len(levels) // 5
        early = [statistics.median(values) for values in zip(*levels[fifth : 2 * fifth], strict=True)]
        late = [statistics.median(values) for values in zip(*levels[-fifth:], strict=True)]
        counts = {name: int(metric(ports["admin"], f"{name}_total")) for name in ("requests", "reloads", "bans")}
        print(f"{arguments.seconds} s: {counts}, {log.count('Redis is unavailable')} Redis outages")
        print(f"ordinary requests: {outcomes['ok']} served, {outcomes['failed']} failed")
        print(f"panics: {log.count('panicked')}")
        print(f"memory: {early[0] / 1024:.1f} MiB, then {late[0] / 1024:.1f}")
        print(f"descriptors: {early[1]:.0f}, then {late[1]:.0f}")
        grew = any(after > before * 1.1 for before, after in zip(early, late, strict=True))
        return int(grew or "panicked" in log or outcomes["failed"] > 0 or outcomes["ok"] == 0)


if __name__ == "__main__":
    sys.exit(main())
