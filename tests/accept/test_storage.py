"""Data that outlives a pod."""

import pytest

from kube import box, claim, deleting, mount, obj, pod, stays, workload

AT_DATA = {"volumeMounts": [mount("data", "/data")]}


def using(name):
    return {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]}


def in_phase(k, target, phase):
    return k.wait(target, phase, lambda o: o.status.phase == phase)


def test_claim_binds_the_smallest_volume_that_fits(k):
    node = k.nodes()[0]
    volumes = {size: k.volume(size.lower(), node, size) for size in ("1Gi", "10Gi", "3Gi")}
    for name in volumes.values():
        in_phase(k, f"pv/{name}", "Available")
    k.apply(
        claim("data", "2Gi", storageClassName=k.ns),
        claim("huge", "50Gi", storageClassName=k.ns),
        claim("shared", storageClassName=k.ns, accessModes=["ReadWriteMany"]),
    )
    bound = in_phase(k, "pvc/data", "Bound")
    assert (bound.spec.volumeName, bound.status.capacity.storage) == (volumes["3Gi"], "3Gi")
    assert in_phase(k, f"pv/{volumes['3Gi']}", "Bound").spec.claimRef.uid == bound.metadata.uid
    stays("the others wait", lambda: [c.status.phase for c in k.list("pvc huge shared")] == ["Pending"] * 2, 3)


def test_pod_waits_for_its_claim_and_data_survives_it(k):
    node = k.nodes()[-1]
    k.apply(
        claim("data", storageClassName=k.ns),
        pod("writer", box("echo precious > /data/file", **AT_DATA), restartPolicy="Never", **using("data")),
    )
    k.unschedulable("writer")
    k.volume("disk", node)
    assert k.phase("writer", "Succeeded").spec.nodeName == node, "the pod goes where its data is"
    k("delete pod writer")
    assert k.once(box("cat /data/file", **AT_DATA), **using("data")) == "precious"


def test_claim_in_use_is_protected_and_its_volume_is_retained(k):
    volume = k.volume("disk", k.nodes()[0])
    k.apply(claim("data", storageClassName=k.ns), pod("user", box(**AT_DATA), **using("data")))
    k.ready("user")
    k("delete pvc data --wait=false")
    stays("the claim outlasts its user", lambda: deleting(k.get("pvc/data")))
    k("delete pod user")
    k.gone("pvc/data")
    in_phase(k, f"pv/{volume}", "Released")


def test_binding_can_wait_for_the_first_consumer(k):
    nodes = k.nodes(2)[:2]
    k.apply_global(
        obj("StorageClass", k.ns, provisioner="kubernetes.io/no-provisioner", volumeBindingMode="WaitForFirstConsumer")
    )
    volumes = [k.volume(f"disk-{i}", node) for i, node in enumerate(nodes)]
    k.apply(claim("data", storageClassName=k.ns))
    stays("no binding yet", lambda: k.get("pvc/data").status.phase == "Pending", 3)
    k.once(box("true", **AT_DATA), nodeSelector={"kubernetes.io/hostname": nodes[1]}, **using("data"))
    assert k.get("pvc/data").spec.volumeName == volumes[1]


def test_statefulset_members_keep_their_own_volumes(k):
    nodes = k.nodes()
    for i in range(2):
        k.volume(f"disk-{i}", nodes[i % len(nodes)])
    diary = box("hostname >> /data/diary; echo $(cat /data/diary) end; sleep 3600", **AT_DATA)
    k.apply(
        workload(
            "StatefulSet", "db", 2, diary, serviceName="db", volumeClaimTemplates=[claim("data", storageClassName=k.ns)]
        )
    )
    k.settled("db", 2)
    k.logged("db-1", "db-1 end")
    k("scale statefulset db --replicas 0")
    k.settled("db", 0)
    assert [(c.metadata.name, c.status.phase) for c in k.list("pvc")] == [
        ("data-db-0", "Bound"),
        ("data-db-1", "Bound"),
    ]
    k("scale statefulset db --replicas 2")
    for name in ("db-0", "db-1"):
        assert k.logged(name, "end") == f"{name} {name} end\n"


def test_default_storage_class_provisions_and_reclaims(k):
    default = [
        c
        for c in k.list("storageclasses")
        if c.metadata.get("annotations", {}).get("storageclass.kubernetes.io/is-default-class") == "true"
    ]
    if not default:
        pytest.skip("needs a default StorageClass")
    k.apply(claim("data", "100Mi"))
    k.once(box("echo precious > /data/file", **AT_DATA), **using("data"))
    assert k.once(box("cat /data/file", **AT_DATA), **using("data")) == "precious"
    bound = k.get("pvc/data").spec
    assert bound.storageClassName == default[0].metadata.name
    k.later(f"delete pv {bound.volumeName} --wait=false")
    k("delete pods,pvc --all")
    if default[0].reclaimPolicy == "Delete":
        k.gone(f"pv/{bound.volumeName}")


@pytest.mark.parametrize("name", ["local-path", "standard"])
def test_claim_for_the_class_of_k3s_or_kind_gets_a_volume(k, name):
    if not k.exists("storageclass/local"):
        pytest.skip("needs the built-in provisioner")
    k.apply(claim("data", "100Mi", storageClassName=name))
    k.once(box("echo precious > /data/file", **AT_DATA), **using("data"))
    assert k.once(box("cat /data/file", **AT_DATA), **using("data")) == "precious"
