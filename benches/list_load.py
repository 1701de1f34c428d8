#!/usr/bin/env python3
"""The time and the peak memory that `tanggul check` takes for a million networks, and for 100,000 API keys."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from rules_data import networks

BASE = "listeners: [8080]\nupstreams: {site: localhost}\nroutes: [{upstream: site}]\n"
AS_LIST = "lists: {all: {file: data}}\naccess: {deny_lists: [all]}"
MILLION = 1_000_000


def cases() -> Iterator[tuple[str, str, Iterator[str]]]:
    """The name, the configuration and the lines of the file."""
    yield "nothing", "", iter([])
    yield "IPv4, plain", AS_LIST, networks(MILLION)
    yield "IPv6, plain", AS_LIST, networks(MILLION, 6)
    yield "IPv4, with comments", AS_LIST, (f"{net} ; SBL123456" for net in networks(MILLION))
    drop = (json.dumps({"cidr": net, "sblid": "SBL123456", "rir": "apnic"}) for net in networks(MILLION))
    yield "IPv4, JSON lines", AS_LIST, drop
    keys = (f"- {{name: customer-{n}, sha256: '{n:064x}'}}" for n in range(100_000))
    yield "100,000 keys", "api_keys: {file: data}", keys


def check(binary: str, folder: Path) -> tuple[float, float]:
    """Seconds, and MiB."""
    started = time.monotonic()
    with subprocess.Popen([binary, "check", "-c", str(folder / "tanggul.yaml")], stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("the configuration was refused")
    return time.monotonic() - started, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    binary = parser.parse_args().binary
    print("| File | Median | Slowest | Peak memory |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for case, configuration, lines in cases():
            (folder / "tanggul.yaml").write_text(BASE + configuration)
            # In a child, since the peak memory of a process starts at that of its parent.
            if (writer := os.fork()) == 0:
                with (folder / "data").open("w") as data:
                    data.writelines(f"{line}\n" for line in lines)
                os._exit(0)
            os.waitpid(writer, 0)
            seconds, memory = zip(*(check(binary, folder) for _ in range(5)), strict=True)
            print(f"| {case} | {statistics.median(seconds):.2f} s | {max(seconds):.2f} s | {max(memory):.0f} MiB |")


if __name__ == "__main__":
    main()
