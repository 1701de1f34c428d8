#!/usr/bin/env python3
"""Crowds, scrapers, editors and a flood against real WordPress, behind the built-in `wordpress` policy.

docs/performance.md has the method and the figures.
"""

import argparse
import asyncio
import itertools
import json
import random
import re
import tempfile
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

from rig import LOOPBACK, allow_many_descriptors, free_port, metric, serving
from wordpress_clients import Browser, Solver
from wordpress_editors import publish
from wordpress_purging import publishing
from wordpress_site import EDITORS, PASSWORD, POSTS, PROTECTED_TEXT, WORKERS, wordpress

CARRIER, CROWD, READS_EVERY = "127.0.9.9", 500, 15.0
# The policy's `articles`, which a scraper of cached pages meets first.
ARTICLES_AN_HOUR = 600
SHOWN_WITHIN, FLOOD_TIMES, CALM = 3.0, 20, 45.0
COMMENTER = "commenter@example.com"
PRIVATE = re.compile(f"id=.wpadminbar|{COMMENTER}|{PROTECTED_TEXT}".encode())


@dataclass
class Node:
    port: int
    admin: int
    origin: int
    log: Path
    solver: Path
    seconds: float

    def requests(self) -> list[dict[str, str]]:
        return [json.loads(line) for line in self.log.read_text().splitlines() if line.startswith("{") and line.endswith("}")]


@dataclass
class Score:
    asked: int = 0
    shown: int = 0
    leaked: int = 0
    failures: Counter[str] = field(default_factory=Counter)

    async def read(self, browser: Browser, target: str, within: float = SHOWN_WITHIN) -> None:
        page, took = await browser.open(target)
        self.asked += 1
        self.leaked += bool(PRIVATE.search(page.body))
        if page.status == 200 and took <= within:
            self.shown += 1
        else:
            self.failures["late" if page.status == 200 else str(page.status)] += 1

    def __str__(self) -> str:
        failures = f" ({', '.join(f'{count} × {kind}' for kind, count in self.failures.items())})" if self.failures else ""
        return f"{self.shown / self.asked:.2%} of {self.asked}{failures}"


def story() -> str:
    """One in five is the home page. Of the stories, the nth newest is read 1 ÷ n as often as the newest."""
    return "/" if random.random() < 0.2 else f"/story-{int(POSTS ** random.random()) - 1}/"


def search() -> str:
    return f"/?s={''.join(random.choices('aeioubdgklmnprst', k=5))}"


async def ticks(every: float, seconds: float) -> AsyncIterator[float]:
    """The seconds since the start, from a random phase on."""
    start, due = time.monotonic(), random.uniform(0, every)
    while due < seconds:
        await asyncio.sleep(start + due - time.monotonic())
        yield due
        due += every


async def read_in_a_crowd(node: Node, score: Score) -> list[Browser]:
    async def read(browser: Browser) -> None:
        async for _ in ticks(READS_EVERY, node.seconds):
            await score.read(browser, story())
        browser.close()

    solver = Solver(node.solver)
    browsers = [Browser(node.port, CARRIER, solver) for _ in range(CROWD)]
    await asyncio.gather(*map(read, browsers))
    return browsers


async def crowd(node: Node, beside: Coroutine[None, None, str] | None = None) -> str:
    score = Score()
    browsers, other = await asyncio.gather(read_in_a_crowd(node, score), beside or asyncio.sleep(0, ""))
    challenges = Counter(browser.challenges for browser in browsers)
    readers = f"{score} pages shown; {CROWD - challenges[0]} challenged, at most {max(challenges)} × each"
    return f"{readers}; {metric(node.admin, 'bans_total'):.0f} bans{other}"


async def scrape(node: Node, jars: list[dict[str, str]], agent: str | None = None) -> str:
    """200 a second for the newest stories, which are cached. It solves nothing, and takes its cookies in turn."""
    statuses, scraper = Counter[int](), Browser(node.port, CARRIER)
    scraper.agent, scraper.connections, turns = agent or scraper.agent, asyncio.Semaphore(200), itertools.cycle(jars)

    async def ask() -> None:
        scraper.cookies = dict(next(turns))
        statuses[(await scraper.ask(f"/story-{random.randrange(20)}/")).status] += 1

    async with asyncio.TaskGroup() as asking:
        async for _ in ticks(1 / 200, node.seconds):
            if not scraper.connections.locked():
                asking.create_task(ask())
    scraper.close()
    quota = ARTICLES_AN_HOUR * (1 + node.seconds / 3600)
    return f"; the scraper got {statuses[200]} of {statuses.total()}, which is {statuses[200] / quota:.1f} clients' quota"


async def hoarder(node: Node) -> str:
    """It has 200 cookies from other addresses, and also asks with none."""
    collectors = [Browser(node.port, f"127.8.{number}.1") for number in range(200)]
    for collector in collectors:
        await collector.ask("/")
        collector.close()
    return await crowd(node, scrape(node, [collector.cookies for collector in collectors] + [{}] * 20))


async def editors(node: Node) -> str:
    published = publish(node.port, EDITORS)
    await asyncio.sleep(1)
    requests = node.requests()
    refused = Counter((it["route"], it["decision"], it.get("limit")) for it in requests if it["decision"] != "allowed")
    return f"{published} of {EDITORS} published; {refused.total()} of {len(requests)} requests refused {dict(refused) or ''}"


async def private_readers(node: Node) -> list[Browser]:
    """An editor, one who knows a post's password, and a commenter under each spelling of the cookie that PHP reads."""
    editor, knower = Browser(node.port, "127.7.0.1"), Browser(node.port, "127.7.0.2")
    await editor.ask("/wp-login.php")
    await editor.ask("/wp-login.php", form=f"log=editor0&pwd={quote(PASSWORD)}")
    await knower.ask("/wp-login.php?action=postpass", "Referer: http://news.test/protected/\r\n", "post_password=open")
    suffix = next(name for name in editor.cookies if name.startswith("wordpress_logged_in_")).rsplit("_")[-1]
    spellings = ["comment_author_email_", "comment.author.email.", "comment author_email_", "comment[author_email_"]
    jars = [{spelling + suffix: COMMENTER} for spelling in spellings]
    return [editor, knower, *(Browser(node.port, f"127.7.1.{number}", cookies=jar) for number, jar in enumerate(jars, 1))]


async def caching(node: Node) -> str:
    """Private readers ask for pages first, and an anonymous one right after each. The crowd reads meanwhile."""
    anonymous, privately = Score(), Counter[bool]()

    async def probe(browser: Browser) -> None:
        async for _ in ticks(2, node.seconds):
            is_knower = any(name.startswith("wp-postpass") for name in browser.cookies)
            target = "/protected/" if is_knower else f"/story-{random.randrange(POSTS)}/"
            privately[bool(PRIVATE.search((await browser.ask(target)).body))] += 1
            follower = Browser(node.port, f"127.6.{random.randrange(256)}.1")
            await anonymous.read(follower, target)
            follower.close()

    await asyncio.gather(read_in_a_crowd(node, anonymous), *map(probe, await private_readers(node)))
    served = [it for it in node.requests() if it["client"] == CARRIER and "cache" in it]
    pages = [it for it in served if it["route"] != "assets"]
    of_all, of_pages = (sum(it["cache"] in ("hit", "stale") for it in some) / len(some) for some in (served, pages))
    leaks = f"{anonymous.leaked} of {privately[True]} private pages reached anyone else"
    return f"{of_all:.1%} of requests and {of_pages:.1%} of pages from the cache; {leaks}"


async def capacity(node: Node) -> float:
    """The searches a second that WordPress answers by itself."""
    async def keep_searching() -> int:
        browser, until, count = Browser(node.origin, LOOPBACK), time.monotonic() + 5, 0
        while time.monotonic() < until:
            count += (await browser.ask(search())).status == 200
        return count

    return sum(await asyncio.gather(*(keep_searching() for _ in range(WORKERS)))) / 5


async def flood(node: Node) -> str:
    """Bots copy a browser, keep cookies, and each search once in five seconds from a /24 of their own."""
    rate, pages, searches, solver = FLOOD_TIMES * await capacity(node), Score(), Score(), Solver(node.solver)

    async def read(browser: Browser) -> None:
        async for at in ticks(5, CALM + node.seconds / 2):
            is_search = random.random() < 0.02
            score = Score() if at < CALM else searches if is_search else pages
            await score.read(browser, search() if is_search else story(), within=1 + is_search)
        browser.close()

    async def attack(bot: Browser) -> None:
        await asyncio.sleep(CALM)
        async for _ in ticks(5, node.seconds / 2):
            await bot.ask(search())
        bot.close()

    readers = [Browser(node.port, f"127.5.{number}.1", solver) for number in range(100)]
    bots = [Browser(node.port, f"127.{20 + number // 256}.{number % 256}.1") for number in range(round(5 * rate))]
    await asyncio.gather(*map(read, readers), *map(attack, bots))
    return f"at {rate:.0f} searches a second, {pages} readers' pages within 1 s, and {searches} of their searches within 2 s"


SCENARIOS: dict[str, Callable[[Node], Coroutine[None, None, str]]] = {
    "crowd": crowd,
    "scraper as a script": lambda node: crowd(node, scrape(node, [{}], "python-requests/2.32")),
    "scraper as a browser": lambda node: crowd(node, scrape(node, [{}])),
    "scraper with a hoard": hoarder,
    "editors": editors,
    "caching": caching,
    "flood": flood,
}


@contextmanager
def tanggul(release: Path, origin: int, seconds: float) -> Iterator[Node]:
    with tempfile.TemporaryDirectory() as folder:
        node = Node(free_port(), free_port(), origin, Path(folder, "log"), release / "examples/solver", seconds)
        command = [str(release / "tanggul"), "run", "--policy", "wordpress", "--upstream", f"http://{LOOPBACK}:{origin}"]
        with serving([*command, "--listen", f"{LOOPBACK}:{node.port}", "--admin", f"{LOOPBACK}:{node.admin}"], node.port, node.log):
            yield node


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", type=Path, help="the folder of a release build")
    parser.add_argument("words", nargs="*", help="run only the scenarios with one of these in their names")
    parser.add_argument("--seconds", type=float, default=90)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    random.seed(arguments.seed)
    allow_many_descriptors()
    with wordpress() as origin:
        for name, scenario in SCENARIOS.items():
            if not arguments.words or any(word in name for word in arguments.words):
                with tanggul(arguments.release.resolve(), origin, arguments.seconds) as node:
                    print(f"{name}: {asyncio.run(scenario(node))}", flush=True)
    if not arguments.words or "publishing" in arguments.words:
        print(f"publishing: {publishing(arguments.release.resolve() / 'tanggul')}")


if __name__ == "__main__":
    main()
