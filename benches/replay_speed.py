#!/usr/bin/env python3
"""Measures how fast `tanggul replay` reads a log, and whether its memory grows with the lines.

Usage: benches/replay_speed.py target/release/tanggul

Needs Linux, awk, and 600 MB in the temporary folder. It takes about a minute.
The figures in docs/performance.md come from here.
"""

import argparse
import gzip
import json
import os
import random
import shutil
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

POLICY = Path(__file__).resolve().parent.parent / "conf" / "tanggul.yaml"
TARGET = 300_000
START = 1_790_000_000
LINES_A_SECOND = 500
HAMMERS = 3
AGENT = "Mozilla/5.0 (Linux; Android 14) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/126.0.0.0 Mobile Safari/537.36"
REQUESTS = (
    ["GET /articles/{}/flood-warning"] * 8
    + ["GET /static/photos/{}.jpg"] * 8
    + ["GET /?utm_source={}"] * 2
    + ["GET /search?q={}", "POST /articles/{}/comments"]
)
COUNT_ADDRESSES = "{ seen[$1]++ } END { for (address in seen) n++; print n }"


@dataclass(frozen=True)
class Cost:
    cpu_seconds: float
    peak_mib: float
    output: bytes


def write_log(path: Path, lines: int, clients: int) -> None:
    """A combined log, up to 5 s out of order, in which a few clients send a tenth of the requests."""
    chance = random.Random(1)
    seconds = range(START, START + lines // LINES_A_SECOND + 6)
    stamps = [time.strftime("%d/%b/%Y:%H:%M:%S +0000", time.gmtime(second)) for second in seconds]
    with path.open("w") as log:
        for line in range(lines):
            client = chance.randrange(HAMMERS if line % 10 == 0 else clients)
            address = f"10.{client & 255}.{client >> 8 & 255}.{client >> 16}"
            stamp = stamps[line // LINES_A_SECOND + chance.randrange(6)]
            request = chance.choice(REQUESTS).format(line % 9973)
            log.write(f'{address} - - [{stamp}] "{request} HTTP/1.1" 200 5120 "https://news.example/" "{AGENT}"\n')


def run(*command: str | Path) -> Cost:
    with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
        assert child.stdout is not None
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status != 0:
        raise SystemExit(f"{command[0]} failed")
    return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, output)


def measure(name: str, binary: Path, log: Path, plain: Path, lines: int, rounds: int) -> float:
    """Prints one row and returns its lines a second. The two programs take turns, so they meet the same load."""
    pairs = [
        (run(binary, "replay", "-c", POLICY, "--json", log), run("awk", COUNT_ADDRESSES, plain)) for _ in range(rounds)
    ]
    report = json.loads(pairs[0][0].output)
    if report["requests"] != lines:
        raise SystemExit(f"only {report['requests']} of {lines} lines were replayed")
    speed = lines / statistics.median(replay.cpu_seconds for replay, _ in pairs)
    ratio = statistics.median(replay.cpu_seconds / awk.cpu_seconds for replay, awk in pairs)
    peak = max(replay.peak_mib for replay, _ in pairs)
    print(f"| {name} | {lines:,} | {report['clients']:,} | {speed:,.0f} | {ratio:.1f} | {peak:.0f} MiB |", flush=True)
    return speed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--lines", type=int, default=500_000, help="of the shorter log")
    parser.add_argument("--clients", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    binary, lines, rounds = arguments.binary.resolve(), arguments.lines, arguments.rounds

    print("| Log | Lines | Clients | Lines a CPU second | CPU time over awk's | Peak memory |")
    print("|---|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        plain, packed = Path(folder, "access.log"), Path(folder, "access.log.gz")
        write_log(plain, lines, arguments.clients)
        with plain.open("rb") as source, gzip.open(packed, "wb", compresslevel=6) as sink:
            shutil.copyfileobj(source, sink)
        speeds = [
            measure(name, binary, log, plain, lines, rounds) for name, log in [("gzip", packed), ("plain", plain)]
        ]
        write_log(plain, 5 * lines, arguments.clients)
        speeds.append(measure("plain", binary, plain, plain, 5 * lines, rounds))
    print(f"\nThe target of {TARGET:,} lines a second is {'met' if min(speeds) >= TARGET else 'missed'}.")


if __name__ == "__main__":
    main()
