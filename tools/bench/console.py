"""How long the console's pages take in Chromium as the cluster grows, and how a large namespace behaves.

The pods have no kubelet, so all are unwell. That is the dearest case, since each must be diagnosed.
"""

import os
import statistics
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

from chromium import Tab, tab
from cluster import Cluster
from nodes import now
from questions import crowded
from workloads import row

RUNS = 11
# Resolves, with the time since the navigation began, when the page shows the answers to all that it has asked.
DRAWN = """new Promise((resolve, reject) => {
    const look = () => {
        const failure = document.querySelector(".state:is([data-tone=unwell], [data-tone=clock])");
        if (failure) reject(failure.textContent);
        else if (document.querySelector("h1") && !document.querySelector("[aria-busy=true]")) resolve(performance.now());
        else requestAnimationFrame(look);
    };
    requestAnimationFrame(look);
})"""
# The longest that the page does not draw, over five seconds of following the cluster.
LONGEST_FRAME = """(async () => {
    const times = [await new Promise(requestAnimationFrame)];
    while (times.at(-1) - times[0] < 5000) times.push(await new Promise(requestAnimationFrame));
    return Math.max(...times.slice(1).map((time, index) => time - times[index]));
})()"""


class Visitor:
    def __init__(self, browser: Tab, url: str) -> None:
        self.browser = browser
        self.origin, _, token = url.partition("/?")
        # A page that asks little, so that the browser's own start is not counted.
        self.load(f"/sql?{token}")

    def load(self, path: str) -> float:
        self.browser.call("Page.navigate", url=self.origin + path)
        return float(self.browser.evaluate(DRAWN))

    def median(self, path: str) -> float:
        return statistics.median(self.load(path) for _ in range(RUNS))


@contextmanager
def visiting(cluster: Cluster) -> Iterator[Visitor]:
    command = [
        os.environ["TROUPE_BIN"],
        "console",
        "--no-browser",
        "--kubeconfig",
        str(cluster.directory / "kubeconfig"),
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        assert server.stdout
        try:
            with tab() as browser:
                yield Visitor(browser, server.stdout.readline().strip())
        finally:
            server.terminate()


def browse(nodes: int, pods: int) -> None:
    with crowded(nodes, pods) as cluster:
        moment = now()
        with visiting(cluster) as visitor:
            row(
                nodes=nodes,
                pods=pods,
                first_home_ms=visitor.load("/"),
                home_ms=visitor.median("/"),
                first_small_map_ms=visitor.load("/namespaces/shop"),
                small_map_ms=visitor.median("/namespaces/shop"),
                small_map_in_past_ms=visitor.median(f"/namespaces/shop?at={moment}"),
            )
            row(
                pods_in_one_namespace=pods,
                list_ms=visitor.median("/objects/Pod?namespace=rollout"),
                search_ms=visitor.load("/objects/Pod?namespace=rollout&search=nowhere"),
                map_in_past_ms=visitor.load(f"/namespaces/rollout?at={moment}"),
                map_ms=visitor.median("/namespaces/rollout"),
                elements=visitor.browser.evaluate("document.querySelectorAll('*').length"),
                longest_frame_ms=visitor.browser.evaluate(LONGEST_FRAME),
            )


def console() -> None:
    browse(200, 5_000)
    browse(2_000, 50_000)
