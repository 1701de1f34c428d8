"""What cdn.py runs: an origin, and Tanggul, nginx and Varnish as caches in front of it."""

import json
import os
import random
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from compare import REPORT
from rig import LOOPBACK, cpu_seconds, free_port, nginx, serving, write_certificate

FILM_BYTES = 1 << 30
ORIGIN = """
log_format sent $body_bytes_sent; sendfile on; expires 1h; default_type application/octet-stream;
server {{
  listen {address}; root {folder};
  location /page {{ default_type text/html; gzip on; gzip_comp_level 6; gzip_vary on; }}
  location ~ ^/object/(\\d+)/\\d*(\\d)$ {{ add_header Cache-Tag "all, section-$2"; try_files /$1 =404; }}
  location ~ ^/film/(\\w+)/ {{ access_log sent.log sent; limit_rate $1; sendfile_max_chunk 32k; try_files /film =404; }}
}}
"""
TANGGUL = """
threads: 1
listeners: [{{address: '{host}:{port}'{tls}}}]
admin: {{address: '{host}:{admin}'}}
upstreams: {{site: {{servers: ['http://{host}:{origin}']}}}}
routes: [{{upstream: site, cache: true, compression: true}}]
cache: {cache}
"""
NGINX = """
sendfile on; tcp_nopush on; open_file_cache max=15000 inactive=1h; open_file_cache_valid 1h;
proxy_cache_path {store} levels=1:2 keys_zone=all:64m inactive=1h use_temp_path=off;
upstream origin {{ server {host}:{origin}; keepalive 64; }}
server {{
  listen {host}:{port} {tls}; ssl_certificate site.pem; ssl_certificate_key site.pem; ssl_protocols TLSv1.3;
  ssl_conf_command Ciphersuites TLS_AES_128_GCM_SHA256; ssl_ecdh_curve X25519:prime256v1;
  location / {{
    proxy_pass http://origin; proxy_http_version 1.1; proxy_set_header Connection ""; proxy_cache all; {lines}
  }}
}}
"""
VARNISH = """vcl 4.1;
backend origin {{ .host = "{host}"; .port = "{origin}"; }}
"""
REQUESTS = """
local sent, count = 0, %(count)d
wrk.headers["Accept-Encoding"] = "%(codings)s"
local start, rest = wrk.format("GET", "%(path)s@"):match("^(.-)@(.*)$")
function request()
  sent = sent + 1
  if %(in_turn)s and sent == count + %(spare)d then wrk.thread:stop(); io.stderr:write("all sent\\n") end
  return start .. (%(in_turn)s and sent %% count or math.random(count) - 1) .. rest
end
"""


@dataclass(frozen=True)
class Cache:
    pid: int
    port: int
    admin: int = 0
    scheme: str = "http"

    def cpu_seconds(self) -> float:
        children = Path(f"/proc/{self.pid}/task/{self.pid}/children").read_text().split()
        return sum(cpu_seconds(int(pid)) for pid in [str(self.pid), *children])


@dataclass(frozen=True)
class Load:
    requests: int
    worst_ms: float


@dataclass(frozen=True)
class Rig:
    binary: str
    folder: Path
    origin: int
    # The caches' core, and that of all else.
    cores: tuple[str, str]

    @contextmanager
    def tanggul(self, cache: str = "{}", tls: bool = False) -> Iterator[Cache]:
        port, admin = free_port(), free_port()
        secure = ", tls: {certificates: [{cert: site.pem, key: site.pem}]}" * tls
        config = TANGGUL.format(host=LOOPBACK, port=port, admin=admin, origin=self.origin, cache=cache, tls=secure)
        (self.folder / "tanggul.yaml").write_text(config)
        with self.serving([self.binary, "run", "-c", "tanggul.yaml"], port) as pid:
            yield Cache(pid, port, admin, "https" if tls else "http")

    @contextmanager
    def nginx(self, lines: str = "", tls: bool = False) -> Iterator[Cache]:
        port = free_port()
        http = NGINX.format(host=LOOPBACK, port=port, origin=self.origin, store=port, lines=lines, tls="ssl" * tls)
        with self.serving(nginx(self.folder, str(port), http), port) as pid:
            yield Cache(pid, port, scheme="https" if tls else "http")
        shutil.rmtree(self.folder / str(port))

    @contextmanager
    def varnish(self, storage: str = "malloc,256m") -> Iterator[Cache]:
        port, vcl = free_port(), self.folder / "varnish.vcl"
        vcl.write_text(VARNISH.format(host=LOOPBACK, origin=self.origin))
        places = ["-a", f"{LOOPBACK}:{port}", "-T", "none", "-n", str(self.folder / "varnish"), "-f", str(vcl)]
        with self.serving(["varnishd", "-F", "-j", "none", "-s", storage, *places], port) as pid:
            yield Cache(pid, port)

    @contextmanager
    def serving(self, command: list[str], port: int) -> Iterator[int]:
        with serving(["taskset", "-c", self.cores[0], *command], port, self.folder / f"{port}.log") as process:
            yield process.pid

    def load(self, cache: Cache, path: str, count: int, seconds: int | None, codings: str = "gzip") -> Load:
        """Asks for `path` and a number below `count`: at random for `seconds`, or else for each in turn."""
        connections, script = 32, self.folder / f"{cache.port}.lua"
        values = {"path": path, "count": count, "codings": codings, "spare": 2 * connections}
        report = REPORT.replace("latency:percentile(99)", "latency.max")
        script.write_text(report + REQUESTS % (values | {"in_turn": str(seconds is None).lower()}))
        wrk = ["wrk", "-t1", f"-c{connections}", f"-d{seconds or 600}s", "--timeout", "30s", "-s", str(script)]
        command = ["taskset", "-c", self.cores[1], *wrk, f"{cache.scheme}://{LOOPBACK}:{cache.port}"]
        with subprocess.Popen([*command, "-H", "Host: news.test"], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as run:
            if run.stderr and run.stderr.readline():
                # It misses a signal that comes before it has begun to wait.
                while run.poll() is None:
                    run.send_signal(2)
                    time.sleep(0.05)
            result = json.loads(run.communicate()[0].splitlines()[-1])
        if result["not_2xx"] or result["broken"] or not result["requests"]:
            sys.exit(f"{path}: {result}")
        return Load(result["requests"], result["p99"] / 1000)


def page() -> bytes:
    """60 KB of markup and made-up words, which shrinks about as a news page does."""
    dice = random.Random(1)
    words = ["".join(dice.choices("aaaeeiioubdgklmnprst", k=dice.randint(2, 9))) for _ in range(1500)]
    weights = [1 / rank for rank in range(1, len(words) + 1)]
    item = '<article class="teaser teaser--wide"><a class="teaser__link" href="/news/{}">{}</a><p>{}</p></article>\n'
    texts = ([" ".join(dice.choices(words, weights, k=length)) for length in (8, 25)] for _ in range(400))
    return "".join(item.format(title.replace(" ", "-"), title, lead) for title, lead in texts).encode()[:60_000]


@contextmanager
def rig(binary: Path, folder: Path) -> Iterator[Rig]:
    cores, origin = [str(core) for core in sorted(os.sched_getaffinity(0))], free_port()
    write_certificate(folder)
    (folder / "page0").write_bytes(page())
    for size in (1000, 10_000, 100_000):
        (folder / str(size)).write_bytes(random.randbytes(size))
    with (folder / "film").open("wb") as film:
        film.truncate(FILM_BYTES)
    os.chdir(folder)
    command = nginx(folder, "origin", ORIGIN.format(address=f"{LOOPBACK}:{origin}", folder=folder))
    with serving(["taskset", "-c", cores[-1], *command], origin, folder / "origin.log"):
        yield Rig(str(binary), folder, origin, (cores[0], cores[-1]))
