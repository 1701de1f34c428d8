#!/usr/bin/env python3
"""Measures the front door on loopback: slow and greedy clients, bytes a connection holds, reloads under load.

Starts its own node and nginx origin. Needs Linux, nginx, openssl, wrk, nft, 16,000 descriptors and 20 GiB in /var/tmp.
Exits with 1 if a request fails or a figure misses its target.
"""

import argparse
import http.client
import re
import signal
import socket
import ssl
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import greedy
from greedy_clients import connect, is_open
from rig import LOOPBACK, allow_many_descriptors, free_port, metric, resident_kib, running, wait_for

TARGET_KIB = 16
GET = b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"
# The preface with empty SETTINGS; then an acknowledgement of SETTINGS, and HEADERS for https://a/.
H2_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0"
H2_GET = b"\0\0\0\4\1\0\0\0\0" + b"\0\0\6\1\5\0\0\0\1\x82\x87\x84\1\1a"
# What each kind of slow client sends first, and then every few seconds.
SLOW_CLIENTS = {
    "slow headers": (b"GET / HTTP/1.1\r\nHost: localhost\r\n", b"A: b\r\n"),
    "slow body": (b"POST /form HTTP/1.1\r\nHost: localhost\r\nContent-Length: 8192\r\n\r\n", b"x"),
    "slow read": (b"GET /large HTTP/1.1\r\nHost: localhost\r\n\r\n", b""),
}

NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr crit;
events {{ worker_connections 16000; }}
http {{
  access_log off; keepalive_requests 1000000; client_body_buffer_size 16k;
  client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
  server {{
    listen 127.0.0.1:{port} backlog=8192 sndbuf=16k;
    location / {{ return 200 ok; }}
    location /form {{ proxy_pass http://127.0.0.1:{port}/; }}
    location /large {{ root .; }}
  }}
}}
"""
TANGGUL = """
threads: 2
listeners:
  - address: 127.0.0.1:0
  - {{address: 127.0.0.1:0, tls: {{certificates: [{{cert: site.crt, key: site.key}}]}}}}
admin: {{address: 127.0.0.1:0}}
upstreams: {{site: {{servers: [http://127.0.0.1:{port}]}}}}
routes: [{{upstream: site}}]
"""


def fetch(port: int, path: str, source: str = LOOPBACK, body: bytes | None = None) -> str | None:
    """The body of a 200, on a connection of its own."""
    with closing(http.client.HTTPConnection(LOOPBACK, port, 10, (source, 0))) as connection:
        try:
            connection.request("POST" if body else "GET", path, body)
            response = connection.getresponse()
            return response.read().decode() if response.status == 200 else None
        except (OSError, http.client.HTTPException):
            return None


@dataclass
class Node:
    process: subprocess.Popen[bytes]
    plain: int
    tls: int
    admin: int

    def metric(self, series: str) -> int:
        return int(metric(self.admin, series))

    def resident_kib(self) -> int:
        return resident_kib(self.process.pid, "RssAnon")


@dataclass
class Site:
    binary: str
    folder: Path
    origin: int

    @contextmanager
    def node(self, settings: str = "") -> Iterator[Node]:
        config, log = self.folder / "tanggul.yaml", self.folder / "tanggul.log"
        config.write_text(TANGGUL.format(port=self.origin) + settings)
        with running([self.binary, "run", "-c", str(config)], log) as process:
            wait_for("the node starts", lambda: "admin on" in log.read_text() or process.poll() is not None)
            ports = re.findall(r" on https?://127\.0\.0\.1:(\d+)", log.read_text())
            if len(ports) != 3:
                sys.exit(log.read_text())
            yield Node(process, *map(int, ports))


@contextmanager
def site_with_origin(binary: str) -> Iterator[Site]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        port = free_port()
        (folder / "nginx.conf").write_text(NGINX.format(port=port))
        (folder / "large").write_bytes(bytes(1 << 20))
        request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"
        command = ["openssl", *request.split(), "-keyout", "site.key", "-out", "site.crt"]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        with running(["nginx", "-p", name, "-c", "nginx.conf", "-e", "stderr"], folder / "nginx.log"):
            wait_for("nginx starts", lambda: fetch(port, "/"))
            yield Site(binary, folder, port)


def press(port: int, kind: str, count: int, rate: int, stop: threading.Event) -> None:
    """Keeps `count` slow connections open, opening `rate` a second and replacing those that the node closes."""
    first, trickle = SLOW_CLIENTS[kind]
    clients: dict[int, socket.socket] = {}
    while not stop.is_set():
        due = started = time.monotonic()
        for index in range(count):
            client = clients.get(index)
            with suppress(OSError):
                if client and is_open(client):
                    client.send(trickle)
                    continue
                if client:
                    clients.pop(index).close()
                due += 1 / rate
                if stop.wait(due - time.monotonic()):
                    break
                clients[index] = connect(port, index, receive_buffer=1024)
                clients[index].send(first)
        stop.wait(started + 2 - time.monotonic())
    for client in clients.values():
        client.close()


def under_pressure(site: Site, kind: str, count: int, rate: int, seconds: int, room: int | None) -> bool:
    stop = threading.Event()
    with site.node(f"connections: {{max: {room}}}" if room else "") as node:
        crowd = threading.Thread(target=press, args=(node.plain, kind, count, rate, stop), daemon=True)
        crowd.start()
        times: list[float] = []
        failed = most_open = most_kib = 0
        end = time.monotonic() + seconds
        while (started := time.monotonic()) < end:
            path, body = ("/form", b"comment=hello") if len(times) % 2 else ("/", None)
            failed += fetch(node.plain, path, f"127.2.0.{len(times) % 250 + 1}", body) != "ok"
            times.append((time.monotonic() - started) * 1000)
            if len(times) % 20 == 1:
                most_open = max(most_open, node.metric("connections_open"))
                most_kib = max(most_kib, node.resident_kib())
            time.sleep(0.02)
        closed = node.metric("defence_total")
        stop.set()
        crowd.join()
    print(
        f"{kind}, room for {room or 'all'}: {failed} of {len(times)} ordinary requests failed;"
        f" median {statistics.median(times):.1f} ms, slowest {max(times):.0f} ms;"
        f" at most {most_open} open and {most_kib >> 10} MiB; {closed} closed by the node"
    )
    return failed == 0


def bytes_held(site: Site, protocol: str, tarpitted: bool, count: int) -> bool:
    """The growth of the node's memory from `count` connections to twice as many."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(site.folder / "site.crt")
    context.set_alpn_protocols(["h2" if protocol == "HTTP/2" else "http/1.1"])
    settings = "connections: {idle_timeout: 10m}\nbans: {tarpit: {delay: 1m, max_held: 100000}}"
    with site.node(settings) as node, ExitStack() as clients:
        if tarpitted:
            order = ["bans", "add", "127.1.0.0/24", "--for", "1h", "--admin", f"http://{LOOPBACK}:{node.admin}"]
            subprocess.run([site.binary, *order], check=True, capture_output=True)
        sizes = []
        for _ in range(2):
            for index in range(count):
                client = connect(node.plain if protocol == "plain" else node.tls, index)
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                if protocol != "plain":
                    client = context.wrap_socket(client, server_hostname="localhost")
                clients.enter_context(client).sendall(H2_PREFACE + H2_GET if protocol == "HTTP/2" else GET)
                answer = b""
                while not tarpitted and b"ok" not in answer:
                    answer += client.recv(4096) or sys.exit("the node closed a connection")
            time.sleep(2)
            sizes.append(node.resident_kib())
        if node.metric("tarpit_held" if tarpitted else "connections_open") != 2 * count:
            sys.exit("the node did not hold every connection")
    each = (sizes[1] - sizes[0]) / count
    print(f"{'tarpitted' if tarpitted else 'idle'} {protocol}: {each:.1f} KiB a connection")
    return each <= TARGET_KIB


def reloads_and_upgrade(site: Site) -> bool:
    report, config = site.folder / "wrk.log", site.folder / "tanggul.yaml"
    with site.node() as node:
        load = ["wrk", "-t1", "-c64", "-d120s", "--timeout", "30s", f"http://{LOOPBACK}:{node.plain}/"]
        with running(load, report) as wrk:
            wait_for("wrk connects", lambda: node.metric("connections_open") >= 64)
            text = config.read_text()
            for done in range(100):
                config.write_text(text.replace("{upstream: site}", f"{{upstream: site, name: route{done % 2}}}"))
                node.process.send_signal(signal.SIGHUP)
                await_reloads(node, done + 1)
                time.sleep(0.05)
            node.process.send_signal(signal.SIGUSR2)
            upgraded = node.process.wait(60) == 0 and wrk.poll() is None
            time.sleep(2)
            wrk.send_signal(signal.SIGINT)
            wrk.wait()
    lines = [line.strip() for line in report.read_text().splitlines()]
    faults = [line for line in lines if line.startswith(("Socket errors", "Non-2xx"))]
    total = next(line for line in lines if " requests in " in line)
    print(f"100 reloads and an upgrade: {total}; {'; '.join(faults) or 'none failed'}")
    return upgraded and not faults


def await_reloads(node: Node, count: int) -> None:
    wait_for("the reload is applied", lambda: node.metric('reloads_total{result="applied"}') == count)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", help="a release build of tanggul")
    parser.add_argument("--only", choices=["pressure", "memory", "reloads", "greedy"])
    parser.add_argument("--connections", type=int, default=5000, help="slow or held connections")
    parser.add_argument("--rate", type=int, default=500, help="new slow connections a second")
    parser.add_argument("--seconds", type=int, default=30, help="length of each run under pressure")
    options = parser.parse_args()
    allow_many_descriptors()

    met: list[bool] = []
    with site_with_origin(str(Path(options.binary).resolve())) as site:
        if options.only in (None, "memory"):
            for protocol in ("plain", "TLS", "HTTP/2"):
                met += [bytes_held(site, protocol, held, options.connections // 2) for held in (False, True)]
        if options.only in (None, "reloads"):
            met.append(reloads_and_upgrade(site))
        if options.only in (None, "pressure"):
            for kind in SLOW_CLIENTS:
                for room in (None, options.connections // 5):
                    met.append(under_pressure(site, kind, options.connections, options.rate, options.seconds, room))
        if options.only in (None, "greedy"):
            met.append(greedy.measure(site.binary, []))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
