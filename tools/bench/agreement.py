"""Plans a seeded change, has kubectl make it, and compares the plan with what the running cluster then does.

The control plane is real, and the nodes are stand-ins. Problems are read off the cluster here, not asked of Troupe.
"""

import json
import os
import subprocess
import time
from collections import Counter
from typing import Any

from cluster import Cluster, started
from nodes import LEASES, now
from seeded import HIGH_PRIORITY, Change, Scenario

NODE_GRACE_SECONDS = 4
# kubectl drain asks again after five seconds. A difference counts once no back-off can be left.
QUIET_SECONDS, QUIET_SECONDS_OF_DRAIN, QUIET_SECONDS_OF_MISS = 1, 6, 25
WORKLOADS = ["deployments", "statefulsets", "daemonsets"]
Figures = dict[str, Any]


def holds(thing: Any, condition: str) -> bool:
    return any((it["type"], it["status"]) == (condition, "True") for it in thing["status"].get("conditions", []))


def is_going(thing: Any) -> bool:
    return "deletionTimestamp" in thing["metadata"]


class Trial:
    def __init__(self, cluster: Cluster, scenario: Scenario) -> None:
        self.cluster, self.scenario, self.api = cluster, scenario, cluster.connect()
        self.heard = [node["metadata"]["name"] for node in scenario.nodes]
        self.renewed = 0.0
        self.preempted = set[str]()
        self.addresses = 0

    def all(self, resource: str, group: str = "api/v1") -> list[Any]:
        found = self.api.call("GET", f"/{group}/namespaces/{self.scenario.namespace}/{resource}")
        return list(found["items"])

    def start(self, program: str, *arguments: str, manifests: list[Any] | None = None) -> subprocess.Popen[bytes]:
        access = ["--kubeconfig", str(self.cluster.directory / "kubeconfig"), "-n", self.scenario.namespace]
        pipe = subprocess.PIPE
        process = subprocess.Popen([program, *arguments, *access], stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
        assert process.stdin
        process.stdin.write("".join(map(json.dumps, manifests or [])).encode())
        process.stdin.close()
        return process

    def act_as_kubelets(self) -> list[Any]:
        if time.monotonic() > self.renewed + 0.5:
            self.renewed = time.monotonic()
            for name in self.heard:
                self.api.call("PATCH", f"{LEASES}/{name}", {"spec": {"renewTime": now()}})
        pods = self.all("pods")
        for pod in (it for it in pods if it["spec"].get("nodeName") in self.heard):
            path = f"/api/v1/namespaces/{self.scenario.namespace}/pods/{pod['metadata']['name']}"
            if any(it.get("reason") == "PreemptionByScheduler" for it in pod["status"].get("conditions", [])):
                self.preempted.add(pod["metadata"]["uid"])
            if is_going(pod):
                self.api.raw("PATCH", f"{path}/status", {"status": {"phase": "Failed"}})
                self.api.raw(
                    "DELETE", path, {"gracePeriodSeconds": 0, "preconditions": {"uid": pod["metadata"]["uid"]}}
                )
            elif not holds(pod, "Ready") and "absent" not in str(pod["spec"]["containers"]):
                self.addresses += 1
                address = f"10.9.{self.addresses // 250}.{self.addresses % 250 + 1}"
                ready = {"type": "Ready", "status": "True", "lastTransitionTime": now("%Y-%m-%dT%H:%M:%SZ")}
                status = {
                    "phase": "Running",
                    "podIP": address,
                    "conditions": [*pod["status"].get("conditions", []), ready],
                }
                version = {"resourceVersion": pod["metadata"]["resourceVersion"]}
                self.api.raw("PATCH", f"{path}/status", {"metadata": version, "status": status})
        return pods

    def settle(self, quiet_seconds: float) -> None:
        seen, changed = None, time.monotonic()
        while time.monotonic() < changed + quiet_seconds:
            versions = [pod["metadata"]["resourceVersion"] for pod in self.act_as_kubelets()]
            if versions != seen:
                seen, changed = versions, time.monotonic()
            time.sleep(0.05)

    def await_end(self, process: subprocess.Popen[bytes]) -> None:
        while process.poll() is None:
            self.settle(0.05)

    def state(self) -> Figures:
        slices = self.all("endpointslices", "apis/discovery.k8s.io/v1")
        ready = [it for it in slices if any(end["conditions"]["ready"] for end in it.get("endpoints") or [])]
        serving = {it["metadata"]["labels"]["kubernetes.io/service-name"] for it in ready}
        volumes = self.api.call("GET", "/api/v1/persistentvolumes")["items"]
        pods = {pod["metadata"]["uid"]: pod for pod in self.all("pods") if not is_going(pod)}
        workloads = [it for resource in WORKLOADS for it in self.all(resource, "apis/apps/v1")]
        workloads += self.all("jobs", "apis/batch/v1")
        return {
            "pods": pods,
            "idle": {it["metadata"]["name"] for it in self.all("services")} - serving,
            "volumes": {it["metadata"]["uid"] for it in volumes},
            "short": {it["metadata"]["name"] for it in workloads if self.is_short(it)},
        }

    def is_short(self, workload: Any) -> bool:
        spec, status = workload["spec"], Counter(workload["status"])
        if "parallelism" in spec:
            return bool(status["ready"] < spec["parallelism"])
        if "replicas" not in spec:
            return bool(status["numberReady"] < status["desiredNumberScheduled"] - bool(self.scenario.change.lose))
        has_old_pods = "strategy" in spec and status["updatedReplicas"] < status["replicas"]
        return bool(has_old_pods or status["readyReplicas"] < spec["replicas"])

    def happened(self, before: Figures) -> Figures:
        after, change = self.state(), self.scenario.change
        made = [pod for uid, pod in after["pods"].items() if uid not in before["pods"]]
        gone = {uid: pod for uid, pod in before["pods"].items() if uid not in after["pods"]}
        on_drained = [pod for pod in after["pods"].values() if change.drain == pod["spec"].get("nodeName", "-")]
        bare = [uid for uid, pod in gone.items() if "ownerReferences" not in pod["metadata"]]
        edited = {(it["kind"] == "Service", it["metadata"]["name"]) for it in change.manifests}
        # A workload that was short already counts again if it is edited, or loses a pod.
        edited |= {(False, pod["metadata"]["labels"].get("app")) for pod in gone.values()}
        return {
            "made": len(made),
            "deleted": len(gone),
            "pending": sum("nodeName" not in pod["spec"] for pod in made),
            "short": after["short"] - {name for name in before["short"] if (False, name) not in edited},
            "idle": after["idle"] - {name for name in before["idle"] if (True, name) not in edited},
            "preempted": len(self.preempted & set(gone)),
            "blocked": sum("'DaemonSet'" not in str(pod["metadata"]) for pod in on_drained),
            "not replaced": len(bare) if change.drain or change.lose else 0,
            "volumes": len(before["volumes"] - after["volumes"]),
        }

    def foreseen(self, change: Change) -> Figures:
        arguments = ["plan", "-o", "json", *(f"--delete={it}" for it in change.delete)]
        arguments += ["-f-"] * bool(change.manifests) + [f"--drain={change.drain}"] * bool(change.drain)
        arguments += [f"--lose={change.lose}"] * bool(change.lose)
        process = self.start(os.environ["TROUPE_BIN"], *arguments, manifests=change.manifests)
        assert process.stdout
        plan = json.load(process.stdout)
        pods = [it for it in plan["changes"] if it["kind"] == "Pod"]
        reasons = Counter(it["reason"] for it in plan["problems"])
        workloads = [it for it in plan["problems"] if it["kind"] in ("Deployment", "StatefulSet", "DaemonSet", "Job")]
        return {
            "made": sum(it["verb"] == "create" for it in pods),
            "deleted": sum(it["verb"] == "delete" for it in pods),
            "pending": sum(it["verb"] == "create" and it["node"] is None for it in pods),
            "short": {it["name"] for it in workloads},
            "idle": {it["name"] for it in plan["problems"] if it["reason"] == "NoEndpoints"},
            "preempted": reasons["Preempted"],
            "blocked": reasons["DrainBlocked"],
            "not replaced": reasons["NotReplaced"],
            "volumes": reasons["DataDeleted"],
        }

    def make(self, change: Change) -> subprocess.Popen[bytes] | None:
        """Gives the command that may still be running."""
        if change.drain:
            return self.start("kubectl", "drain", change.drain, "--ignore-daemonsets", "--force")
        if change.lose:
            self.heard.remove(change.lose)
            while b"NoExecute" not in self.api.raw("GET", f"/api/v1/nodes/{change.lose}")[1]:
                self.settle(0.2)
            self.settle(3)
        elif change.delete:
            self.await_end(self.start("kubectl", "delete", "--wait=false", *change.delete))
        else:
            self.await_end(self.start("kubectl", "apply", "-f-", manifests=change.manifests))
        return None

    def run(self) -> tuple[Figures, Figures]:
        scenario, change = self.scenario, self.scenario.change
        self.api.namespace(scenario.namespace)
        for node in scenario.nodes:
            self.api.call("POST", "/api/v1/nodes", node)
            self.api.call("POST", LEASES, {"metadata": {"name": node["metadata"]["name"]}})
        manifests = scenario.guards + scenario.workloads + scenario.services
        self.await_end(self.start("kubectl", "apply", "-f-", manifests=manifests))
        self.settle(QUIET_SECONDS)
        before, foreseen = self.state(), self.foreseen(change)
        command = self.make(change)
        self.settle(QUIET_SECONDS_OF_DRAIN if change.drain else QUIET_SECONDS)
        if self.happened(before) != foreseen:
            self.settle(QUIET_SECONDS_OF_MISS)
        happened = self.happened(before)
        if command:
            command.kill()
        self.api.raw("DELETE", f"/api/v1/namespaces/{scenario.namespace}")
        self.heard = [node["metadata"]["name"] for node in scenario.nodes]
        while self.api.raw("GET", f"/api/v1/namespaces/{scenario.namespace}")[0] != 404:
            self.settle(0.1)
        for name in self.heard:
            self.api.call("DELETE", f"/api/v1/nodes/{name}")
        return foreseen, happened


def agreement() -> None:
    first, _, end = os.environ.get("SEEDS", "0..200").partition("..")
    seeds = range(int(first), int(end or int(first) + 1))
    agreed, tried, troubled = Counter[str](), Counter[str](), 0
    with started(node_grace=f"{NODE_GRACE_SECONDS}s") as cluster:
        urgent = {"metadata": {"name": HIGH_PRIORITY}, "value": 1000}
        cluster.connect().call("POST", "/apis/scheduling.k8s.io/v1/priorityclasses", urgent)
        for seed in seeds:
            scenario = Scenario(seed)
            foreseen, happened = Trial(cluster, scenario).run()
            misses = {name: (foreseen[name], happened[name]) for name in foreseen if foreseen[name] != happened[name]}
            tried[scenario.change.name] += 1
            agreed[scenario.change.name] += not misses
            troubled += any(value for name, value in happened.items() if name not in ("made", "deleted"))
            if misses:
                print(f"seed {seed}, {scenario.change.name}: (foreseen, happened) {misses}", flush=True)
    print(*(f"{name}={agreed[name]}/{count}" for name, count in sorted(tried.items())), sep="  ")
    print(f"agreed={agreed.total()}/{len(seeds)}  with_problems={troubled}", flush=True)
