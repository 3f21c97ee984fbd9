"""Where pods land, and why some do not."""

import pytest

from kube import (
    HOSTNAME,
    asks,
    box,
    condition,
    deleting,
    deployment,
    expression,
    hosts,
    is_true,
    names,
    near,
    node_terms,
    obj,
    on,
    pod,
    preferred,
    quantity,
    ready,
    required,
    stays,
    until,
)


def share(k, node, resource, fraction):
    """A fraction of what the node can allocate, as a quantity."""
    amount = quantity(k.get(f"node/{node}").status.allocatable[resource]) * fraction
    return f"{int(amount * 1000)}m" if resource == "cpu" else str(int(amount))


def unbound(k, name):
    return lambda: not k.get(f"pod/{name}").spec.get("nodeName")


def test_unschedulable_pods_say_why(k):
    k.apply(
        pod("cpu", asks(cpu="10000")), pod("memory", asks(memory="1000Ti")), pod("picky", nodeSelector={k.key: "no"})
    )
    for name, cause in (("cpu", "cpu"), ("memory", "memory"), ("picky", "selector")):
        assert cause in k.unschedulable(name)
        assert k.event(name, "FailedScheduling").type == "Warning"


@pytest.mark.serial
def test_requests_add_up_against_allocatable(k):
    node = k.nodes()[-1]
    big = asks(cpu=share(k, node, "cpu", 0.55))
    k.apply(pod("first", big, **on(node)))
    k.ready("first")
    k.apply(pod("second", big, **on(node)))
    assert "cpu" in k.unschedulable("second")
    k("delete pod first")
    k.ready("second")


def test_init_containers_count_by_their_maximum(k):
    def init(name, count):
        return box("true", name, resources={"limits": {k.key: count}})

    k.advertise(k.nodes()[0], 4)
    k.apply(
        pod("too-big", k.uses(1), initContainers=[init("a", 5)]),
        pod("fits", k.uses(2), initContainers=[init("a", 3), init("b", 3)]),
    )
    k.unschedulable("too-big")
    k.ready("fits")
    k.apply(pod("two-more", k.uses(2)))
    k.unschedulable("two-more")
    k.apply(pod("one-more", k.uses(1)))
    k.ready("one-more")


def test_limits_may_overcommit_a_node(k):
    node = k.nodes()[0]
    limits = {r: share(k, node, r, 0.8) for r in ("cpu", "memory")}
    k.apply(
        deployment(
            "greedy", 3, box(resources={"requests": {"cpu": "10m", "memory": "16Mi"}, "limits": limits}), pods=on(node)
        )
    )
    assert hosts(k.settled("greedy", 3)) == [node] * 3


@pytest.mark.serial
def test_the_emptier_node_scores_higher(k):
    busy = k.nodes(2)[-1]
    k.apply(pod("ballast", asks(**{r: share(k, busy, r, 0.7) for r in ("cpu", "memory")}), **on(busy)))
    k.ready("ballast")
    k.apply(*(pod(f"small-{i}", asks(cpu="10m", memory="16Mi")) for i in range(3)))
    assert busy not in [k.placed(f"small-{i}") for i in range(3)]


@pytest.mark.serial
def test_replicas_spread_over_nodes_by_default(k):
    k.nodes(2)
    k.apply(deployment("web", 4))
    assert len(set(hosts(k.settled("web", 4)))) > 1


def test_node_name_skips_the_scheduler_but_not_the_nodes_own_check(k):
    node = k.nodes()[-1]
    k.apply(pod("direct", nodeName=node), pod("huge", asks(cpu="10000"), nodeName=node))
    assert k.ready("direct").spec.nodeName == node
    assert not k.events("direct", "Scheduled")
    assert k.phase("huge", "Failed").status.reason == "OutOfcpu"


def test_node_selector_waits_for_a_matching_label(k):
    node = k.nodes()[-1]
    k.apply(pod("picky", nodeSelector={k.key: "ssd"}))
    k.unschedulable("picky")
    k.label(node, "ssd")
    assert k.ready("picky").spec.nodeName == node
    k.label(node, "hdd")
    stays("a running pod ignores the change", lambda: ready(k.get("pod/picky")), 3)


def test_required_node_affinity(k):
    def wants(name, *terms):
        return pod(name, affinity=required("nodeAffinity", node_terms(*terms)))

    small, large = k.nodes(2)[:2]
    k.label(small, "2")
    k.label(large, "16")
    k.apply(
        wants("gt", [expression(k.key, "Gt", "8")]),
        wants("all-of", [expression(k.key, "Exists"), expression(k.key, "NotIn", "16")]),
        wants("any-of", [expression(k.key, "In", "99")], [expression(k.key, "Lt", "8")]),
        wants("none", [expression(k.key, "In", "2"), expression(k.key, "In", "16")]),
    )
    assert [k.placed(n) for n in ("gt", "all-of", "any-of")] == [large, small, small]
    k.unschedulable("none")


def test_preferred_node_affinity_is_a_wish(k):
    def likes(name, value):
        return pod(
            name, affinity=preferred("nodeAffinity", preference={"matchExpressions": [expression(k.key, "In", value)]})
        )

    nodes = k.nodes(2)[:2]
    for node in nodes:
        k.label(node, node)
    k.apply(likes("a", nodes[0]), likes("b", nodes[1]), likes("anywhere", "nowhere"))
    assert [k.placed("a"), k.placed("b")] == nodes
    k.placed("anywhere")


def test_pod_affinity_waits_for_its_partner_and_joins_it(k):
    node = k.nodes(2)[-1]
    k.apply(pod("web", affinity=required("podAffinity", [near("cache")])))
    k.unschedulable("web")
    k.apply(pod("cache", **on(node)))
    assert k.placed("web") == node


def test_redis_spreads_over_a_labelled_pool(k):
    pool = k.nodes(2)[:3]
    for node in pool:
        k.label(node, "redis")
    redis = {"name": "redis", "image": "redis", "readinessProbe": {"tcpSocket": {"port": 6379}, "periodSeconds": 2}}
    k.apply(
        deployment(
            "redis",
            len(pool),
            redis,
            pods={"nodeSelector": {k.key: "redis"}, "affinity": required("podAntiAffinity", [near("redis")])},
        )
    )
    placed = k.settled("redis", len(pool))
    assert hosts(placed) == pool
    k(f"scale deployment redis --replicas {len(pool) + 1}")
    [extra] = until("one more pod", lambda: set(names(k.pods("redis"))) - set(names(placed)))
    k.unschedulable(extra)


def test_topology_key_makes_a_zone_of_several_nodes(k):
    first, second = k.nodes(2)[:2]
    k.label(first, "zone-a")
    k.label(second, "zone-a")
    k.apply(pod("primary", **on(first)))
    k.placed("primary")
    k.apply(
        pod("same-zone", affinity=required("podAffinity", [near("primary", k.key)]), **on(second)),
        pod("other-zone", affinity=required("podAntiAffinity", [near("primary", k.key)]), **on(second)),
    )
    assert k.placed("same-zone") == second
    k.unschedulable("other-zone")
    k.label(second, "zone-b")
    assert k.placed("other-zone") == second


def test_preferred_pod_affinity_and_anti_affinity_are_wishes(k):
    node = k.nodes(2)[0]
    k.apply(pod("anchor", **on(node)))
    k.ready("anchor")
    apart = preferred("podAntiAffinity", podAffinityTerm=near("anchor"))
    k.apply(
        pod("friend", affinity=preferred("podAffinity", podAffinityTerm=near("anchor"))),
        pod("rival", affinity=apart),
        pod("cornered", affinity=apart, **on(node)),
    )
    assert k.placed("friend") == node
    assert k.placed("rival") != node
    assert k.placed("cornered") == node


@pytest.mark.serial
def test_no_schedule_taint_keeps_out_only_new_intolerant_pods(k):
    node = k.nodes()[-1]
    k.apply(pod("resident", **on(node)))
    k.ready("resident")
    k.taint(node, "NoSchedule")
    k.apply(
        pod("plain", **on(node)),
        pod("tolerant", tolerations=[k.toleration()], **on(node)),
        pod("wrong-value", tolerations=[k.toleration(operator="Equal", value="no")], **on(node)),
    )
    k.ready("tolerant")
    assert "taint" in k.unschedulable("plain")
    k.unschedulable("wrong-value")
    assert ready(k.get("pod/resident"))
    k(f"taint node {node} {k.key}-")
    assert k.placed("plain") == node


@pytest.mark.serial
def test_prefer_no_schedule_taint_is_a_last_resort(k):
    node = k.nodes(2)[-1]
    k.taint(node, "PreferNoSchedule")
    k.apply(*(pod(f"free-{i}") for i in range(3)), pod("pinned", **on(node)))
    assert node not in [k.placed(f"free-{i}") for i in range(3)]
    assert k.placed("pinned") == node


@pytest.mark.serial
def test_no_execute_taint_evicts_now_later_or_never(k):
    node = k.nodes()[-1]
    k.apply(
        pod("now", **on(node)),
        pod("never", tolerations=[k.toleration()], **on(node)),
        pod("later", tolerations=[k.toleration(effect="NoExecute", tolerationSeconds=15)], **on(node)),
    )
    for name in ("now", "later", "never"):
        k.ready(name)
    history = k.record()
    k.taint(node, "NoExecute")
    until("the intolerant pod to be evicted", lambda: "now" not in names(filter(ready, history()[-1])))
    stays("the grace of tolerationSeconds", lambda: "later" in names(filter(ready, history()[-1])), 4)
    k.gone("pod/now pod/later")
    assert ready(k.get("pod/never"))


@pytest.mark.serial
def test_cordon_and_uncordon(k):
    node = k.nodes()[-1]
    k.cordon(node)
    assert "SchedulingDisabled" in k(f"get node {node}")
    k.apply(pod("waiting", **on(node)))
    k.unschedulable("waiting")
    k(f"uncordon {node}")
    assert k.placed("waiting") == node
    k.wait(f"node/{node}", "untainted", lambda n: not n.spec.get("taints"))


@pytest.mark.serial
def test_hand_registered_node_under_pressure_takes_no_pods(k):
    def report(memory, disk):
        size = {"cpu": "1", "memory": "1Gi", "pods": "10"}
        states = {"Ready": "True", "MemoryPressure": memory, "DiskPressure": disk}
        k.patch(
            f"node/{k.ns} --subresource=status",
            {
                "status": {
                    "capacity": size,
                    "allocatable": size,
                    "conditions": [{"type": t, "status": s} for t, s in states.items()],
                }
            },
        )

    k.later("delete pod waiting --force --grace-period 0")
    k.apply_global(obj("Node", k.ns, {"labels": {HOSTNAME: k.ns}}))
    for memory, disk, taint in (("True", "False", "memory-pressure"), ("False", "True", "disk-pressure")):
        report(memory, disk)
        k.wait(f"node/{k.ns}", taint, lambda n: [t.key for t in n.spec.taints] == [f"node.kubernetes.io/{taint}"])
        k.apply(pod("waiting", **on(k.ns)))
        k.unschedulable("waiting")
        stays(f"no pod under {taint}", unbound(k, "waiting"), 2)
    report("False", "False")
    assert k.placed("waiting") == k.ns


def test_a_host_port_is_taken_once_per_node_and_protocol(k):
    def listener(name, protocol):
        return pod(name, box(ports=[{"containerPort": 8080, "hostPort": 18231, "protocol": protocol}]), **on(node))

    node = k.nodes()[0]
    k.apply(listener("first", "TCP"))
    k.placed("first")
    k.apply(listener("second", "TCP"), listener("udp", "UDP"))
    assert "port" in k.unschedulable("second")
    k.placed("udp")
    k("delete pod first")
    k.placed("second")


def test_topology_spread_keeps_the_skew(k):
    first, second = k.nodes(2)[:2]
    k.label(first, "a")
    k.label(second, "b")
    k.apply(*(pod(f"early-{i}", labels={"app": "web"}, **on(first)) for i in range(2)))
    k.settled("web", 2)
    rule = [{"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", **near("web", k.key)}]
    likes_first = preferred("nodeAffinity", preference={"matchExpressions": [expression(k.key, "In", "a")]})
    k.apply(
        *(
            pod(f"late-{i}", labels={"app": "web"}, topologySpreadConstraints=rule, affinity=likes_first)
            for i in range(2)
        )
    )
    assert [k.placed(f"late-{i}") for i in range(2)] == [second, second]


@pytest.mark.serial
def test_global_default_priority(k):
    k.apply(pod("before"))
    default = k.priority("default", 500, globalDefault=True)
    until(
        "the default to apply", lambda: "priority: 500" in k("create --dry-run=server -o yaml -f -", stdin=[pod("p")])
    )
    k.apply(pod("after"))
    after = k.get("pod/after").spec
    assert (after.priorityClassName, after.priority) == (default, 500)
    assert k.get("pod/before").spec.priority == 0
    k.refused("create --dry-run=server -f -", stdin=[obj("PriorityClass", f"{k.ns}-2", value=1, globalDefault=True)])
    assert "forbidden" in k.refused("create -f -", stdin=[pod("p", priorityClassName="no-such-class")])


def test_high_priority_preempts_and_low_priority_returns_afterwards(k):
    high = k.priority("high", 1000)
    polite = k.priority("polite", 2000, preemptionPolicy="Never")
    k.advertise(k.nodes()[0], 1)
    k.apply(deployment("batch", 1, k.uses(1)))
    [victim] = k.settled("batch", 1)
    k.apply(pod("polite", k.uses(1), priorityClassName=polite))
    k.unschedulable("polite")
    stays("preemptionPolicy Never evicts nobody", lambda: ready(k.get(f"pod/{victim.metadata.name}")), 3)
    k("delete pod polite")
    history = k.record()
    k.apply(pod("urgent", {**k.uses(1), "command": ["sleep", "3"]}, priorityClassName=high, restartPolicy="Never"))
    assert k.phase("urgent", "Succeeded").spec.priority == 1000
    assert any(deleting(p) and is_true(p, "DisruptionTarget") for pods in history() for p in pods)
    k.event(victim.metadata.name, "Preempted")
    assert k.settled("batch", 1)[0].metadata.uid != victim.metadata.uid


def test_another_schedulers_pod_is_left_for_it_to_bind(k):
    node = k.nodes()[-1]
    k.apply(pod("custom", schedulerName="by-hand"))
    stays("the pod is left alone", unbound(k, "custom"))
    assert not k.events("custom")
    binding = obj("Binding", "custom", target={"apiVersion": "v1", "kind": "Node", "name": node})
    k("create -f -", stdin=[binding])
    assert k.ready("custom").spec.nodeName == node
    assert "conflict" in k.refused("create -f -", stdin=[binding])


def test_scheduling_gates_hold_a_pod_until_the_last_is_removed(k):
    gates = [{"name": "accept.example/quota"}, {"name": "accept.example/data"}]
    k.apply(pod("gated", schedulingGates=gates))
    assert condition(k.get("pod/gated"), "PodScheduled").reason == "SchedulingGated"
    assert "SchedulingGated" in k("get pod gated")
    k.patch("pod/gated", {"spec": {"schedulingGates": gates[1:]}})
    stays("one gate is enough", unbound(k, "gated"), 3)
    k.patch("pod/gated", {"spec": {"schedulingGates": None}})
    k.ready("gated")


def test_extended_resources_are_counted_like_gpus(k):
    node = k.nodes()[-1]
    k.apply(pod("train", k.uses(2)))
    assert k.key in k.unschedulable("train")
    k.advertise(node, 3)
    assert k.ready("train").spec.nodeName == node
    k.apply(pod("second", k.uses(2)))
    k.unschedulable("second")
    k("delete pod train")
    k.ready("second")
