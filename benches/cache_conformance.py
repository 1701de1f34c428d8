#!/usr/bin/env python3
"""Scores Tanggul's cache and nginx's with npm's http-cache-tests.

Needs node, npm and nginx. The suite is installed in a temporary folder, and every server stays on 127.0.0.1.
Exits with 1 unless Tanggul passes 90% of the required tests, and more of them than nginx.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from rig import free_port, serving

SUITE = "http-cache-tests@0.4.5"
GOAL = 0.9

# The suite's server has no setting for its address, and would listen on every interface.
LOOPBACK_ONLY = """
const { Server } = require('net')
const listen = Server.prototype.listen
Server.prototype.listen = function (port) { return listen.call(this, Number(port), '127.0.0.1') }
"""
LIST_TESTS = """
import groups from './tests/index.mjs'
import surrogate from './tests/surrogate-control.mjs'
console.log(JSON.stringify([...groups, surrogate]))
"""
TANGGUL = """
listeners: [{{address: "127.0.0.1:{port}"}}]
admin: {{address: "127.0.0.1:0"}}
upstreams: {{suite: {{servers: ["http://127.0.0.1:{origin}"]}}}}
routes: [{{upstream: suite, cache: true}}]
"""
NGINX = """
daemon off; master_process off; pid nginx.pid;
events {{}}
http {{
  access_log off;
  client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi;
  uwsgi_temp_path uwsgi; scgi_temp_path scgi;
  proxy_cache_path cache keys_zone=suite:8m;
  server {{
    listen 127.0.0.1:{port};
    location / {{
      proxy_pass http://127.0.0.1:{origin};
      proxy_http_version 1.1;
      proxy_cache suite;
      proxy_cache_revalidate on;
    }}
  }}
}}
"""


@dataclass(frozen=True)
class Test:
    group: str
    kind: str
    depends_on: list[str]


def output(command: list[str], folder: Path, env: dict[str, str] | None = None) -> str:
    return subprocess.run(
        command, cwd=folder, env=env, check=True, stdout=subprocess.PIPE, text=True, timeout=600
    ).stdout


def list_tests(suite: Path) -> dict[str, Test]:
    groups = json.loads(output(["node", "--input-type=module", "--eval", LIST_TESTS], suite))
    return {
        test["id"]: Test(group["id"], test.get("kind", "required"), test.get("depends_on", []))
        for group in groups
        for test in group["tests"]
        if not test.get("browser_only")
    }


def failures(suite: Path, port: int, tests: dict[str, Test]) -> dict[str, str]:
    """Why each test failed. As in the suite's own table, a test fails with any that it depends on."""
    env = os.environ | {"npm_config_base": f"http://127.0.0.1:{port}", "npm_package_config_id": ""}
    results = json.loads(output(["node", "--no-warnings", "cli.mjs"], suite, env))

    def fault(name: str) -> str | None:
        for needed in tests[name].depends_on:
            if needed not in tests or fault(needed):
                return f"depends on {needed}"
        return None if results.get(name) is True else str(results.get(name))

    return {name: why for name in tests if (why := fault(name))}


def run(binary: Path, folder: Path) -> tuple[dict[str, Test], dict[str, dict[str, str]]]:
    output(["npm", "install", "--prefix", str(folder), "--ignore-scripts", "--no-audit", "--silent", SUITE], folder)
    suite = folder / "node_modules" / "http-cache-tests"
    origin, ours, theirs = free_port(), free_port(), free_port()
    (folder / "loopback.cjs").write_text(LOOPBACK_ONLY)
    (folder / "tanggul.yaml").write_text(TANGGUL.format(port=ours, origin=origin))
    (folder / "nginx.conf").write_text(NGINX.format(port=theirs, origin=origin))
    settings = ["npm_config_protocol=http", f"npm_config_port={origin}", "npm_config_pidfile=pid"]
    commands = {
        origin: ["env", "-C", str(suite), *settings, "node", "--require", f"{folder}/loopback.cjs", "server/server.mjs"],
        ours: [str(binary), "run", "-c", f"{folder}/tanggul.yaml"],
        theirs: ["nginx", "-p", str(folder), "-e", "stderr", "-c", "nginx.conf"],
    }
    with ExitStack() as stack:
        for port, command in commands.items():
            stack.enter_context(serving(command, port, folder / f"{port}.log"))
        tests = list_tests(suite)
        return tests, {"Tanggul": failures(suite, ours, tests), "nginx": failures(suite, theirs, tests)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="the tanggul binary")
    parser.add_argument("--all", action="store_true", help="also list the optimal tests and the checks that fail")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        tests, failed = run(arguments.binary.resolve(), Path(folder))

    def share(cache: str, kind: str) -> tuple[int, int]:
        names = [name for name, test in tests.items() if test.kind == kind]
        return sum(name not in failed[cache] for name in names), len(names)

    for name, why in failed["Tanggul"].items():
        if arguments.all or tests[name].kind == "required":
            print(f"{tests[name].kind:8} {tests[name].group:18} {name}: {why}")
    for cache in failed:
        for kind in ("required", "optimal"):
            passed, total = share(cache, kind)
            print(f"{cache:8} {kind:8} {passed:3} of {total} ({passed / total:.1%})")
    passed, total = share("Tanggul", "required")
    return 0 if passed >= GOAL * total and passed > share("nginx", "required")[0] else 1


if __name__ == "__main__":
    sys.exit(main())
