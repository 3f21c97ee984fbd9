"""`troupe rewind` puts an object, or a whole namespace, back as it was. Only Troupe can run these."""

import base64
import json

from cli import output, revision, troupe
from kube import IDLE, SCALE, box, claim, deployment, images, job, mount, nginx, obj, service, stays, uids, workload


def test_the_last_change_is_undone(k):
    k.apply(deployment("web", 2, nginx("1.26")))
    k.rolled_out("deployment/web")
    k("set image deployment/web main=nginx:no-such-tag")
    output(k, "rewind deployment/web --yes")
    k.settled("web", 2, lambda p: images([p]) == ["nginx:1.26"])


def test_a_rewind_can_be_rewound(k):
    k("create configmap dial --from-literal v=one")
    k.patch("configmap/dial", {"data": {"v": "two"}})
    output(k, "rewind configmap/dial --yes")
    assert k.get("configmap/dial").data.v == "one"
    output(k, "rewind configmap/dial --yes")
    assert k.get("configmap/dial").data.v == "two"


def test_nothing_is_written_without_consent(k):
    k("create configmap dial --from-literal v=one")
    k.patch("configmap/dial", {"data": {"v": "two"}})
    shown = output(k, "rewind configmap/dial --dry-run")
    assert "one" in shown and "two" in shown
    assert troupe(k, "rewind configmap/dial").returncode, "with no terminal and no --yes it must refuse"
    assert k.get("configmap/dial").data.v == "two"


def test_a_secret_comes_back_and_is_never_shown(k):
    k("create secret generic vault --from-literal k=opensesame99")
    k("delete secret vault")
    shown = output(k, "rewind secret/vault --dry-run") + output(k, "rewind secret/vault --yes")
    encoded = base64.b64encode(b"opensesame99").decode()
    assert k.get("secret/vault").data.k == encoded
    shown += output(k, "history secret/vault")
    assert "opensesame99" not in shown and encoded not in shown


def test_a_namespace_returns_to_a_revision_and_what_did_not_change_is_left_alone(k):
    k.apply(deployment("steady", 1), obj("ConfigMap", "edited", data={"v": "old"}), obj("ConfigMap", "removed"))
    steady = uids(k.settled("steady", 1))
    before = revision(k)
    k.patch("configmap/edited", {"data": {"v": "new", "extra": "x"}})
    k("delete configmap removed")
    k.apply(deployment("added", 1))
    output(k, f"rewind namespace/{k.ns} --revision {before} --yes")
    assert k.get("configmap/edited").data == {"v": "old"}
    assert k.exists("configmap/removed")
    k.gone("deployment/added")
    assert uids(k.pods("steady")) == steady


def test_a_deleted_namespace_comes_back_with_its_secrets_addresses_and_data(k):
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    secret = [{"name": "WORD", "valueFrom": {"secretKeyRef": {"name": "vault", "key": "k"}}}]
    keeper = box(
        f"echo word=$WORD note=$(cat /data/note); echo kept > /data/note; echo written; {IDLE}",
        env=secret,
        volumeMounts=[mount("data", "/data")],
    )
    k.apply(
        obj("Secret", "vault", stringData={"k": "sesame"}),
        claim("data"),
        service("db"),
        deployment("db", 1, keeper, pods={"volumes": volumes}),
        job("migrate", box("true")),
    )
    k.logged("deployment/db", "written")
    k.finished("migrate")
    address, volume = k.get("service/db").spec.clusterIP, k.get("pvc/data").spec.volumeName
    k(f"delete namespace {k.ns}")
    k.gone(f"pv/{volume}")

    output(k, f"rewind namespace/{k.ns} --yes")
    k.logged("deployment/db", "word=sesame note=kept")
    assert k.get("service/db").spec.clusterIP == address
    stays("a Job that had finished is not run again", lambda: not k.events("migrate", "SuccessfulCreate"))


def test_a_claim_that_a_controller_owns_comes_back_with_its_data_and_its_owner(k):
    k("create configmap cluster")
    owner = {"apiVersion": "v1", "kind": "ConfigMap", "name": "cluster", "controller": True}
    owners = [{**owner, "uid": k.get("configmap/cluster").metadata.uid}]
    claims = [{**claim(name), "metadata": {"name": name, "ownerReferences": owners}} for name in ("data", "unused")]
    script = f"echo row >> /data/rows; echo rows $(cat /data/rows); {IDLE}"
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    k.apply(*claims, deployment("db", 1, box(script, volumeMounts=[mount("data", "/data")]), pods={"volumes": volumes}))
    k.logged("deployment/db", "rows row")
    k(f"delete namespace {k.ns}")

    shown = output(k, f"rewind namespace/{k.ns} --yes")
    assert "! PersistentVolumeClaim unused is left to its controller" in shown
    k.logged("deployment/db", "rows row row")
    assert k.get("pvc/data").metadata.ownerReferences == [{**owner, "uid": k.get("configmap/cluster").metadata.uid}]


def test_it_needs_the_rights_for_every_write_and_else_makes_none(k):
    k("create role maps --verb=* --resource=configmaps")
    k("create role look --verb=get,list --resource=*.*")
    k("create rolebinding maps --role=maps --user=limited")
    k("create rolebinding look --role=look --user=limited")
    k.apply(obj("ConfigMap", "dial", data={"v": "one"}), deployment("web", 0))
    before = revision(k)
    k.patch("configmap/dial", {"data": {"v": "two"}})
    k("scale deployment/web --replicas 1")
    result = troupe(k, f"rewind namespace/{k.ns} --revision {before} --yes --as limited")
    assert result.returncode == 1 and "deployment" in result.stderr.lower()
    assert k.get("configmap/dial").data.v == "two"
    output(k, f"rewind configmap/dial --revision {before} --yes --as limited")
    assert k.get("configmap/dial").data.v == "one"


def test_a_helm_release_with_a_database_comes_back_and_can_be_upgraded(k):
    script = f"echo {{{{ .Values.tag }}}}:$WORD >> /data/rows; echo rows $(cat /data/rows); {IDLE}"
    database = box(script, envFrom=[{"secretRef": {"name": "login"}}], volumeMounts=[mount("data", "/data")])
    claims = [{"metadata": {"name": "data"}, "spec": claim("data")["spec"]}]
    templates = k.dir / "db/templates"
    templates.mkdir(parents=True)
    (k.dir / "db/Chart.yaml").write_text("{apiVersion: v2, name: db, version: 1.0.0}")
    (templates / "set.yaml").write_text(
        json.dumps(workload("StatefulSet", "db", 1, database, volumeClaimTemplates=claims))
    )
    (templates / "login.yaml").write_text(json.dumps(obj("Secret", "login", stringData={"WORD": "sesame"})))
    wait = f"--wait --timeout {240 * SCALE:.0f}s"
    k.helm(f"install db ./db --set tag=one {wait}")
    k.logged("db-0", "rows one:sesame")
    k(f"delete namespace {k.ns}")

    output(k, f"rewind namespace/{k.ns} --yes")
    k.logged("db-0", "rows one:sesame one:sesame")
    k.helm(f"upgrade db ./db --set tag=two {wait}")
    k.logged("db-0", "rows one:sesame one:sesame two:sesame")
    assert [r["status"] for r in json.loads(k.helm("history db -o json"))] == ["superseded", "deployed"]
