"""Nodes that have no kubelet, and Deployments to fill them."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timezone
from typing import Any

from cluster import Cluster, until

LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
RENEW_EVERY_SECONDS = 10
NODES_PER_THREAD = 250


def now(form: str = "%Y-%m-%dT%H:%M:%S.%fZ") -> str:
    return datetime.now(timezone.utc).strftime(form)


def node(number: int) -> Any:
    name, moment = f"sim-{number}", now("%Y-%m-%dT%H:%M:%SZ")
    size = {"cpu": "32", "memory": "128Gi", "pods": "110"}
    labels = {"kubernetes.io/hostname": name, "topology.kubernetes.io/zone": f"z{number % 3}"}
    ready = {"type": "Ready", "status": "True", "lastHeartbeatTime": moment, "lastTransitionTime": moment}
    status = {"capacity": size, "allocatable": size, "conditions": [ready]}
    return {"metadata": {"name": name, "labels": labels}, "status": status}


def deployment(name: str, replicas: int) -> Any:
    container = {"name": "web", "image": "nginx:1.27", "resources": {"requests": {"cpu": "10m", "memory": "16Mi"}}}
    pod = {"containers": [container], "terminationGracePeriodSeconds": 0}
    template = {"metadata": {"labels": {"app": name}}, "spec": pod}
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template}
    return {"metadata": {"name": name}, "spec": spec}


@contextmanager
def simulated(cluster: Cluster, count: int) -> Iterator[None]:
    """Registers Ready nodes, each of which renews its lease as a kubelet does."""
    ended, registered = threading.Event(), threading.Semaphore(0)

    def live(numbers: range) -> None:
        api = cluster.connect()
        for number in numbers:
            api.call("POST", "/api/v1/nodes", node(number))
            spec = {"holderIdentity": f"sim-{number}", "leaseDurationSeconds": 40, "renewTime": now()}
            api.call("POST", LEASES, {"metadata": {"name": f"sim-{number}"}, "spec": spec})
        registered.release()
        due = time.monotonic()
        while True:
            for number in numbers:
                api.call("PATCH", f"{LEASES}/sim-{number}", {"spec": {"renewTime": now()}})
                due += RENEW_EVERY_SECONDS / len(numbers)
                if ended.wait(due - time.monotonic()):
                    return

    shares = [range(first, min(first + NODES_PER_THREAD, count)) for first in range(0, count, NODES_PER_THREAD)]
    threads = [threading.Thread(target=live, args=[share], daemon=True) for share in shares]
    for thread in threads:
        thread.start()
    for _ in threads:
        until(lambda: registered.acquire(timeout=1))
    until(lambda: b'"effect"' not in cluster.connect().raw("GET", "/api/v1/nodes")[1])
    try:
        yield
    finally:
        ended.set()
        for thread in threads:
            thread.join()
