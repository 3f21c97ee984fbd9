"""What changes cost when the nodes have really joined, and each follows its own view over NATS."""

import os
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from cluster import Cluster, percentile, started, until
from nodes import deployment
from workloads import WIDE_RANGE, probed, row

SERVICES, REPLICAS = 20, 50
DEPLOYMENTS = "/apis/apps/v1/namespaces/shop/deployments"


@contextmanager
def joined_nodes(cluster: Cluster, count: int) -> Iterator[Callable[[], tuple[int, int]]]:
    """Gives a function that says how many pages and bytes they have been sent since it was last called."""
    program = Path(os.environ["TROUPE_BIN"])
    token = subprocess.check_output([program, "token", "--data-dir", cluster.directory], text=True).split()[-1]
    command: list[str | Path] = [program.parent / "examples/joined_nodes", str(count)]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, env={"TROUPE_TOKEN": token}, stdin=pipe, stdout=pipe, text=True) as nodes:
        assert nodes.stdin and nodes.stdout
        questions, answers = nodes.stdin, nodes.stdout
        cluster.bystanders.add(nodes.pid)

        def traffic() -> tuple[int, int]:
            print(file=questions, flush=True)
            pages, size = map(int, answers.readline().split())
            return pages, size

        if answers.readline() != "ready\n":
            raise SystemExit("the nodes did not join")
        yield traffic


def among(count: int) -> None:
    began = time.perf_counter()
    with started(pod_range=WIDE_RANGE) as cluster, joined_nodes(cluster, count) as traffic, probed(cluster) as delays:
        api = cluster.connect()
        path = api.namespace("shop")
        row(nodes=count, joined_in_s=time.perf_counter() - began)

        def is_rolled_out(name: str) -> bool:
            found = api.call("GET", f"{DEPLOYMENTS}/{name}")
            counts = {found["status"].get(it) for it in ("replicas", "updatedReplicas", "availableReplicas")}
            is_current = found["status"].get("observedGeneration") == found["metadata"]["generation"]
            return is_current and counts == {found["spec"]["replicas"]}

        def measure(change: str, work: Callable[[], object], names: list[str]) -> None:
            cluster.await_idle()
            traffic()
            delays.clear()
            began, cpu = time.perf_counter(), cluster.usage()[1]
            work()
            until(lambda: all(map(is_rolled_out, names)))
            seconds = time.perf_counter() - began
            time.sleep(1)
            (pages, size), (mib, used) = traffic(), cluster.usage()
            figures = {"seconds": seconds, "cpu_s": used - cpu, "sent_mib": size / 2**20, "mib": mib}
            row(change=change, pages=pages, **figures, call_p99_ms=percentile(delays, 0.99))

        def install() -> None:
            for name in applications:
                spec = {"selector": {"app": name}, "ports": [{"port": 80}]}
                api.call("POST", f"{path}/services", {"metadata": {"name": name}, "spec": spec})
                api.call("POST", DEPLOYMENTS, deployment(name, REPLICAS))

        applications = [f"app-{number}" for number in range(SERVICES)]
        restart = {"spec": {"template": {"metadata": {"annotations": {"restarted": "yes"}}}}}
        measure("install", install, applications)
        measure("rollout", lambda: api.call("PATCH", f"{DEPLOYMENTS}/app-0", restart), ["app-0"])
        measure("no-service", lambda: api.call("POST", DEPLOYMENTS, deployment("worker", REPLICAS)), ["worker"])
        row(tainted_nodes=api.raw("GET", "/api/v1/nodes")[1].count(b'"effect"'))


def joined() -> None:
    for count in map(int, os.environ.get("BENCH_NODES", "100 1000").split()):
        among(count)
