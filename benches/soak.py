#!/usr/bin/env python3
"""Soaks a node on loopback with everything on, through floods, reloads, purges, renewals, an upgrade and Redis failures.

Needs nginx, redis-server, pebble and wrk. Exits with 1 on a panic, a failed ordinary request, or memory, descriptors
or files that are more than a tenth higher in the last fifth of the run than in the second.
"""

import argparse
import json
import os
import re
import signal
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

from rig import (
    LOOPBACK,
    admin,
    free_port,
    metric,
    nginx,
    redis_server,
    resident_kib,
    running,
    serving,
    wait_for,
    write_certificate,
)
from soak_clients import FILM, PAGE, Clients

CONFIG = """
listeners: [127.0.0.1:{port}, {{address: 127.0.0.1:{tls}, tls: {{acme: [news.test]}}}}]
acme: {{directory: "https://localhost:{pebble}/dir", ca: site.pem}}
admin: {{address: 127.0.0.1:{admin}}}
access_log: {{path: /dev/null}}
state_dir: state
max_tracked_keys: 20000
upstreams: {{site: {{servers: [http://127.0.0.1:{origin}], health_check: {{path: /}}}}}}
client_ip: {{trusted_proxies: [127.0.0.1]}}
redis: {{url: redis://127.0.0.1:{redis}}}
cache: {{memory: 32MiB, disk: {{path: cache, size: 32MiB}}}}
shield: {{mode: auto}}
connections: {{header_timeout: 2s}}
bans: {{durations: [5s, 10s], forget_after: 20s, tarpit: {{delay: 200ms}}}}
rules:
  - {{name: probes, match: {{extensions: [php]}}, action: deny}}
  - {{name: moved, match: {{path_regex: ['^/old/(.*)']}}, redirect: '/articles/{{1}}'}}
limits:
  general: {{rate: {rate}/s, sync: batched}}
  exact: {{rate: 100000/m, algorithm: sliding_window}}
  search: {{rate: 30/m, burst: 5}}
routes:
  - {{name: search, match: {{paths: [/search]}}, upstream: site, limits: [search]}}
  - {{name: articles, match: {{paths: [/articles, /film]}}, upstream: site, limits: [general], cache: {{ttl: 90s}}, compression: true}}
  - {{name: site, upstream: site, limits: [general, exact], compression: true}}
"""
ORIGIN = """
server {{
  listen {address}; root .; default_type text/html; add_header Cache-Tag news;
  location / {{ try_files /page =404; }}
  location ~ ^/(film|download) {{ default_type video/mp4; }}
  location /comments {{ return 200 thanks; }}
}}
"""
# A few clients that hammer search until they are banned, among many that probe, or ask for pages nobody else wants.
ABUSE = """
function delay() return %d end
function request()
  local many = "10.0." .. math.random(0, 99) .. "." .. math.random(0, 255)
  local few = "10.9.9." .. math.random(3)
  if math.random(4) == 1 then return wrk.format("GET", "/search", {["X-Forwarded-For"] = few}) end
  local path = ({"/articles/", "/articles/", "/old/", "/a.php?"})[math.random(4)] .. math.random(1e9)
  return wrk.format("GET", path, {["X-Forwarded-For"] = many, ["Accept-Encoding"] = "br, zstd"})
end
"""
REDIS_FAULT_EVERY, REDIS_FAULT_LASTS = 20, 5
FLOOD_EVERY, FLOOD_LASTS = 30, 5
RELOAD_EVERY, PURGE_EVERY, CERTIFICATE_LASTS = 3, 47, 60


def pebble(folder: Path, port: int) -> list[str]:
    """It takes every name as validated."""
    settings = {"listenAddress": f"{LOOPBACK}:{port}", "certificate": "site.pem", "privateKey": "site.pem"}
    (folder / "pebble.json").write_text(json.dumps({"pebble": settings | {"certificateValidityPeriod": CERTIFICATE_LASTS}}))
    switches = ["PEBBLE_VA_NOSLEEP=1", "PEBBLE_VA_ALWAYS_VALID=1"]
    return ["env", *switches, "pebble", "-config", "pebble.json", "-dnsserver", f"{LOOPBACK}:{free_port()}"]


def levels_of(pid: int, folder: Path) -> tuple[float, float, float]:
    files = 0
    for file in [*folder.glob("cache/*"), *folder.glob("state/**/*")]:
        with suppress(FileNotFoundError):
            files += file.stat().st_size
    return resident_kib(pid) / 1024, len(os.listdir(f"/proc/{pid}/fd")), files / (1 << 20)


def upgrade(pid: int, log: Path) -> int:
    os.kill(pid, signal.SIGUSR2)
    wait_for("the upgrade is done", lambda: "has taken over" in log.read_text())
    return int(re.findall(r"process (\d+) has taken over", log.read_text())[0])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("--seconds", type=int, default=1200)
    arguments = parser.parse_args()
    binary = str(Path(arguments.binary).resolve())
    ports = {name: free_port() for name in ("port", "tls", "admin", "origin", "redis", "pebble")}
    with ExitStack() as stack, ExitStack() as redis_stack, ExitStack() as flood_stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp")))
        os.chdir(folder)
        write_certificate(folder)
        for file, body in {"page": PAGE, "film": FILM, "download": FILM[:2_000_000]}.items():
            (folder / file).write_bytes(body)
        origin = nginx(folder, "origin", ORIGIN.format(address=f"{LOOPBACK}:{ports['origin']}"))
        stack.enter_context(serving(origin, ports["origin"], folder / "origin.log"))
        stack.enter_context(serving(pebble(folder, ports["pebble"]), ports["pebble"], folder / "pebble.log"))
        redis_command = redis_server(ports["redis"])
        redis = redis_stack.enter_context(serving(redis_command, ports["redis"], folder / "redis.log"))
        (folder / "tanggul.yaml").write_text(CONFIG.format(rate=1000, **ports))
        pid = stack.enter_context(serving([binary, "run", "-c", "tanggul.yaml"], ports["admin"], folder / "node.log")).pid
        wait_for("the first certificate has come", lambda: metric(ports["admin"], "acme_certificate_ready"))

        def abuse(name: str, pause_ms: int, seconds: int) -> list[str]:
            (folder / f"{name}.lua").write_text(ABUSE % pause_ms)
            return ["wrk", "-t1", "-c32", f"-d{seconds}s", "-s", f"{name}.lua", f"http://{LOOPBACK}:{ports['port']}"]

        stack.enter_context(running(abuse("steady", 100, arguments.seconds), folder / "steady.log"))
        clients, tallies = Clients(ports["port"], ports["tls"], threading.Event()), [Counter[str]() for _ in range(10)]
        stack.callback(clients.stop.set)
        threads = [threading.Thread(target=clients.read if n < 8 else clients.download, args=(n, own)) for n, own in enumerate(tallies)]
        threads.append(threading.Thread(target=clients.misbehave))
        for thread in threads:
            thread.start()
        levels, started = [], time.monotonic()
        for second in range(1, arguments.seconds):
            time.sleep(max(0, started + second - time.monotonic()))
            levels.append(levels_of(pid, folder))
            if second == arguments.seconds // 10:
                pid = upgrade(pid, folder / "node.log")
            if second % RELOAD_EVERY == 0:
                (folder / "tanggul.yaml").write_text(CONFIG.format(rate=1000 + second, **ports))
                admin(ports["admin"], "/api/v1/reload", "")
            if second % PURGE_EVERY == 0:
                # It is a 503 while Redis is down.
                with suppress(OSError):
                    admin(ports["admin"], "/api/v1/purge", json.dumps({"tag": "news", "soft": second % 2 == 0}))
            if second % FLOOD_EVERY == 0:
                flood_stack.close()
                flood_stack.enter_context(running(abuse("flood", 0, FLOOD_LASTS), folder / "flood.log"))
            # Redis is frozen and killed by turns.
            turn, moment = divmod(second, REDIS_FAULT_EVERY)
            if turn and moment == 0:
                redis.send_signal(signal.SIGSTOP if turn % 2 else signal.SIGKILL)
            elif turn % 2 and moment == REDIS_FAULT_LASTS:
                redis.send_signal(signal.SIGCONT)
            elif turn and moment == REDIS_FAULT_LASTS:
                redis_stack.close()
                redis = redis_stack.enter_context(serving(redis_command, ports["redis"], folder / "redis.log"))
        clients.stop.set()
        for thread in threads:
            thread.join()

        outcomes, log, fifth = sum(tallies, Counter[str]()), (folder / "node.log").read_text(), len(levels) // 5
        early, late = ([statistics.median(each) for each in zip(*some, strict=True)] for some in (levels[fifth : 2 * fifth], levels[-fifth:]))
        counted = ("requests", "reloads", "bans", "compressions", "cache_disk_reads", "acme_orders")
        print("since the upgrade:", {name: int(metric(ports["admin"], f"{name}_total")) for name in counted})
        served = outcomes.pop("ok", 0)
        print(f"ordinary requests: {served} served, {outcomes.total()} failed {dict(outcomes) or ''}")
        print(f"panics: {log.count('panicked')}; Redis outages: {log.count('Redis is unavailable')}")
        for name, before, after in zip(("memory in MiB", "descriptors", "files in MiB"), early, late, strict=True):
            print(f"{name}: {before:.1f}, then {after:.1f}")
        grew = any(after > before * 1.1 for before, after in zip(early, late, strict=True))
        return int(grew or "panicked" in log or outcomes.total() > 0 or served == 0)


if __name__ == "__main__":
    sys.exit(main())
