"""The first ten minutes with a cluster. One node is enough for everything here."""

import re

from kube import deployment, is_true, names, obj, pod, quantity, ready, seconds, stays, until, uids


def create_nginx(k):
    assert k("create deployment nginx --image nginx").strip() == "deployment.apps/nginx created"
    return k.settled("nginx", 1)[0]


def table(text):
    header, *rows = (re.split(r"\s{2,}", line.strip()) for line in text.splitlines())
    return [dict(zip(header, row)) for row in rows]


def test_nodes_register_and_keep_a_heartbeat(k):
    name = k.nodes()[0]
    assert table(k(f"get node {name}"))[0]["STATUS"] == "Ready"
    node = k.get(f"node/{name}")
    assert node.metadata.labels["kubernetes.io/os"] == "linux"
    for resource in ("cpu", "memory", "pods"):
        assert 0 < quantity(node.status.allocatable[resource]) <= quantity(node.status.capacity[resource])
    healthy = {c.type for c in node.status.conditions if c.status == "False"}
    assert healthy >= {"MemoryPressure", "DiskPressure", "PIDPressure"}
    lease = f"lease/{name} -n kube-node-lease"
    before = k.get(lease).spec.renewTime
    k.wait(lease, "renewed", lambda it: seconds(it.spec.renewTime) > seconds(before), 45)


def test_deployment_makes_a_replicaset_that_makes_a_pod(k):
    running = create_nginx(k)
    parent = k.wait("deployment/nginx", "Available", lambda d: is_true(d, "Available"))
    [replicaset] = k.list("replicasets")
    template_hash = replicaset.metadata.labels["pod-template-hash"]
    assert replicaset.metadata.name == f"nginx-{template_hash}"
    assert replicaset.spec.selector.matchLabels == {"app": "nginx", "pod-template-hash": template_hash}
    assert running.metadata.labels["pod-template-hash"] == template_hash
    assert running.metadata.generateName == f"nginx-{template_hash}-"
    assert re.fullmatch(rf"nginx-{template_hash}-[a-z0-9]{{5}}", running.metadata.name)
    for child, kind, owner in ((replicaset, "Deployment", parent), (running, "ReplicaSet", replicaset)):
        assert child.metadata.ownerReferences == [
            {
                "apiVersion": "apps/v1",
                "kind": kind,
                "name": owner.metadata.name,
                "uid": owner.metadata.uid,
                "controller": True,
                "blockOwnerDeletion": True,
            }
        ]
    assert running.status.phase == "Running"
    assert (parent.status.readyReplicas, parent.status.observedGeneration) == (1, parent.metadata.generation)


def test_every_step_leaves_an_event(k):
    running = create_nginx(k)
    for reason in ("Scheduled", "Pulling", "Pulled", "Created", "Started"):
        event = k.event(running.metadata.name, reason)
        assert (event.type, event.involvedObject.uid) == ("Normal", running.metadata.uid)
    k.event("nginx", "ScalingReplicaSet")
    k.event(running.metadata.ownerReferences[0].name, "SuccessfulCreate")
    assert "Started" in k(f"events --for pod/{running.metadata.name}")


def test_pod_is_stored_then_bound_then_started(k):
    history = k.record()
    k("run web --image nginx")
    until("the watch to show a ready pod", lambda: ready(history()[-1][0]))
    steps = [(bool(p.spec.get("nodeName")), p.status.phase) for [p] in history()[1:]]
    assert list(dict.fromkeys(steps)) == [(False, "Pending"), (True, "Pending"), (True, "Running")]
    running = k.get("pod/web")
    assert all(is_true(running, c) for c in ("PodScheduled", "Initialized", "ContainersReady", "Ready"))
    [status] = running.status.containerStatuses
    assert status.state.running.startedAt and status.containerID and status.imageID


def test_get_wide_and_describe(k):
    running = create_nginx(k)
    [row] = table(k("get pods -o wide"))
    assert [row[c] for c in ("NAME", "READY", "STATUS", "RESTARTS", "IP", "NODE")] == [
        running.metadata.name,
        "1/1",
        "Running",
        "0",
        running.status.podIP,
        running.spec.nodeName,
    ]
    k.rolled_out("deployment/nginx")
    [row] = table(k("get deploy -o wide"))
    assert [row[c] for c in ("READY", "UP-TO-DATE", "AVAILABLE", "IMAGES")] == ["1/1", "1", "1", "nginx"]
    assert {n.split("/")[0] for n in k("get all -o name").split()} == {"pod", "deployment.apps", "replicaset.apps"}
    k.event(running.metadata.name, "Started")
    described = k(f"describe pod {running.metadata.name}")
    assert re.search(r"Controlled By:\s+ReplicaSet/nginx-", described)
    assert re.search(r"Normal\s+Started", described)
    assert re.search(r"NewReplicaSet:\s+nginx-", k("describe deployment nginx"))
    assert running.metadata.name in k(f"describe node {running.spec.nodeName}")


def test_get_watch_prints_changes_as_they_happen(k):
    k.apply(pod("first"))
    watch = k.start("get pods -w --output-watch-events")
    until("the existing pod", lambda: re.search(r"ADDED\s+first", watch.text()))
    k.apply(pod("second"))
    until("the new pod running", lambda: re.search(r"MODIFIED\s+second\s+1/1\s+Running", watch.text()))
    k("delete pod second")
    until("the deletion", lambda: re.search(r"second\s+\S+\s+Terminating.*DELETED\s+second", watch.text(), re.S))


def test_run_a_command_and_read_its_logs(k):
    k("run hello --image busybox --restart Never -- sh -c", "echo to-stdout; echo to-stderr >&2")
    k.phase("hello", "Succeeded")
    assert sorted(k("logs hello").splitlines()) == ["to-stderr", "to-stdout"]
    assert table(k("get pod hello"))[0]["STATUS"] == "Completed"


def test_scale_up_and_down(k):
    first = create_nginx(k)
    k("scale deployment nginx --replicas 3")
    pods = k.settled("nginx", 3)
    assert first.metadata.uid in uids(pods)
    assert len({p.status.podIP for p in pods}) == 3
    k("scale deployment nginx --replicas 0")
    k.settled("nginx", 0)
    assert len(k.list("replicasets")) == 1


def test_applying_twice_changes_nothing(k):
    assert "created" in k.apply(deployment("app", 1))
    before = k.settled("app", 1)
    assert "unchanged" in k.apply(deployment("app", 1))
    assert k.get("deployment/app").metadata.generation == 1
    assert "configured" in k.apply(deployment("app", 2))
    assert uids(before) < uids(k.settled("app", 2))


def test_expose_and_reach_the_cluster_ip_from_another_pod(k):
    create_nginx(k)
    k("expose deployment nginx --port 8000 --target-port 80")
    assert "nginx" in k.fetch(f"http://{k.get('service/nginx').spec.clusterIP}:8000/").lower()
    k.logged("deployment/nginx", "GET /")


def test_deleted_pod_is_replaced(k):
    first = create_nginx(k)
    k(f"delete pod {first.metadata.name}")
    [second] = k.settled("nginx", 1)
    assert second.metadata.name != first.metadata.name
    assert second.metadata.ownerReferences == first.metadata.ownerReferences


def test_deleting_the_deployment_deletes_what_it_made(k):
    k.apply(pod("bystander"))
    create_nginx(k)
    k("delete deployment nginx")
    k.gone("replicasets,pods -l app=nginx")
    stays("only the bystander is left", lambda: names(k.list("pods")) == ["bystander"], 3)


def test_mistakes_are_refused_and_not_stored(k):
    assert "notfound" in k.refused("get deployment missing")
    assert "metadata.name" in k.refused("create -f -", stdin=[obj("ConfigMap", "Not_A_Name")])
    assert "spec.replicas" in k.refused("create -f -", stdin=[deployment("app", -1)])
    assert "replicaz" in k.refused("create -f -", stdin=[deployment("app", 1, replicaz=2)])
    assert "not found" in k.refused(f"create configmap lost -n {k.ns}-absent")
    assert not k.exists("deployments")
    k("create configmap twice")
    assert "already exists" in k.refused("create configmap twice")
