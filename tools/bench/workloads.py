"""What the side-by-side race leaves out: growth, Kubernetes' published limit, many watchers, and long churn."""

import os
import statistics
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count

from cluster import METADATA_ONLY, Cluster, milliseconds, percentile, started
from nodes import deployment, simulated

# Five thousand nodes need more than the default range's 256 blocks.
WIDE_RANGE = "10.128.0.0/10"


def row(**figures: float | str) -> None:
    shown = (
        f"{name}={value:.1f}" if isinstance(value, float) else f"{name}={value}" for name, value in figures.items()
    )
    print(*shown, sep="  ", flush=True)


@contextmanager
def probed(cluster: Cluster) -> Iterator[list[float]]:
    """Creates, reads, patches and deletes single objects meanwhile, and lists how long each call took."""
    api, ended, delays = cluster.connect(), threading.Event(), list[float]()
    maps = api.namespace("probe") + "/configmaps"
    calls = [
        ("POST", maps, {"metadata": {"name": "probe"}}),
        ("GET", f"{maps}/probe", None),
        ("PATCH", f"{maps}/probe", {"data": {"k": "v"}}),
        ("DELETE", f"{maps}/probe", None),
    ]

    def probe() -> None:
        while not ended.wait(0.1):
            delays.extend(milliseconds(lambda: api.call(*call)) for call in calls)

    thread = threading.Thread(target=probe, daemon=True)
    thread.start()
    yield delays
    if not thread.is_alive():
        raise SystemExit("a single-object call failed")
    ended.set()
    thread.join()


def roll_out(cluster: Cluster, pods: int) -> float:
    """Makes one Deployment, and gives the pods bound each second until all are."""
    api = cluster.connect()
    path, bound = api.namespace("rollout") + "/pods", set[bytes]()
    began = time.perf_counter()
    api.call("POST", "/apis/apps/v1/namespaces/rollout/deployments", deployment("rollout", pods))
    while len(bound) < pods:
        for event in cluster.connect().watch(path, "fieldSelector=spec.nodeName%21%3D", METADATA_ONLY):
            bound.add(event.partition(b'"name":"rollout-')[2].partition(b'"')[0])
            if len(bound) == pods:
                break
    return pods / (time.perf_counter() - began)


def fill(nodes: int, pods: int, hold_seconds: int) -> None:
    with started(pod_range=WIDE_RANGE) as cluster, simulated(cluster, nodes), probed(cluster) as delays:
        rate = roll_out(cluster, pods)
        p99_filling = percentile(delays, 0.99)
        delays.clear()
        time.sleep(hold_seconds)
        p99_holding, api = percentile(delays, 0.99), cluster.connect()
        lists = [cluster.download_milliseconds("/api/v1/namespaces/rollout/pods") for _ in range(5)]
        tainted = api.raw("GET", "/api/v1/nodes")[1].count(b'"effect"')
        row(
            nodes=nodes,
            pods=pods,
            bound_per_s=rate,
            list_ms=statistics.median(lists),
            mib=cluster.usage()[0],
            call_p99_ms_filling=p99_filling,
            call_p99_ms_holding=p99_holding,
            tainted_nodes=tainted,
        )


def growth() -> None:
    fill(200, 5_000, 5)
    fill(2_000, 50_000, 5)


def limit() -> None:
    fill(5_000, 150_000, 60)


def watchers() -> None:
    """Each write concerns one watcher, however many there are. The stalled one wants all, and reads nothing."""
    writes = 4_000
    for watching, stalled in [(10, 0), (1_000, 0), (1_000, 1)]:
        with started() as cluster:
            api, delays = cluster.connect(), list[float]()
            maps = api.namespace("watched") + "/configmaps"
            streams = [cluster.connect().watch(maps, f"labelSelector=to%3D{number}") for number in range(watching)]
            streams += [cluster.connect().watch(maps, "") for _ in range(stalled)]
            before = cluster.usage()[1]
            for number in range(writes):
                name, began = f"write-{number}", time.perf_counter()
                metadata = {"name": name, "labels": {"to": str(number % watching)}}
                api.call("POST", maps, {"metadata": metadata, "data": {"v": "x" * 4096}})
                if name.encode() not in streams[number % watching].readline():
                    raise SystemExit("a watcher got the wrong event")
                delays.append((time.perf_counter() - began) * 1e6)
            row(
                watchers=watching,
                stalled=stalled,
                cpu_us_per_write=(cluster.usage()[1] - before) / writes * 1e6,
                delay_p50_us=percentile(delays, 0.5),
                delay_p99_us=percentile(delays, 0.99),
            )


def churn() -> None:
    """Every second a Deployment of ten pods comes and an old one goes. All retention is reached in the first minutes."""
    minutes = int(os.environ.get("BENCH_MINUTES", 30))
    retention = {"event_lifetime": "2m", "store__history_retention": "5m"}
    with started(**retention) as cluster, simulated(cluster, 50), probed(cluster) as delays:
        api, began = cluster.connect(), time.monotonic()
        path = api.namespace("churn").replace("/api/v1", "/apis/apps/v1") + "/deployments"
        for second in count(1):
            api.call("POST", path, deployment(f"churn-{second}", 10))
            if second > 50:
                api.call("DELETE", f"{path}/churn-{second - 50}")
            time.sleep(max(0, began + second - time.monotonic()))
            if second % 180 == 0:
                row(
                    minute=second // 60,
                    mib=cluster.usage()[0],
                    disk_mib=cluster.disk(),
                    call_p50_ms=percentile(delays, 0.5),
                    call_p99_ms=percentile(delays, 0.99),
                )
                delays.clear()
            if second >= minutes * 60:
                return
