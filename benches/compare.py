#!/usr/bin/env python3
"""Compares Tanggul with nginx and HAProxy on loopback, by what a request costs: CPU time, or a count.

Each proxy has one core to itself. The load, the origin and Redis share another. Every case runs in
alternating rounds, and the medians are printed. scripts/bench installs what it needs and runs it.
"""

import argparse
import json
import os
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import rules_data
from compare_cases import Case, cases
from meters import METERS, Meter
from rig import LOOPBACK, free_port, metric, nginx, redis_server, resident_kib, serving, write_certificate

CONNECTIONS = 64
PATH = "/articles/1"
# From here up, a number of clients means that each asks once, however long that takes.
ONCE_EACH = 1_000_000
LONGEST_RUN = 120
REPORT = """
function done(summary, latency)
  local errors = summary.errors
  io.write(string.format('{"requests": %d, "not_2xx": %d, "broken": %d, "p99": %d}\\n', summary.requests,
    errors.status, errors.connect + errors.read + errors.write + errors.timeout, latency:percentile(99)))
end
"""
CLIENTS_IN_TURN = """
local sent = 0
function request()
  sent = sent + 1
  if %(once)s and sent == %(clients)d then wrk.thread:stop(); io.stderr:write("all sent\\n") end
  local n = sent %% %(clients)d
  return "GET %(path)s HTTP/1.1\\r\\nHost: localhost\\r\\nX-Forwarded-For: 10." .. math.floor(n / 65536) .. "."
    .. math.floor(n / 256) %% 256 .. "." .. n %% 256 .. "\\r\\n\\r\\n"
end
"""
NEW_URLS = """
local sent = 0
function request()
  sent = sent + 1
  return "GET %(path)s?x=%(run)d-" .. sent .. " HTTP/1.1\\r\\nHost: localhost\\r\\n\\r\\n"
end
"""
# Phones from all over the address space, with a path that has to be folded.
BROWSERS = """
local sent, requests = 0, {}
for n = 1, 50000 do
  requests[n] = "GET /2026/12/Banjir-di-Jakarta-" .. n .. "/ HTTP/1.1\\r\\nHost: news.example\\r\\n"
    .. "User-Agent: Mozilla/5.0 (Linux; Android 10; K) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 "
    .. "Mobile Safari/537.36\\r\\nAccept: text/html,application/xhtml+xml,*/*;q=0.8\\r\\nAccept-Language: id-ID,id\\r\\n"
    .. "Cookie: _ga=GA1.1.1234567890.1790000000; _ga_ABCDEFGHIJ=GS2.1.s1790000000$o1$g1; consent=yes\\r\\n"
    .. string.format("X-Forwarded-For: %d.%d.%d.1\\r\\n\\r\\n", math.random(1, 126), math.random(255), math.random(255))
end
function request()
  sent = sent % #requests + 1
  return requests[sent]
end
"""


@dataclass
class Sample:
    cost: float
    p99_ms: float
    resident_mib: float


@dataclass
class Bench:
    binary: str
    folder: Path
    cores: tuple[str, str]
    ports: dict[str, int]
    seconds: int
    meter: Meter

    def sample(self, runs: list[tuple[Case, str]]) -> list[Sample]:
        """Loads these proxies at the same time, each with its case."""
        with ExitStack() as stack, ThreadPoolExecutor(len(runs)) as pool:
            started = [stack.enter_context(self.start(*run)) for run in runs]
            return list(pool.map(lambda run, where: self.measure(*run, *where), runs, started))

    @contextmanager
    def start(self, case: Case, proxy: str) -> Iterator[tuple[int, dict[str, int]]]:
        """Yields its process id and the ports."""
        ports = self.ports | {"PORT": free_port(), "ADMIN": free_port()}
        file, log = f"{ports['PORT']}.cfg", self.folder / f"{ports['PORT']}.log"
        config = re.sub(r"(?<=:)[A-Z]{4,}\b", lambda name: str(ports[name[0]]), contenders(case)[proxy])
        (self.folder / file).write_text(config + "\n")
        command = {
            "tanggul": [self.binary, "run", "-c", file],
            "nginx": nginx(self.folder, proxy, config),
            "haproxy": ["haproxy", "-db", "-f", file],
        }[proxy]
        with serving(["taskset", "-c", self.cores[0], *self.meter.prefix, *command], ports["PORT"], log) as process:
            yield process.pid, ports

    def measure(self, case: Case, proxy: str, pid: int, ports: dict[str, int]) -> Sample:
        if case.load != ONCE_EACH:
            self.load(case, ports["PORT"], self.meter.warm_seconds)
        read = self.meter.start(pid)
        requests, not_2xx, p99_us = self.load(case, ports["PORT"], self.seconds)
        cost = read()
        if not requests or abs(not_2xx - (requests if case.refuses else 0)) > requests / 100:
            sys.exit(f"{case.name}, {proxy}: {not_2xx} of {requests} answers were not 2xx")
        if proxy == "tanggul" and metric(ports["ADMIN"], "redis_fallbacks_total"):
            sys.exit(f"{case.name}: some requests got no answer from Redis")
        return Sample(cost / requests, p99_us / 1000, resident_kib(pid) / 1024)

    def load(self, case: Case, port: int, seconds: int) -> tuple[int, int, float]:
        """Requests answered, those that were not 2xx, and the 99th percentile in microseconds."""
        url = f"{'https' if case.load in ('tls', 'h2') else 'http'}://{LOOPBACK}:{port}{PATH}"
        pinned = ["taskset", "-c", self.cores[1]]
        if case.load == "h2":
            log = self.folder / f"h2load-{port}.log"
            log.unlink(missing_ok=True)
            streams = ["-c", "8", "-m", str(CONNECTIONS // 8)]
            command = [*pinned, "h2load", *streams, "-D", str(seconds), "--log-file", str(log), url]
            subprocess.run(command, check=True, capture_output=True, timeout=LONGEST_RUN)
            rows = [line.split("\t") for line in log.read_text().splitlines()]
            times = sorted(int(row[2]) for row in rows)
            return len(rows), sum(row[1] != "200" for row in rows), times[len(times) * 99 // 100]
        once, script = case.load == ONCE_EACH, REPORT
        if isinstance(case.load, int):
            script += CLIENTS_IN_TURN % {"clients": case.load, "path": PATH, "once": str(once).lower()}
        if case.load == "new-urls":
            script += NEW_URLS % {"path": PATH, "run": time.monotonic_ns()}
        if case.load == "browsers":
            script += BROWSERS
        lua = f"load-{port}.lua"
        (self.folder / lua).write_text(script)
        header = {"close": ["-H", "Connection: close"], "pages": ["-H", "Accept: text/html"]}.get(str(case.load), [])
        command = [*pinned, "wrk", "-t1", f"-c{CONNECTIONS}", f"-d{LONGEST_RUN if once else seconds}s", *header]
        with subprocess.Popen([*command, "-s", lua, url], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as wrk:
            if once and wrk.stderr and wrk.stderr.readline():
                wrk.send_signal(2)
            result = json.loads(wrk.communicate()[0].splitlines()[-1])
        return result["requests"], result["not_2xx"] + result["broken"], result["p99"]


def contenders(case: Case) -> dict[str, str]:
    configs = {"nginx": case.nginx, "haproxy": case.haproxy, "tanggul": case.tanggul}
    return {proxy: config for proxy, config in configs.items() if config}


def runs_of(case: Case, known: list[Case]) -> list[tuple[Case, str]]:
    """What one round of a case runs. Ratios are to the first."""
    base = [(other, "tanggul") for other in known if other.name == case.base]
    return base + [(case, proxy) for proxy in contenders(case)]


def report(samples: dict[str, list[list[Sample]]], plans: dict[str, list[tuple[Case, str]]], unit: str) -> None:
    """A ratio is the median of each round's, so that a slow spell of the machine touches both its sides."""
    print("| Case | Proxy | Cost of a request | Ratio | p99 | Memory |\n|---|---|--:|--:|--:|--:|")
    for name, rounds in samples.items():
        for place, (case, proxy) in enumerate(plans[name]):
            if case.name != name:
                continue
            own = [taken[place] for taken in rounds]
            ratio = statistics.median(taken[place].cost / taken[0].cost for taken in rounds)
            print(
                f"| {case.name} | {proxy} | {statistics.median(sample.cost for sample in own):.1f} {unit} "
                f"| {ratio:.2f}{f' × {case.base}' if case.base else ''} "
                f"| {statistics.median(sample.p99_ms for sample in own):.1f} ms "
                f"| {statistics.median(sample.resident_mib for sample in own):.0f} MiB |"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("cases", nargs="*", help="words from the names of the cases to run; default: all")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=int, default=3)
    parser.add_argument("--together", action="store_true", help="load the proxies at once, on the one core")
    parser.add_argument("--meter", choices=METERS, default="cpu")
    arguments = parser.parse_intermixed_args()
    cores = [str(core) for core in sorted(os.sched_getaffinity(0))]
    if len(cores) < 2:
        sys.exit("this needs two cores")
    binary = str(Path(arguments.binary).resolve())
    known = cases()
    chosen = [case for case in known if not arguments.cases or any(word in case.name for word in arguments.cases)]
    plans = {case.name: runs_of(case, known) for case in chosen}

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        os.chdir(folder)
        write_certificate(folder)
        if any("rules" in case.name for case in chosen):
            rules_data.write_files(folder)
        stalled = stack.enter_context(socket.create_server((LOOPBACK, 0), backlog=1024))
        ports = {"ORIGIN": free_port(), "REDIS": free_port(), "STALLED": stalled.getsockname()[1]}
        origin = nginx(folder, "origin", f"server {{ listen {LOOPBACK}:{ports['ORIGIN']}; return 200 {'x' * 1024}; }}")
        redis = redis_server(ports["REDIS"])
        for name, command in {"ORIGIN": origin, "REDIS": redis}.items():
            stack.enter_context(serving(["taskset", "-c", cores[-1], *command], ports[name], folder / f"{name}.log"))

        bench = Bench(binary, folder, (cores[0], cores[-1]), ports, arguments.seconds, METERS[arguments.meter])
        samples: dict[str, list[list[Sample]]] = {}
        for number in range(arguments.rounds):
            print(f"round {number + 1} of {arguments.rounds}", file=sys.stderr)
            # A million requests are long enough to need no second round.
            for case in (case for case in chosen if number == 0 or case.load != ONCE_EACH):
                order = -1 if number % 2 else 1
                runs = plans[case.name][::order]
                groups = [runs] if arguments.together else [[run] for run in runs]
                taken = [sample for group in groups for sample in bench.sample(group)]
                samples.setdefault(case.name, []).append(taken[::order])
        report(samples, plans, bench.meter.unit)


if __name__ == "__main__":
    main()
