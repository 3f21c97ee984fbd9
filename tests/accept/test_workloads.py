"""Controllers: what keeps pods running, replaces them, and cleans up after them."""

import base64
import json

import pytest

from kube import (
    HOSTNAME,
    box,
    condition,
    deleting,
    deployment,
    expression,
    hosts,
    images,
    is_true,
    job,
    names,
    nginx,
    obj,
    pod,
    preferred,
    ready,
    stays,
    uids,
    until,
    workload,
)

OLD, NEW = "busybox:1.36", "busybox:1.37"
HOLD = "accept.example/hold"


def runs(image):
    return lambda p: images([p]) == [image]


def alive(pods):
    return [p for p in pods if p.status.phase in ("Pending", "Running")]


def prefer(node):
    return preferred("nodeAffinity", preference={"matchExpressions": [expression(HOSTNAME, "In", node)]})


@pytest.mark.parametrize("surge, unavailable", [(1, 0), (0, 1)])
def test_rolling_update_stays_within_bounds(k, surge, unavailable):
    strategy = {"rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}}
    k.apply(deployment("web", 3, nginx("1.26"), strategy=strategy))
    k.settled("web", 3)
    k.rolled_out("deployment/web")
    history, wanted = k.record(), k.record("replicasets", "apis/apps/v1")
    k("set image deployment/web main=nginx:1.27")
    k.rolled_out("deployment/web")
    k.settled("web", 3, runs("nginx:1.27"))
    assert max(sum(r.spec.replicas for r in sets) for sets in wanted()) == 3 + surge
    assert min(sum(map(ready, pods)) for pods in history()) == 3 - unavailable
    assert sorted(r.spec.replicas for r in k.list("replicasets")) == [0, 3]


def test_bad_rollout_stalls_and_undo_recovers(k):
    k.apply(deployment("web", 2, box(image=OLD)))
    before = k.settled("web", 2)
    k.patch("deployment/web", {"spec": {"progressDeadlineSeconds": 10}})
    k("set image deployment/web main=busybox:no-such-tag")
    k.wait("deployment/web", "stalled", lambda d: condition(d, "Progressing").reason == "ProgressDeadlineExceeded")
    assert "progress deadline" in k.refused("rollout status deployment/web")
    assert is_true(k.get("deployment/web"), "Available")
    k("rollout undo deployment/web")
    assert uids(k.settled("web", 2)) == uids(before)
    assert [line.split()[0] for line in k("rollout history deployment/web").splitlines() if line[:1].isdigit()] == [
        "2",
        "3",
    ]
    assert len(k.list("replicasets")) == 2


def test_paused_deployment_batches_changes(k):
    k.apply(deployment("web", 1, box(image=OLD)))
    before = k.settled("web", 1)
    k("rollout pause deployment/web")
    k(f"set image deployment/web main={NEW}")
    k("set env deployment/web MODE=new")
    stays("the pod is left alone", lambda: uids(k.pods("web")) == uids(before))
    k("rollout resume deployment/web")
    [after] = k.settled("web", 1, runs(NEW))
    assert after.spec.containers[0].env == [{"name": "MODE", "value": "new"}]
    assert len(k.list("replicasets")) == 2


def test_rollout_restart_replaces_every_pod(k):
    k.apply(deployment("web", 2))
    before = uids(k.settled("web", 2))
    k("rollout restart deployment/web")
    k.settled("web", 2, lambda p: p.metadata.uid not in before)


def test_recreate_never_runs_two_versions(k):
    k.apply(
        deployment("web", 2, box(image=OLD), strategy={"type": "Recreate"}, pods={"terminationGracePeriodSeconds": 4})
    )
    k.settled("web", 2)
    history = k.record()
    k(f"set image deployment/web main={NEW}")
    k.settled("web", 2, runs(NEW))
    assert max(len(set(images(alive(pods)))) for pods in history()) == 1


def test_a_burst_of_changes_converges_on_the_last(k):
    k.apply(deployment("web", 1))
    for replicas in (3, 0, 4, 1, 2):
        k(f"scale deployment web --replicas {replicas}")
    k.rolled_out("deployment/web")
    pods = k.settled("web", 2)
    stays("the same two pods", lambda: uids(k.pods("web")) == uids(pods))


def test_replication_controller_keeps_its_count(k):
    k.apply(workload("ReplicationController", "legacy", 2))
    victim = k.settled("legacy", 2)[0]
    assert victim.metadata.ownerReferences[0].kind == "ReplicationController"
    k(f"delete pod {victim.metadata.name}")
    assert victim.metadata.uid not in uids(k.settled("legacy", 2))
    k("scale rc legacy --replicas 1")
    k.settled("legacy", 1)
    k.wait("rc/legacy", "status", lambda r: (r.status.replicas, r.status.readyReplicas) == (1, 1))


def test_replicaset_adopts_and_releases_by_label(k):
    k.apply(pod("stray", labels={"app": "herd"}))
    k.ready("stray")
    k.apply(workload("ReplicaSet", "herd", 2))
    assert "stray" in names(k.settled("herd", 2, lambda p: p.metadata.ownerReferences[0].name == "herd"))
    k("label pod stray --overwrite app=quarantine")
    k.settled("herd", 2)
    assert ready(k.wait("pod/stray", "released", lambda p: not p.metadata.get("ownerReferences")))


def test_statefulset_starts_in_order_and_stops_in_reverse(k):
    history = k.record()
    k.apply(workload("StatefulSet", "db", 3, box("hostname; sleep 3600"), serviceName="db"))
    assert names(k.settled("db", 3)) == ["db-0", "db-1", "db-2"]
    for ordinal in (1, 2):
        born = next(pods for pods in history() if f"db-{ordinal}" in names(pods))
        assert f"db-{ordinal - 1}" in names(filter(ready, born))
    k.logged("db-1", "db-1")
    history = k.record()
    k("scale statefulset db --replicas 1")
    assert names(k.settled("db", 1)) == ["db-0"]
    assert all("db-1" in names(filter(ready, pods)) for pods in history() if "db-2" in names(alive(pods)))


def test_statefulset_partition_stages_an_update(k):
    k.apply(
        workload(
            "StatefulSet", "db", 2, box(image=OLD), serviceName="db", updateStrategy={"rollingUpdate": {"partition": 1}}
        )
    )
    k.settled("db", 2)
    k(f"set image statefulset/db main={NEW}")
    until("only db-1 updated", lambda: images(k.settled("db", 2)) == [OLD, NEW])
    k("delete pod db-0")
    assert images(k.settled("db", 2)) == [OLD, NEW]
    k.patch("statefulset/db", {"spec": {"updateStrategy": {"rollingUpdate": {"partition": 0}}}})
    k.settled("db", 2, runs(NEW))
    k.wait("statefulset/db", "one revision", lambda s: s.status.currentRevision == s.status.updateRevision)


@pytest.mark.parametrize("fault", [{"image": "busybox:typo"}, {"command": ["false"]}], ids=["image", "command"])
def test_statefulset_recovers_from_a_bad_template(k, fault):
    k.need_troupe()
    k.apply(workload("StatefulSet", "db", 2, {**box(), **fault}))
    until("the first pod to fail", lambda: [e for e in k.events("db-0") if e.type == "Warning"])
    k.apply(workload("StatefulSet", "db", 2, box()))
    k.settled("db", 2, lambda p: p.spec.containers[0].command != ["false"])


def test_statefulset_with_the_longest_name_gets_its_pods(k):
    k.need_troupe()
    name = "db".ljust(63, "x")
    k.apply(workload("StatefulSet", name, 2))
    assert [p.spec.hostname for p in k.settled(name, 2)] == [f"{name[:61]}-{n}" for n in (0, 1)]


def test_daemonset_follows_node_labels_and_rolls(k):
    nodes = k.nodes()
    k.apply(workload("DaemonSet", "agent", None, box(image=OLD), pods={"nodeSelector": {k.key: "on"}}))
    for node in nodes:
        k.label(node, "on")
    assert hosts(k.settled("agent", len(nodes))) == nodes
    k(f"set image daemonset/agent main={NEW}")
    k.rolled_out("daemonset/agent")
    k.settled("agent", len(nodes), runs(NEW))
    k.label(nodes[0], "off")
    assert hosts(k.settled("agent", len(nodes) - 1)) == nodes[1:]


def test_job_computes_pi(k):
    k("create job pi --image perl -- perl -Mbignum=bpi -wle", "print bpi(2000)")
    assert k.finished("pi", timeout=300).status.succeeded == 1
    digits = k("logs job/pi").strip()
    assert digits.startswith("3.14159265358979") and len(digits) == 2001


def test_job_runs_five_completions_two_at_a_time(k):
    history = k.record()
    worker = {"name": "pi", "image": "perl", "command": ["perl", "-Mbignum=bpi", "-wle", "sleep 2; print bpi(50)"]}
    k.apply(job("pi", worker, parallelism=2, completions=5))
    done = k.finished("pi")
    assert done.status.succeeded == 5 and done.status.completionTime
    assert [p.status.phase for p in k.pods("pi")] == ["Succeeded"] * 5
    assert max(len(alive(pods)) for pods in history()) == 2


def test_job_gives_up_at_its_backoff_limit(k):
    k.apply(job("doomed", box("exit 3"), backoffLimit=1))
    failed = k.finished("doomed", "Failed")
    assert (condition(failed, "Failed").reason, failed.status.failed) == ("BackoffLimitExceeded", 2)
    assert [p.status.containerStatuses[0].state.terminated.exitCode for p in k.pods("doomed")] == [3, 3]


def test_indexed_job_gives_each_pod_its_index(k):
    k.apply(
        job(
            "shards",
            box("echo $JOB_COMPLETION_INDEX $(hostname)"),
            completionMode="Indexed",
            completions=3,
            parallelism=3,
        )
    )
    assert k.finished("shards").status.completedIndexes == "0-2"
    assert sorted(k("logs -l app=shards").splitlines()) == [f"{i} shards-{i}" for i in range(3)]


def test_finished_job_is_removed_after_its_ttl(k):
    k.apply(job("brief", box("true")))
    k.finished("brief")
    k.patch("job/brief", {"spec": {"ttlSecondsAfterFinished": 3600}})
    stays("the job is kept", lambda: k.exists("job/brief"), 3)
    k.patch("job/brief", {"spec": {"ttlSecondsAfterFinished": 5}})
    k.gone("jobs,pods")


@pytest.mark.slow
def test_cronjob_fires_on_schedule_and_on_demand(k):
    template = {"spec": job("tick", box("echo tick"))["spec"]}
    k.apply(
        obj("CronJob", "tick", spec={"schedule": "* * * * *", "jobTemplate": template}),
        obj("CronJob", "off", spec={"schedule": "* * * * *", "jobTemplate": template, "suspend": True}),
    )
    k.wait("cronjob/tick", "a successful run", lambda c: c.status.lastSuccessfulTime, 180)
    assert {j.metadata.ownerReferences[0].name for j in k.list("jobs")} == {"tick"}
    k("create job by-hand --from cronjob/off")
    k.finished("by-hand")
    assert k("logs job/by-hand") == "tick\n"


def test_foreground_deletion_goes_from_the_bottom_up(k):
    k.apply(deployment("web", 1))
    child = f"pod/{k.settled('web', 1)[0].metadata.name}"
    k.patch(child, {"metadata": {"finalizers": [HOLD]}})
    k.later(f"patch {child} --type=merge -p", '{"metadata":{"finalizers":null}}')
    k("delete deployment web --cascade=foreground --wait=false")
    k.wait(child, "terminating", deleting)
    stays("the owners wait for the pod", lambda: [deleting(o) for o in k.list("deployments,replicasets")] == [True] * 2)
    k.patch(child, {"metadata": {"finalizers": None}})
    k.gone("deployments,replicasets,pods")


def test_orphaned_pods_keep_running_and_are_adopted_again(k):
    k.apply(deployment("web", 2))
    before = k.settled("web", 2)
    k("delete deployment web --cascade=orphan")
    [orphan] = k.list("replicasets")
    assert not orphan.metadata.get("ownerReferences")
    k.apply(deployment("web", 2))
    k.rolled_out("deployment/web")
    assert uids(k.settled("web", 2)) == uids(before)
    assert [r.metadata.ownerReferences[0].uid for r in k.list("replicasets")] == [k.get("deployment/web").metadata.uid]


def test_namespace_deletion_locks_empties_and_waits_for_finalizers(k):
    k.apply(deployment("web", 1), obj("ConfigMap", "held", {"finalizers": [HOLD]}))
    k.later("patch configmap held --type=merge -p", '{"metadata":{"finalizers":null}}')
    k.settled("web", 1)
    k(f"delete namespace {k.ns} --wait=false")
    k.gone("deployments,replicasets,pods")
    assert "forbidden" in k.refused("create -f -", stdin=[obj("ConfigMap", "late")])
    k.wait("configmap/held", "marked for deletion", deleting)
    stays("the namespace waits", lambda: k.get(f"namespace/{k.ns}").status.phase == "Terminating")
    k.patch("configmap/held", {"metadata": {"finalizers": None}})
    k.gone(f"namespace/{k.ns}")


def test_resource_quota_counts_refuses_and_gives_back(k):
    def sized(name, memory):
        return pod(name, box(resources={"requests": {"memory": memory}}))

    k("create quota team --hard pods=2,requests.memory=100Mi")
    k.wait("quota/team", "counted", lambda q: q.status.used.pods == "0")
    assert "forbidden" in k.refused("create -f -", stdin=[pod("no-request")])
    k.apply(sized("a", "60Mi"))
    assert "exceeded quota" in k.refused("create -f -", stdin=[sized("b", "60Mi")])
    k.wait("quota/team", "usage", lambda q: q.status.used == {"pods": "1", "requests.memory": "60Mi"})
    k("delete pod a")
    until("room for the second pod", lambda: k.apply(sized("b", "60Mi")))


def test_limit_range_fills_in_defaults_and_caps_overcommit(k):
    def sized(request, limit):
        return [pod("sized", box(resources={"requests": {"memory": request}, "limits": {"memory": limit}}))]

    k.apply(
        obj(
            "LimitRange",
            "limits",
            spec={
                "limits": [
                    {
                        "type": "Container",
                        "defaultRequest": {"memory": "100Mi"},
                        "default": {"memory": "120Mi"},
                        "max": {"memory": "200Mi"},
                        "maxLimitRequestRatio": {"memory": "1.2"},
                    }
                ]
            },
        )
    )
    until("the limits to apply", lambda: k.run("create --dry-run=server -f -", stdin=sized("1Gi", "1Gi")).returncode)
    k.apply(pod("plain"))
    assert k.get("pod/plain").spec.containers[0].resources == {
        "requests": {"memory": "100Mi"},
        "limits": {"memory": "120Mi"},
    }
    assert "forbidden" in k.refused("create -f -", stdin=sized("300Mi", "300Mi"))
    assert "forbidden" in k.refused("create -f -", stdin=sized("100Mi", "150Mi"))
    k("create -f -", stdin=sized("150Mi", "160Mi"))


def test_service_accounts_and_token_secrets(k):
    first = k.get("serviceaccount/default").metadata.uid
    k("delete serviceaccount default --wait=false")
    k.wait("serviceaccount/default", "made again", lambda s: s.metadata.uid != first)
    assert "forbidden" in k.refused("create -f -", stdin=[pod("p", serviceAccountName="robot")])
    k("create serviceaccount robot")
    k.apply(
        obj(
            "Secret",
            "robot-token",
            {"annotations": {"kubernetes.io/service-account.name": "robot"}},
            type="kubernetes.io/service-account-token",
        )
    )
    data = k.wait("secret/robot-token", "filled in", lambda s: s.data.token).data
    assert base64.b64decode(data.namespace).decode() == k.ns and data["ca.crt"]
    review = {
        "apiVersion": "authentication.k8s.io/v1",
        "kind": "TokenReview",
        "spec": {"token": base64.b64decode(data.token).decode()},
    }
    user = json.loads(k("create -o json -f -", stdin=[review]))["status"]["user"]
    assert user["username"] == f"system:serviceaccount:{k.ns}:robot"
    k("delete serviceaccount robot")
    k.gone("secret/robot-token")


@pytest.mark.serial
def test_drain_respects_the_disruption_budget(k):
    node = k.nodes(2)[-1]
    k.apply(deployment("web", 2, pods={"affinity": prefer(node)}))
    before = k.settled("web", 2)
    assert node in hosts(before)
    k("create pdb web --selector app=web --min-available 2")
    k.wait("pdb/web", "counted", lambda b: (b.status.currentHealthy, b.status.disruptionsAllowed) == (2, 0))
    drain = f"drain {node} --ignore-daemonsets --pod-selector app=web"
    k.later(f"uncordon {node}")
    assert "disruption budget" in k.refused(f"{drain} --timeout 4s")
    assert uids(filter(ready, k.pods("web"))) == uids(before)
    history = k.record()
    k.patch("pdb/web", {"spec": {"minAvailable": 1}})
    k(drain)
    assert node not in hosts(k.settled("web", 2))
    assert min(sum(map(ready, pods)) for pods in history()) >= 1


@pytest.mark.serial
@pytest.mark.slow
def test_pods_move_off_a_lost_node(k):
    node = k.nodes(2)[-1]
    impatient = [
        {"key": "node.kubernetes.io/unreachable", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 2}
    ]
    k.apply(deployment("web", 1, pods={"affinity": prefer(node), "tolerations": impatient}))
    [before] = k.settled("web", 1)
    assert before.spec.nodeName == node
    restart = k.stop_node(node)
    k.wait(f"node/{node}", "lost", lambda n: condition(n, "Ready").status == "Unknown", 180)
    assert "NotReady" in k(f"get node {node}")
    until("a replacement elsewhere", lambda: [p for p in k.pods("web") if ready(p) and p.spec.nodeName != node])
    assert deleting(k.get(f"pod/{before.metadata.name}")), "only its node can confirm that the old pod stopped"
    restart()
    assert node not in hosts(k.settled("web", 1))
