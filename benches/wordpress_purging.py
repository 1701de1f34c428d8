"""An editor publishes, and WordPress purges one node of two, as the Proxy Cache Purge plugin would."""

import http.client
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

from rig import LOOPBACK, edited, free_port, metric, redis_server, serving, wait_for
from wordpress_editors import publish
from wordpress_site import wordpress

PLUGIN = """
add_filter('pre_http_request', fn($refusal, $request) => $request['method'] == 'PURGE' ? false : $refusal, 20, 2);
add_action('publish_post', function ($post) {
    foreach ([home_url('/'), get_permalink($post), get_feed_link()] as $url) {
        wp_remote_request($url, ['method' => 'PURGE', 'headers' => ['X-Purge-Method' => 'default']]);
    }
});
"""


def home_page(port: int) -> tuple[bool, bool]:
    """Whether it is a hit, and whether it has the new post."""
    with closing(http.client.HTTPConnection(LOOPBACK, port, timeout=30)) as connection:
        connection.request("GET", "/")
        response = connection.getresponse()
        return "hit" in response.headers["Cache-Status"], b"News from" in response.read()


def publishing(binary: Path) -> str:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        origin, redis = stack.enter_context(wordpress(PLUGIN)), free_port()
        stack.enter_context(serving(redis_server(redis), redis, folder / "redis"))
        command = [str(binary), "init", "--policy", "wordpress", "--upstream", f"http://{LOOPBACK}:{origin}"]
        policy = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        # Pages last an hour, so that only a purge can show the post.
        policy = edited(policy, {"# purge_from:": "purge_from:", "ttl: 1m": "ttl: 1h"})
        (folder / "tanggul.yaml").write_text(f"{policy}redis: {{url: 'redis://{LOOPBACK}:{redis}'}}\n")
        nodes = {free_port(): free_port() for _ in range(2)}
        for port, admin in nodes.items():
            places = [f"TANGGUL_LISTEN={LOOPBACK}:{port}", f"TANGGUL_ADMIN={LOOPBACK}:{admin}"]
            stack.enter_context(serving(["env", *places, str(binary), "run", "-c", f"{folder}/tanggul.yaml"], admin, folder / str(port)))
        wait_for("the fleet has met", lambda: all(metric(it, 'fleet_nodes{state="live"}') == 2 for it in nodes.values()))
        wait_for("both have the home page", lambda: all(home_page(port) == (True, False) for port in nodes))
        (first, first_admin), second = next(iter(nodes.items())), list(nodes)[1]

        editor = stack.enter_context(ThreadPoolExecutor()).submit(publish, first, 1)
        wait_for("WordPress purges", lambda: metric(first_admin, "cache_purges_total"))
        began = time.monotonic()
        wait_for("both show the post", lambda: home_page(second)[1] and home_page(first)[1])
        return f"both home pages had the post {time.monotonic() - began:.2f} s after the purge; {editor.result()} published"
