"""What a question about one small namespace costs, as the rest of the cluster grows."""

import json
import os
import statistics
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from cluster import Cluster, milliseconds, started, until
from nodes import deployment, simulated
from workloads import WIDE_RANGE, roll_out, row

RUNS = 11


def troupe(cluster: Cluster, *arguments: str, text: str = "") -> None:
    access = ["--kubeconfig", str(cluster.directory / "kubeconfig"), "-n", "shop"]
    command = [os.environ["TROUPE_BIN"], *arguments, *access]
    subprocess.run(command, input=text, text=True, check=True, stdout=subprocess.DEVNULL)


@contextmanager
def crowded(nodes: int, pods: int) -> Iterator[Cluster]:
    """A cluster with so many pods in the namespace `rollout`, and 20 in `shop`."""
    with started(pod_range=WIDE_RANGE) as cluster, simulated(cluster, nodes):
        roll_out(cluster, pods)
        api = cluster.connect()
        path = api.namespace("shop")
        for number in range(5):
            api.call("POST", "/apis/apps/v1/namespaces/shop/deployments", deployment(f"app-{number}", 4))
        until(lambda: api.raw("GET", f"{path}/pods")[1].count(b'"nodeName"') == 20)
        cluster.await_idle()
        yield cluster


def ask(nodes: int, pods: int) -> None:
    with crowded(nodes, pods) as cluster:
        text = json.dumps({"apiVersion": "apps/v1", "kind": "Deployment"} | deployment("web", 10))
        plans = [milliseconds(partial(troupe, cluster, "plan", "-f", "-", text=text)) for _ in range(RUNS)]
        whys = [milliseconds(partial(troupe, cluster, "why")) for _ in range(RUNS)]
        row(
            nodes=nodes,
            pods=pods,
            first_plan_ms=plans[0],
            plan_ms=statistics.median(plans),
            first_why_ms=whys[0],
            why_ms=statistics.median(whys),
        )


def questions() -> None:
    ask(200, 5_000)
    ask(2_000, 50_000)
