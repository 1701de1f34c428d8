#!/usr/bin/env python3
"""The shipped policy beside nginx and HAProxy, under a news site's traffic, and then with a flood as well.

All three get the same rate at the same time on one core, so the machine's swings touch them alike.
docs/performance.md has the method and the figures. scripts/bench-news installs what it needs and runs it.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import news_peers
from cdn_rig import page
from rig import (
    LOOPBACK,
    allow_many_descriptors,
    cpu_seconds,
    edited,
    free_port,
    nginx,
    resident_kib,
    serving,
    write_certificate,
)

ORIGIN = """
sendfile on; open_file_cache max=10; default_type text/html;
server {
  listen 127.0.0.1:ORIGIN; root .;
  location /articles/ { expires 1h; try_files /page =404; }
  location /images/ { expires 1h; default_type image/jpeg; try_files /image =404; }
  location /search { try_files /results =404; }
  location /comments { return 200 thanks; }
}
"""
# Readers' requests a second, and bots'.
CASES = {"news mix, quiet": (400, 0), "news mix": (1600, 0), "news mix in a flood": (400, 1600)}


def commands(binary: Path, folder: Path, origin: int, ports: dict[str, int]) -> dict[str, list[str]]:
    def filled(text: str, proxy: str) -> str:
        return text.replace("PORT", str(ports[proxy])).replace("ORIGIN", str(origin))

    policy = subprocess.run([binary, "init", "--upstream", f"http://{LOOPBACK}:{origin}"], check=True, capture_output=True, text=True).stdout
    listener = f"{{address: '{LOOPBACK}:{ports['Tanggul']}', tls: {{certificates: {{cert: site.pem, key: site.pem}}}}}}"
    changes = {
        'address: "${TANGGUL_LISTEN:-0.0.0.0:8080}"': listener,
        "${TANGGUL_ADMIN:-127.0.0.1:9480}": f"{LOOPBACK}:{free_port()}",
        '{path: "-"}': "{path: access.log}",
    }
    (folder / "tanggul.yaml").write_text(f"threads: 1\n{edited(policy, changes)}")
    (folder / "haproxy.cfg").write_text(filled(news_peers.HAPROXY, "HAProxy"))
    return {
        "nginx": nginx(folder, "nginx", filled(news_peers.NGINX, "nginx")),
        "HAProxy": ["haproxy", "-db", "-f", "haproxy.cfg"],
        "Tanggul": [str(binary), "run", "-c", "tanggul.yaml"],
    }


def measure(release: Path, case: str, rounds: int, seconds: int) -> None:
    cores, (rate, flood) = [str(core) for core in sorted(os.sched_getaffinity(0))], CASES[case]
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name, ExitStack() as stack:
        folder, origin, ports = Path(name), free_port(), {proxy: free_port() for proxy in ("nginx", "HAProxy", "Tanggul")}
        os.chdir(folder)
        write_certificate(folder)
        for file, body in {"page": page(), "results": page()[:10_000], "image": random.randbytes(15_000)}.items():
            (folder / file).write_bytes(body)
        aside = ["taskset", "-c", cores[-1]]
        stack.enter_context(serving([*aside, *nginx(folder, "origin", ORIGIN.replace("ORIGIN", str(origin)))], origin, folder / "origin.log"))
        pids = {
            proxy: stack.enter_context(serving(["taskset", "-c", cores[0], *command], ports[proxy], folder / f"{proxy}.log")).pid
            for proxy, command in commands(release / "tanggul", folder, origin, ports).items()
        }

        def load(proxy: str, seconds: int) -> subprocess.Popen[bytes]:
            arguments = [ports[proxy], "site.pem", seconds, rate, flood]
            return subprocess.Popen([*aside, release / "examples/news_load", *map(str, arguments)], stdout=subprocess.PIPE)

        def one_round() -> dict[str, dict[str, float]]:
            before, loads = {proxy: cpu_seconds(pid) for proxy, pid in pids.items()}, {proxy: load(proxy, seconds) for proxy in pids}
            results = {proxy: json.loads(run.communicate()[0]) for proxy, run in loads.items()}
            return {proxy: results[proxy] | {"cpu": cpu_seconds(pid) - before[proxy]} for proxy, pid in pids.items()}

        # Twice, so that the hits are those of pages that are in use. Tanggul makes a page's Brotli at its first hit.
        for proxy in [*pids, *pids]:
            load(proxy, 0).communicate()
        taken = [one_round() for _ in range(rounds + 1)][1:]
        for proxy, pid in pids.items():
            total = {key: sum(each[proxy][key] for each in taken) for key in taken[0][proxy]}
            ratios = [each[proxy]["cpu"] / each["nginx"]["cpu"] for each in taken]
            print(
                f"| {case} | {proxy} | {total['cpu'] / total['asked'] * 1e6:.0f} µs "
                f"| {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f}) | {total['served'] / total['asked']:.2%} "
                f"| {total['p99_ms'] / rounds:.0f} ms | {total['bytes'] / total['served'] / 1000:.1f} KB "
                f"| {total['bots_passed']:.0f} of {total['bots_sent']:.0f} | {resident_kib(pid) >> 10} MiB |",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", type=Path, help="the folder of a release build")
    parser.add_argument("ends", nargs="*", help="run only the cases whose names end with one of these")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=int, default=6)
    arguments = parser.parse_intermixed_args()
    allow_many_descriptors()
    for program in ("nginx", "haproxy"):
        print(subprocess.run([program, "-v"], check=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout.splitlines()[0])
    print("| Case | Proxy | CPU for a reader's request | ÷ nginx | Readers served | p99 | Body | Bots let in | Memory |")
    release = arguments.release.resolve()
    for case in CASES:
        if case.endswith(tuple(arguments.ends or [""])):
            measure(release, case, arguments.rounds, arguments.seconds)


if __name__ == "__main__":
    main()
