"""The origins, and the two proxies in front of them, for the slow and greedy clients."""

import re
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from greedy_clients import beside
from rig import LOOPBACK, edited, free_port, nginx, resident_kib, serving

SHIPPED = Path(__file__).parent.parent / "conf/tanggul.yaml"
PAGE_TAKES, POLL_TAKES = 0.02, 20.0
MIB = bytes(1 << 20)
FILES = """
server {{
    listen 127.0.0.1:{port} backlog=8192 sndbuf=32k; sendfile on; root {folder}; error_page 405 =200 $uri;
    location /articles {{ add_header Cache-Control no-store; return 200 news; }}
    location /public {{ add_header Cache-Control max-age=600; try_files /large =404; }}
    location / {{ add_header Cache-Control no-store; try_files /large =404; }}
}}
"""
PROXY = """
limit_conn_zone $server_name zone=origin:1m;
server {{
    listen 127.0.0.1:{plain} backlog=8192; listen 127.0.0.1:{tls} backlog=8192 ssl http2; server_name localhost;
    ssl_certificate site.crt; ssl_certificate_key site.key; ssl_protocols TLSv1.2 TLSv1.3;
    ssl_ecdh_curve X25519:prime256v1; client_max_body_size 1g;
    location / {{ proxy_pass http://127.0.0.1:{origin}; {cap} }}
}}
"""


@dataclass(frozen=True)
class Setup:
    # `None` is nginx as the origin, with a file of `file_mib` at every path but the articles'.
    workers: int | None = None
    file_mib: float = 1
    cap: int | None = None
    key: str = "ec -pkeyopt ec_paramgen_curve:P-256"
    one_core: bool = False
    kernel: str = "none"
    shield: str = "auto"


@dataclass
class Proxy:
    pid: int
    plain: int
    tls: int
    # 0 for nginx.
    admin: int

    @contextmanager
    def growth(self) -> Iterator[list[int]]:
        """Its own memory beyond what it has now, in KiB, every 20 ms."""
        before, samples, done = resident_kib(self.pid, "RssAnon"), [0], threading.Event()

        def watch() -> None:
            while not done.wait(0.02):
                samples.append(resident_kib(self.pid, "RssAnon") - before)

        threading.Thread(target=watch, daemon=True).start()
        try:
            yield samples
        finally:
            done.set()


def work(listener: socket.socket, file_mib: float) -> None:
    """One worker, which is busy from a request's first byte until its response's last, as PHP behind Apache is."""
    while True:
        with suppress(OSError), listener.accept()[0] as client, client.makefile("rb") as incoming:
            head = b"".join(iter(lambda: incoming.readline().rstrip(), b""))
            if length := re.search(rb"(?i)content-length: (\d+)", head):
                incoming.read(int(length[1]))
            time.sleep(POLL_TAKES if b" /events" in head else PAGE_TAKES)
            body = [MIB] * int(file_mib) if b" /files" in head else [b"news"]
            client.sendall(b"HTTP/1.1 200 OK\r\nConnection: close\r\nCache-Control: no-store\r\nContent-Length: %d\r\n\r\n" % sum(map(len, body)))
            for piece in body:
                client.sendall(piece)


@contextmanager
def origin(setup: Setup, folder: Path) -> Iterator[int]:
    if (workers := setup.workers) is None:
        (folder / "large").write_bytes(bytes(int(setup.file_mib * len(MIB))))
        port = free_port()
        with serving(nginx(folder, "origin", FILES.format(port=port, folder=folder)), port, folder / "origin.log"):
            yield port
        return

    def run() -> None:
        for _ in range(workers - 1):
            threading.Thread(target=work, args=(listener, setup.file_mib)).start()
        work(listener, setup.file_mib)

    with socket.create_server((LOOPBACK, 0), backlog=4096) as listener, beside(run):
        yield listener.getsockname()[1]


@contextmanager
def site(binary: str | None, setup: Setup) -> Iterator[Proxy]:
    """Tanggul with the shipped policy or, for no binary, nginx with its default buffering. Each has one thread."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name, origin(setup, folder := Path(name)) as port:
        certify = f"openssl req -x509 -newkey {setup.key} -nodes -subj /CN=localhost -keyout site.key -out site.crt"
        subprocess.run(certify.split(), cwd=folder, check=True, capture_output=True)
        plain, tls, admin = free_port(), free_port(), free_port()
        if binary:
            secure = f"  - {{address: '{LOOPBACK}:{tls}', tls: {{certificates: [{{cert: site.crt, key: site.key}}]}}}}\n"
            changes = {
                'path: "-"': "path: /dev/null",
                "\nlisteners:\n": f"\nthreads: 1\nlisteners:\n{secure}",
                "\nbans:\n": f"\nbans:\n  kernel: {setup.kernel}\n",
                "mode: auto": f"mode: {setup.shield}",
            }
            if setup.cap:
                changes["\n    servers:"] = f"\n    max_concurrent: {setup.cap}\n    servers:"
            policy = edited(SHIPPED.read_text(), changes)
            (folder / "config").write_text(policy)
            settings = [f"LISTEN={LOOPBACK}:{plain}", f"ADMIN={LOOPBACK}:{admin}", f"UPSTREAM=http://{LOOPBACK}:{port}"]
            command = ["env", *(f"TANGGUL_{setting}" for setting in settings), binary, "run", "-c", f"{folder}/config"]
        else:
            cap = f"limit_conn origin {setup.cap};" if setup.cap else ""
            command = nginx(folder, "proxy", PROXY.format(plain=plain, tls=tls, origin=port, cap=cap))
        with serving(["taskset", "-c", "0"] * setup.one_core + command, plain, folder / "proxy.log") as process:
            yield Proxy(process.pid, plain, tls, admin if binary else 0)
