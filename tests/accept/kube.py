"""What scenarios are written with: a kubectl driver, polling, and manifest builders."""

import json
import os
import re
import shlex
import subprocess
import time
import uuid
from datetime import datetime

import pytest
import yaml

SCALE = float(os.environ.get("ACCEPT_TIMEOUT") or 1)
BUSYBOX = "busybox:1.37"
HOSTNAME = "kubernetes.io/hostname"
IDLE = "sleep 3600"
# Answers every request on port 8080 with the pod's host name.
SERVE = "mkdir -p /tmp/www; hostname > /tmp/www/index.html; exec httpd -f -p 8080 -h /tmp/www"


class CommandFailed(AssertionError):
    pass


class Doc(dict):
    """A JSON object with attribute access. A missing field raises; use .get() for optional ones."""

    def __getattr__(self, field):
        try:
            return self[field]
        except KeyError:
            raise AttributeError(f"no field {field!r} among {sorted(self)}") from None


def parse(text):
    return json.loads(text, object_hook=Doc)


# --- Waiting ---


def until(what, probe, timeout=120):
    """Polls until probe() is truthy and returns that. A missing object or field means "not yet"."""
    __tracebackhide__ = True
    deadline, pause = time.monotonic() + timeout * SCALE, 0.3
    while True:
        try:
            if last := probe():
                return last
        except (AttributeError, LookupError, CommandFailed) as error:
            last = error
        if time.monotonic() > deadline:
            pytest.fail(f"waited {timeout * SCALE:.0f}s for {what}; last saw: {last!r}")
        time.sleep(pause)
        pause = min(pause * 1.5, 2)


def stays(what, probe, seconds=5):
    """Fails if probe() is falsy at any look during the next few seconds."""
    __tracebackhide__ = True
    deadline = time.monotonic() + seconds
    while probe():
        if time.monotonic() > deadline:
            return
        time.sleep(1.5)
    pytest.fail(f"did not hold: {what}")


# --- Reading objects ---


def condition(resource, kind):
    return next((c for c in resource.get("status", {}).get("conditions", []) if c.type == kind), None)


def is_true(resource, kind):
    found = condition(resource, kind)
    return bool(found) and found.status == "True"


def deleting(resource):
    return "deletionTimestamp" in resource.metadata


def ready(resource):
    return is_true(resource, "Ready") and not deleting(resource)


def names(resources):
    return sorted(r.metadata.name for r in resources)


def uids(resources):
    return {r.metadata.uid for r in resources}


def hosts(pods):
    return sorted(p.spec.nodeName for p in pods)


def images(pods):
    return [p.spec.containers[0].image for p in pods]


def address(node):
    return next(a.address for a in node.status.addresses if a.type == "InternalIP")


def seconds(timestamp):
    return datetime.fromisoformat(timestamp.replace("Z", "+00:00")).timestamp()


def quantity(text):
    number, suffix = re.fullmatch(r"([\d.]+)(\D*)", text).groups()
    units = {"m": 1e-3, "": 1, "k": 1e3, "M": 1e6, "G": 1e9, "Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40}
    return float(number) * units[suffix]


# --- Building manifests ---

API_VERSIONS = {
    "apps/v1": "Deployment ReplicaSet StatefulSet DaemonSet",
    "batch/v1": "Job CronJob",
    "policy/v1": "PodDisruptionBudget",
    "scheduling.k8s.io/v1": "PriorityClass",
    "storage.k8s.io/v1": "StorageClass",
    "coordination.k8s.io/v1": "Lease",
    "discovery.k8s.io/v1": "EndpointSlice",
    "apiextensions.k8s.io/v1": "CustomResourceDefinition",
    "certificates.k8s.io/v1": "CertificateSigningRequest",
}


def obj(kind, name, meta=None, **body):
    version = next((v for v, kinds in API_VERSIONS.items() if kind in kinds.split()), "v1")
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name, **(meta or {})}, **body}


def box(script=IDLE, name="main", image=BUSYBOX, **fields):
    """A container that runs a shell script."""
    return {"name": name, "image": image, "command": ["sh", "-c", script], **fields}


def server(**fields):
    return box(SERVE, **{"readinessProbe": {"httpGet": {"port": 8080}, "periodSeconds": 2}, **fields})


def nginx(tag="1.27", **fields):
    probe = {"httpGet": {"port": 80}, "periodSeconds": 2}
    return {"name": "main", "image": f"nginx:{tag}", "readinessProbe": probe, **fields}


def asks(**requests):
    return box(resources={"requests": requests})


def mount(name, path, **fields):
    return {"name": name, "mountPath": path, **fields}


def check(script, **fields):
    """An exec probe."""
    return {"exec": {"command": ["sh", "-c", script]}, "periodSeconds": 2, "timeoutSeconds": 10, **fields}


def pod_spec(*containers, **spec):
    return {"containers": list(containers) or [box()], "terminationGracePeriodSeconds": 1, **spec}


def pod(name, *containers, labels=None, **spec):
    return obj("Pod", name, {"labels": labels or {"app": name}}, spec=pod_spec(*containers, **spec))


def workload(kind, name, replicas, *containers, pods=None, **spec):
    """A controller of pods labelled app=NAME. `pods` adds to the pod spec."""
    labels = {"app": name}
    spec["selector"] = labels if kind == "ReplicationController" else {"matchLabels": labels}
    spec["template"] = {"metadata": {"labels": dict(labels)}, "spec": pod_spec(*containers, **(pods or {}))}
    if replicas is not None:
        spec["replicas"] = replicas
    return obj(kind, name, spec=spec)


def deployment(name, replicas, *containers, **spec):
    return workload("Deployment", name, replicas, *containers, **spec)


def job(name, *containers, pods=None, **spec):
    template = pod_spec(*containers, **{"restartPolicy": "Never", **(pods or {})})
    return obj("Job", name, spec={"template": {"metadata": {"labels": {"app": name}}, "spec": template}, **spec})


def service(name, target=8080, **spec):
    return obj("Service", name, spec={"selector": {"app": name}, "ports": [{"port": 80, "targetPort": target}], **spec})


def claim(name, size="1Gi", **spec):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}, **spec}
    return obj("PersistentVolumeClaim", name, spec=spec)


def expression(key, operator, *values):
    return {"key": key, "operator": operator, **({"values": list(values)} if values else {})}


def node_terms(*terms):
    """A node selector: any of the terms, each a list of expressions that must all hold."""
    return {"nodeSelectorTerms": [{"matchExpressions": list(t)} for t in terms]}


def required(kind, rule):
    return {kind: {"requiredDuringSchedulingIgnoredDuringExecution": rule}}


def preferred(kind, **rule):
    return {kind: {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, **rule}]}}


def near(app, key=HOSTNAME):
    return {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": key}


def on(node):
    """Pod spec fields that have the scheduler pick this node."""
    return {"nodeSelector": {HOSTNAME: node}}


# --- Driving the cluster ---


class Background:
    """A kubectl left running until the scenario ends."""

    def __init__(self, argv, path, env):
        self.path = path
        with open(path, "w") as out:
            self.process = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=out, stderr=out, env=env)

    def text(self):
        return self.path.read_text()

    def stop(self):
        self.process.kill()
        self.process.wait()


class Kube:
    """k("get pods") runs kubectl in the scenario's namespace and returns its output.

    The first argument is split like a shell would; the others are passed as they are.
    """

    def __init__(self, title, directory, cache):
        slug = re.sub(r"[^a-z0-9]+", "-", title.lower().removeprefix("test_"))[:20].strip("-")
        self.ns = f"acc-{slug}-{uuid.uuid4().hex[:6]}"
        self.key = f"accept.example/{self.ns}"  # a label, taint or resource name nobody else uses
        self.dir = directory
        self.env = {**os.environ, "KUBECACHEDIR": str(cache), "KUBERC": "off"}
        self.env.update({f"HELM_{kind}_HOME": str(directory / "helm") for kind in ("CACHE", "CONFIG", "DATA")})
        self.undo = []

    def open(self):
        self(f"create namespace {self.ns}")
        # Pods are refused until the default service account exists. Its absence is not judged here.
        deadline = time.monotonic() + 20 * SCALE
        while self.run("get serviceaccount default").returncode and time.monotonic() < deadline:
            time.sleep(0.5)

    def close(self, wait):
        self.run(f"delete namespace {self.ns} --wait=false")
        errors = []
        for step in reversed(self.undo):
            try:
                step()
            except (Exception, pytest.fail.Exception) as error:
                errors.append(error)
        if wait:  # leave the nodes empty for the next serial scenario
            self.run(f"delete deployments,pods --all --timeout={60 * SCALE:.0f}s")
        assert not errors, f"cleaning up failed: {errors}"

    def later(self, command, *args):
        """Runs a kubectl command when the scenario ends, whatever its result."""
        self.undo.append(lambda: self.run(command, *args))

    def diagnose(self):
        commands = [
            "get nodes -o wide",
            "get all -o wide",
            "describe pods",
            "get events",
            "logs -l app --all-containers --prefix --tail=15 --ignore-errors",
        ]
        results = [(c, self.run(c, timeout=20)) for c in commands]
        return "\n".join(f"$ kubectl {c}\n{(r.stdout + r.stderr)[:12000]}" for c, r in results)

    # Commands

    def argv(self, command, args, tool="kubectl"):
        return [tool, "--namespace", self.ns, *shlex.split(command), *map(str, args)]

    def run(self, command, *args, stdin="", timeout=180, tool="kubectl"):
        argv = self.argv(command, args, tool)
        if not isinstance(stdin, str):
            stdin = yaml.safe_dump_all(json.loads(json.dumps(stdin)))
        try:
            return subprocess.run(
                argv, input=stdin, capture_output=True, text=True, env=self.env, cwd=self.dir, timeout=timeout * SCALE
            )
        except subprocess.TimeoutExpired:
            return subprocess.CompletedProcess(argv, 124, "", f"no answer in {timeout * SCALE:.0f}s")

    def __call__(self, command, *args, **options):
        __tracebackhide__ = True
        result = self.run(command, *args, **options)
        if result.returncode:
            raise CommandFailed(f"{shlex.join(result.args)}: exit {result.returncode}\n{result.stdout}{result.stderr}")
        return result.stdout

    def refused(self, command, *args, **options):
        """Runs a command that must fail, and returns its error output in lower case."""
        result = self.run(command, *args, **options)
        assert result.returncode not in (0, 124), f"{shlex.join(result.args)} was not refused: {result}"
        return result.stderr.lower()

    def helm(self, command, *args):
        return self(command, *args, tool="helm", timeout=300)

    def start(self, command, *args):
        running = Background(self.argv(command, args), self.dir / f"out-{uuid.uuid4().hex}", self.env)
        self.undo.append(running.stop)
        return running

    def apply(self, *manifests):
        return self("apply -f -", stdin=manifests)

    def apply_global(self, *manifests):
        """Applies cluster-scoped objects, and deletes them when the scenario ends."""
        for m in manifests:
            self.later(f"delete {m['kind']} {m['metadata']['name']} --wait=false")
        return self.apply(*manifests)

    def patch(self, target, change):
        return self(f"patch {target} --type=merge -p", json.dumps(change))

    # Reading

    def get(self, target):
        return parse(self(f"get {target} -o json"))

    def list(self, target):
        return self.get(target)["items"]

    def exists(self, target):
        return bool(self(f"get {target} --ignore-not-found -o name"))

    def pods(self, app):
        return self.list(f"pods -l app={app}")

    def container(self, name, index=0):
        return self.get(f"pod/{name}").status.containerStatuses[index]

    def events(self, name, reason=None):
        found = self.list(f"events --field-selector involvedObject.name={name}")
        return [e for e in found if reason in (None, e.reason)]

    def backends(self, name):
        """Names of the pods that a Service's EndpointSlices call ready."""
        slices = self.list(f"endpointslices -l kubernetes.io/service-name={name}")
        return sorted(e.targetRef.name for s in slices for e in s.get("endpoints") or [] if e.conditions.ready)

    def record(self, plural="pods", api="api/v1"):
        """Starts a watch. Returns a function giving every state seen so far, each a list of objects."""
        path = f"/{api}/namespaces/{self.ns}/{plural}"
        first = parse(self("get --raw", path))
        watch = self.start("get --raw", f"{path}?watch=true&resourceVersion={first.metadata.resourceVersion}")

        def history():
            assert watch.process.poll() is None, f"the watch ended early: {watch.text()[-500:]}"
            state = {o.metadata.uid: o for o in first["items"]}
            states = [list(state.values())]
            for event in map(parse, watch.text().split("\n")[:-1]):
                state[event.object.metadata.uid] = event.object
                if event.type == "DELETED":
                    del state[event.object.metadata.uid]
                states.append(list(state.values()))
            return states

        return history

    # Waiting

    def wait(self, target, what, test, timeout=120):
        """Waits until test(object) holds, and returns the object."""
        return until(f"{target}: {what}", lambda: test(o := self.get(target)) and o, timeout)

    def gone(self, target, timeout=120):
        until(f"{target} to be gone", lambda: not self.exists(target), timeout)

    def ready(self, name):
        return self.wait(f"pod/{name}", "Ready", ready)

    def phase(self, name, phase, timeout=120):
        return self.wait(f"pod/{name}", phase, lambda p: p.status.phase == phase, timeout)

    def settled(self, app, count, test=lambda p: True, timeout=150):
        """Waits until the app has exactly `count` pods, all Ready and passing `test`."""

        def probe():
            pods = self.pods(app)
            return len(pods) == count and all(ready(p) and test(p) for p in pods) and [pods]

        pods = until(f"exactly {count} ready pods of {app}", probe, timeout)[0]
        return sorted(pods, key=lambda p: p.metadata.name)

    def rolled_out(self, target):
        self(f"rollout status {target} --timeout={170 * SCALE:.0f}s")

    def finished(self, name, outcome="Complete", timeout=180):
        return self.wait(f"job/{name}", outcome, lambda j: is_true(j, outcome), timeout)

    def event(self, name, reason, timeout=120):
        return until(f"a {reason} event about {name}", lambda: self.events(name, reason), timeout)[-1]

    def logged(self, target, text, timeout=120):
        return until(
            f"{text!r} in the log of {target}", lambda: text in (log := self(f"logs {target}")) and log, timeout
        )

    def placed(self, name):
        return until(f"{name} to get a node", lambda: self.get(f"pod/{name}").spec.nodeName)

    def unschedulable(self, name):
        """Waits for the scheduler to turn the pod down, and returns its explanation."""
        found = self.wait(
            f"pod/{name}", "a scheduling decision", lambda p: p.spec.get("nodeName") or condition(p, "PodScheduled")
        )
        assert not found.spec.get("nodeName"), f"{name} was scheduled to {found.spec.nodeName}"
        verdict = condition(found, "PodScheduled")
        assert (found.status.phase, verdict.status, verdict.reason) == ("Pending", "False", "Unschedulable")
        return verdict.message

    def once(self, container, **spec):
        """Runs a script or a container to success in a pod of its own, and returns its log."""
        name = f"once-{uuid.uuid4().hex[:6]}"
        self.apply(
            pod(name, box(container) if isinstance(container, str) else container, restartPolicy="Never", **spec)
        )
        done = self.wait(f"pod/{name}", "finished", lambda p: p.status.phase in ("Succeeded", "Failed"))
        log = self(f"logs {name}")
        if done.status.phase == "Failed":
            raise CommandFailed(f"pod {name} failed: {log}")
        return log.strip()

    def fetch(self, url, times=1, **spec):
        """From a new pod: waits for the URL to answer, then returns `times` bodies in a row."""
        get = f"wget -q -T 5 -O - {url}"
        return self.once(
            f"for i in $(seq 40); do {get} >/dev/null 2>&1 && break; sleep 1; done; "
            f"for i in $(seq {times}); do {get} || exit 1; done",
            **spec,
        )

    # Nodes and other things that a cluster may lack

    def nodes(self, at_least=1):
        usable = names(
            n for n in self.list("nodes") if ready(n) and not n.spec.get("unschedulable") and not n.spec.get("taints")
        )
        assert usable, "no node is Ready, schedulable and untainted"
        if len(usable) < at_least:
            pytest.skip(f"needs {at_least} usable nodes, found {len(usable)}")
        return usable

    def label(self, node, value):
        self.later(f"label node {node} {self.key}-")
        self(f"label node {node} --overwrite {self.key}={value}")

    def taint(self, node, effect):
        self.later(f"taint node {node} {self.key}-")
        self(f"taint node {node} {self.key}=yes:{effect}")

    def toleration(self, **fields):
        return {"key": self.key, "operator": "Exists", **fields}

    def cordon(self, node):
        self.later(f"uncordon {node}")
        self(f"cordon {node}")

    def advertise(self, node, count):
        """Gives a node `count` of the extended resource self.key."""
        self.later(
            f"patch node {node} --subresource=status --type=merge -p",
            json.dumps({"status": {"capacity": {self.key: None}, "allocatable": {self.key: None}}}),
        )
        self.patch(f"node/{node} --subresource=status", {"status": {"capacity": {self.key: str(count)}}})
        self.wait(f"node/{node}", "the resource allocatable", lambda n: n.status.allocatable[self.key] == str(count))

    def uses(self, count):
        """A container that needs `count` of the extended resource self.key."""
        return box(resources={"limits": {self.key: count}})

    def priority(self, name, value, **fields):
        self.apply_global(obj("PriorityClass", f"{self.ns}-{name}", value=value, **fields))
        return f"{self.ns}-{name}"

    def volume(self, name, node, size="1Gi", **spec):
        """A hostPath PersistentVolume on one node, in the storage class named like the namespace."""
        name = f"{self.ns}-{name}"
        self.apply_global(
            obj(
                "PersistentVolume",
                name,
                spec={
                    "storageClassName": self.ns,
                    "capacity": {"storage": size},
                    "accessModes": ["ReadWriteOnce"],
                    "hostPath": {"path": f"/var/lib/accept/{name}", "type": "DirectoryOrCreate"},
                    "nodeAffinity": {"required": node_terms([expression(HOSTNAME, "In", node)])},
                    **spec,
                },
            )
        )
        return name

    def hook(self, variable):
        return os.environ.get(variable) or pytest.skip(f"needs ${variable}")

    def stop_node(self, node):
        """Stops a node. Returns a function that starts it again, which also runs when the scenario ends."""
        stop, start = self.hook("LAB_STOP_NODE"), self.hook("LAB_START_NODE")

        def call(command):
            subprocess.run([*shlex.split(command), node], check=True, timeout=180 * SCALE)

        def restart():
            if stopped:
                call(start)
                stopped.clear()
                self.wait(f"node/{node}", "usable again", lambda n: ready(n) and not n.spec.get("taints"), 180)

        stopped = [node]
        self.undo.append(restart)
        call(stop)
        return restart

    def need_troupe(self):
        """Skips where Troupe does better than Kubernetes."""
        if not self.exists("ingressclass/troupe"):
            pytest.skip("stock Kubernetes does not do this")

    def need_dns(self):
        """Skips unless pods can resolve the API server's Service. Returns the cluster domain."""
        domain = re.search(rf"\b{self.ns}\.svc\.(\S+)", self.once("cat /etc/resolv.conf"))
        cluster_ip = self.get("service/kubernetes -n default").spec.clusterIP
        if (
            not domain
            or cluster_ip not in self.once(f"timeout 15 nslookup kubernetes.default.svc.{domain[1]}.; true").split()
        ):
            pytest.skip("needs cluster DNS")
        return domain[1]
