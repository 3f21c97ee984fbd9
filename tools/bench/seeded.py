"""Small clusters, and changes to them, that a seed decides."""

import copy
from dataclasses import dataclass, field
from random import Random
from typing import Any

from nodes import node

GROUPS = {"Deployment": "apps/v1", "StatefulSet": "apps/v1", "DaemonSet": "apps/v1", "Job": "batch/v1"}
GROUPS["PodDisruptionBudget"] = "policy/v1"
HIGH_PRIORITY = "urgent"


@dataclass
class Change:
    name: str
    manifests: list[Any] = field(default_factory=list)
    delete: list[str] = field(default_factory=list)
    drain: str = ""
    lose: str = ""


def manifest(kind: str, name: str, spec: Any) -> Any:
    return {"apiVersion": GROUPS.get(kind, "v1"), "kind": kind, "metadata": {"name": name}, "spec": spec}


class Scenario:
    def __init__(self, seed: int) -> None:
        self.random = Random(seed)
        self.namespace = f"seed-{seed}"
        self.nodes = [self.node(seed * 10 + number) for number in range(self.random.randint(2, 4))]
        kinds = self.random.choices(["Deployment", "StatefulSet", "DaemonSet", "Job", "Pod"], [4, 2, 1, 1, 1], k=2)
        self.workloads = [self.workload(kind, f"w{number}") for number, kind in enumerate(["Deployment", *kinds])]
        self.services = [self.service(it["metadata"]["name"]) for it in self.workloads if self.chance(0.6)]
        self.guards = []
        if self.chance(0.3):
            self.guards.append(manifest("ResourceQuota", "quota", {"hard": {"pods": self.random.randint(8, 14)}}))
        if self.chance(0.5):
            bounds: list[dict[str, Any]] = [{"minAvailable": 1}, {"maxUnavailable": 1}, {"minAvailable": "100%"}]
            bound = self.random.choice(bounds)
            self.guards.append(manifest("PodDisruptionBudget", "budget", bound | self.selector("w0")))
        self.change = self.choose_change()

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def node(self, number: int) -> Any:
        made = node(number)
        made["metadata"]["labels"]["pool"] = self.namespace
        made["status"]["allocatable"]["cpu"] = str(self.random.randint(2, 4))
        return made

    def selector(self, name: str) -> dict[str, Any]:
        return {"selector": {"matchLabels": {"app": name}}}

    def service(self, name: str) -> Any:
        return manifest("Service", name, {"selector": {"app": name}, "ports": [{"port": 80}]})

    def workload(self, kind: str, name: str, cpus: tuple[str, ...] = ("100m", "250m", "500m")) -> Any:
        container = {"name": "main", "image": "web:1", "resources": {"requests": {"cpu": self.random.choice(cpus)}}}
        pod: Any = {"containers": [container], "nodeSelector": {"pool": self.namespace}}
        # A quota counts a pod on a lost node until this has passed.
        pod["terminationGracePeriodSeconds"] = 1
        template = {"metadata": {"labels": {"app": name}}, "spec": pod}
        spec: Any = self.selector(name) | {"template": template}
        if kind != "DaemonSet":
            # The comparison would otherwise wait five minutes for each lost node.
            brief = {"key": "node.kubernetes.io/unreachable", "operator": "Exists", "effect": "NoExecute"}
            pod["tolerations"] = [brief | {"tolerationSeconds": 1}]
        if kind == "Pod":
            return manifest(kind, name, pod) | {"metadata": {"name": name, "labels": {"app": name}}}
        if kind == "Job":
            pod["restartPolicy"] = "Never"
            return manifest(kind, name, {"template": template, "parallelism": 2, "completions": 4})
        if kind != "DaemonSet":
            spec["replicas"] = self.random.randint(1, 4)
        if kind != "DaemonSet" and self.chance(0.25):
            apart = {"labelSelector": {"matchLabels": {"app": name}}, "topologyKey": "kubernetes.io/hostname"}
            pod["affinity"] = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}
            spec["replicas"] = min(spec["replicas"], len(self.nodes))
        if kind == "Deployment":
            cautious = {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}
            spec["strategy"] = self.random.choice([{}, {}, cautious, {"type": "Recreate"}])
        if kind == "StatefulSet" and self.chance(0.7):
            claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
            spec["volumeClaimTemplates"] = [{"metadata": {"name": "data"}, "spec": claim}]
            spec["persistentVolumeClaimRetentionPolicy"] = {"whenDeleted": self.random.choice(["Retain", "Delete"])}
        return manifest(kind, name, spec)

    def choose_change(self) -> Change:
        edits = ["image", "scale", "requests", "configuration", "labels"]
        name = self.random.choice([*edits, "new", "urgent", "delete", "namespace", "drain", "drain", "lose", "lose"])
        some_node = self.random.choice(self.nodes)["metadata"]["name"]
        victim = self.random.choice(self.workloads)
        if name in edits:
            return Change(name, [self.edited(name)])
        if name in ("new", "urgent"):
            made = self.workload("Deployment", "new", ("500m", "1", "2"))
            made["spec"]["template"]["spec"]["priorityClassName"] = HIGH_PRIORITY if name == "urgent" else None
            return Change(name, [made, self.service("new")])
        if name == "delete":
            return Change(name, delete=[f"{victim['kind']}/{victim['metadata']['name']}"])
        if name == "namespace":
            return Change(name, delete=[f"namespace/{self.namespace}"])
        return Change(name, drain=some_node) if name == "drain" else Change(name, lose=some_node)

    def edited(self, edit: str) -> Any:
        if edit == "labels" and self.services:
            service = copy.deepcopy(self.random.choice(self.services))
            service["spec"]["selector"]["app"] = self.random.choice(["w0", "typo"])
            return service
        kinds = ("Deployment", "StatefulSet") + (("DaemonSet",) if edit != "scale" else ())
        workload = copy.deepcopy(self.random.choice([it for it in self.workloads if it["kind"] in kinds]))
        container = workload["spec"]["template"]["spec"]["containers"][0]
        if edit == "scale":
            workload["spec"]["replicas"] = self.random.choice([0, 1, 6, 12, 30])
        elif edit == "requests":
            container["resources"]["requests"]["cpu"] = self.random.choice(["1", "2", "64"])
        elif edit == "configuration":
            container["envFrom"] = [{"configMapRef": {"name": self.random.choice(["absent", "kube-root-ca.crt"])}}]
        else:
            container["image"] = "web:2"
        return workload
