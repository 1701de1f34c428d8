"""Editors in Chromium, each in a profile of their own, who log in, write, upload and publish."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rig import LOOPBACK
from wordpress_site import PASSWORD

FLAGS = [
    "--headless", "--remote-debugging-pipe", "--disable-gpu", "--disable-quic", "--no-first-run", "--no-proxy-server",
    "--disable-background-networking", "--disable-component-update", "--disable-sync", "--window-size=1280,900",
    f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {LOOPBACK}",
]
# Through the block editor's own store, so that the requests are those of typing and clicking.
WRITE = """(async () => {
  const editor = wp.data.dispatch("core/editor"), blocks = wp.data.dispatch("core/block-editor");
  editor.editPost({title: "News from " + userSettings.uid});
  blocks.insertBlocks(wp.blocks.createBlock("core/paragraph", {content: "Written in the drill."}));
  const {mediaUpload, __experimentalFetchLinkSuggestions: suggest} = wp.data.select("core/block-editor").getSettings();
  for (const typed of ["ka", "kab", "kaba"]) await suggest(typed, {});
  const upload = async () => {
    const canvas = new OffscreenCanvas(800, 600);
    canvas.getContext("2d").fillRect(0, 0, 400, 300);
    const file = new File([await canvas.convertToBlob()], "picture.png", {type: "image/png"});
    const {id, url} = await new Promise((done, failed) =>
      mediaUpload({filesList: [file], onFileChange: ([media]) => media?.id && done(media), onError: failed}));
    blocks.insertBlocks(wp.blocks.createBlock("core/image", {id, url}));
  };
  await Promise.all([upload(), upload(), upload()]);
  await editor.savePost();
  editor.editPost({status: "publish"});
  await editor.savePost();
  const post = wp.data.select("core/editor").getCurrentPost();
  if (post.status === "publish") { addEventListener("beforeunload", it => it.stopImmediatePropagation(), true); location = post.link; }
})(), true"""
# Each is done as soon as its condition holds.
STEPS = [
    ("window.loginform", "user_login.value = 'editor{number}'; user_pass.value = {password}; loginform.submit()"),
    ("window.pagenow == 'dashboard'", "location = '/wp-admin/post-new.php'"),
    ("window.wp?.data?.select('core/block-editor')?.getSettings().mediaUpload", "{write}"),
    ("document.querySelectorAll('.single-post .wp-block-image img').length == 3", "0"),
]
PATIENCE = 300


class Chromium:
    def __init__(self, pipe: socket.socket) -> None:
        self.pipe, self.unread, self.calls = pipe, b"", 0

    def call(self, method: str, session: str | None = None, **parameters: object) -> Any:
        """The result is empty if the call failed, as one does while the page is changing."""
        self.calls += 1
        message = {"id": self.calls, "method": method, "params": parameters} | ({"sessionId": session} if session else {})
        self.pipe.sendall(json.dumps(message).encode() + b"\0")
        while True:
            while b"\0" not in self.unread:
                self.unread += self.pipe.recv(1 << 16) or sys.exit("Chromium has ended")
            text, _, self.unread = self.unread.partition(b"\0")
            if (reply := json.loads(text)).get("id") == self.calls:
                return reply.get("result", {})

    def open(self, url: str) -> str:
        context = self.call("Target.createBrowserContext")["browserContextId"]
        target = self.call("Target.createTarget", url=url, browserContextId=context)["targetId"]
        return str(self.call("Target.attachToTarget", targetId=target, flatten=True)["sessionId"])

    def evaluate(self, session: str, expression: str) -> object:
        return self.call("Runtime.evaluate", session, expression=expression).get("result", {}).get("value")


@contextmanager
def chromium() -> Iterator[Chromium]:
    ours, theirs = socket.socketpair()
    ours.settimeout(PATIENCE)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile, ours, theirs:
        # Chromium wants the pipe on descriptors 3 and 4.
        command = ["sh", "-c", 'exec "${CHROMIUM:-chromium}" "$@" 3<&0 4<&0 </dev/null', "sh", *FLAGS, f"--user-data-dir={profile}"]
        command += ["--no-sandbox"] * (os.geteuid() == 0)
        process = subprocess.Popen(command, stdin=theirs.fileno(), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True)
        try:
            yield Chromium(ours)
        finally:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def publish(port: int, editors: int) -> int:
    """All at once, from one address. Returns how many saw their post with its pictures."""
    with chromium() as browser:
        left = {number: (browser.open(f"http://{LOOPBACK}:{port}/wp-admin/"), STEPS[:]) for number in range(editors)}
        deadline = time.monotonic() + PATIENCE
        while left and time.monotonic() < deadline:
            for number, (session, steps) in list(left.items()):
                condition, action = steps[0]
                if browser.evaluate(session, f"document.readyState == 'complete' && Boolean({condition})"):
                    browser.evaluate(session, action.format(number=number, password=json.dumps(PASSWORD), write=WRITE))
                    del steps[0]
                if not steps:
                    del left[number]
            time.sleep(0.2)
        for number, (session, steps) in left.items():
            print(f"editor {number} waits for {steps[0][0]} at {browser.evaluate(session, 'location.href')}", file=sys.stderr)
        return editors - len(left)
