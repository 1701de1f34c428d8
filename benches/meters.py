"""The ways in which compare.py can measure a process's work. Counts repeat where times do not."""

import signal
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from rig import cpu_seconds, wait_for

Reading = Callable[[], float]


@dataclass(frozen=True)
class Meter:
    unit: str
    # Given a process id, it returns what reads the work done since.
    start: Callable[[int], Reading]
    # What the process has to run under.
    prefix: tuple[str, ...] = ()
    warm_seconds: int = 1


def cpu(pid: int) -> Reading:
    before = cpu_seconds(pid)
    return lambda: (cpu_seconds(pid) - before) * 1e6


def instructions(pid: int) -> Reading:
    dump = Path(f"callgrind.out.{pid}.1")

    def read() -> float:
        subprocess.run(["callgrind_control", "--dump", str(pid)], check=True, capture_output=True)
        wait_for("Valgrind has written its counts", lambda: dump.exists() and "\ntotals:" in dump.read_text())
        return int(dump.read_text().rpartition("\ntotals:")[2]) / 1000

    subprocess.run(["callgrind_control", "--zero", str(pid)], check=True, capture_output=True)
    return read


def system_calls(pid: int) -> Reading:
    def read() -> float:
        perf.send_signal(signal.SIGINT)
        return int(perf.communicate()[1].split(b",")[0])

    perf = subprocess.Popen(["perf", "stat", "-x,", "-e", "raw_syscalls:sys_enter", "-p", str(pid)], stderr=subprocess.PIPE)
    wait_for("perf counts", lambda: Path(f"/proc/{perf.pid}/wchan").read_text().endswith(("poll", "sleep")))
    return read


METERS = {
    "cpu": Meter("µs", cpu),
    "instructions": Meter("thousand instructions", instructions, ("valgrind", "--tool=callgrind", "--trace-children=yes"), 3),
    "calls": Meter("system calls", system_calls),
}
