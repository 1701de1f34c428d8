"""What the benchmarks share: processes on loopback, and what they cost."""

import os
import resource
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

LOOPBACK = "127.0.0.1"
NGINX_TEMP_PATHS = " ".join(f"{kind}_temp_path tmp;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))


def free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as listener:
        return int(listener.getsockname()[1])


def wait_for(what: str, holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + 60
    while not holds():
        if time.monotonic() > deadline:
            sys.exit(f"gave up waiting until {what}")
        time.sleep(0.02)


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


@contextmanager
def running(command: list[str], log: Path) -> Iterator[subprocess.Popen[bytes]]:
    """A process in a group of its own, so that its workers and successors end with it."""
    with log.open("wb") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, start_new_session=True)
    try:
        yield process
    finally:
        # A binary that is being trained writes its profile as it exits. A second signal cuts its drain short.
        for _ in range(10 * ("LLVM_PROFILE_FILE" in os.environ)):
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.5)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextmanager
def serving(command: list[str], port: int, log: Path) -> Iterator[subprocess.Popen[bytes]]:
    """The same, once it listens on `port`."""
    with running(command, log) as process:
        wait_for(f"{command[0]} listens", lambda: process.poll() is not None or listens(port))
        if process.poll() is not None:
            sys.exit(f"{' '.join(command)} ended:\n{log.read_text()}")
        yield process


def nginx(folder: Path, name: str, http: str) -> list[str]:
    """The command for a single-process nginx with these lines in its `http` block."""
    (folder / f"{name}.conf").write_text(
        f"daemon off; master_process off; pid {name}.pid; error_log stderr crit; events {{ worker_connections 16000; }}"
        f"http {{ access_log off; keepalive_requests 100000000; {NGINX_TEMP_PATHS} {http} }}"
    )
    return ["nginx", "-p", str(folder), "-e", "stderr", "-c", f"{name}.conf"]


def write_certificate(folder: Path) -> None:
    """`site.pem`, with its key, for localhost."""
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", "-", "-subj", "/CN=localhost"]
    extensions = ["-addext", "subjectAltName=DNS:localhost", "-addext", "basicConstraints=CA:FALSE"]
    made = subprocess.run(["openssl", "req", "-x509", *key, *extensions], check=True, capture_output=True)
    (folder / "site.pem").write_bytes(made.stdout)


def cpu_seconds(pid: int) -> float:
    """The time that all of a process's threads have run, in user space and in the kernel."""
    total = 0
    for task in Path(f"/proc/{pid}/task").iterdir():
        with suppress(OSError):
            total += int((task / "schedstat").read_text().split()[0])
    return total / 1e9


def resident_kib(pid: int, field: str = "VmRSS") -> int:
    return int(Path(f"/proc/{pid}/status").read_text().split(f"{field}:")[1].split()[0])


def admin(port: int, path: str, body: str | None = None) -> str:
    request = urllib.request.Request(f"http://{LOOPBACK}:{port}{path}", body.encode() if body is not None else None)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=30) as response:
        return str(response.read().decode())


def metric(port: int, series: str) -> float:
    """The sum of a node's series that start with `tanggul_` and then `series`."""
    lines = admin(port, "/metrics").splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith(f"tanggul_{series}"))


def redis_server(port: int) -> list[str]:
    """The command for one that saves nothing."""
    return ["redis-server", "--bind", LOOPBACK, "--port", str(port), "--save", ""]


def allow_many_descriptors() -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, resource.getrlimit(resource.RLIMIT_NOFILE)[1:] * 2)


def edited(policy: str, changes: dict[str, str]) -> str:
    """It is an error if a text to replace is missing, since another policy would then be measured."""
    for written, wanted in changes.items():
        if written not in policy:
            raise ValueError(f"the policy no longer has {written}")
        policy = policy.replace(written, wanted)
    return policy
