"""helm, kustomize, and the parts of kubectl that lean on the API server's finer points."""

import base64
import json

import yaml

from kube import SCALE, box, deployment, images, is_true, job, names, obj, pod, until

SIGNING_REQUEST = """\
-----BEGIN CERTIFICATE REQUEST-----
MIHnMIGOAgEAMCwxFDASBgNVBAMMC2FjY2VwdC11c2VyMRQwEgYDVQQKDAthY2Nl
cHQtdGVhbTBZMBMGByqGSM49AgEGCCqGSM49AwEHA0IABFDiGoqFGR0gDyIU7Rkx
UlX+3gdLX471XnGM8+zkS/gxqdXBLedb5FaKCvCAoih4Nli+opeEsLG47pYQ4zsk
Q0mgADAKBggqhkjOPQQDAgNIADBFAiEAik72LmMyAomJgWq6HHKgP64O08zGHd3k
Gip4phmzLOoCIHb2QF+HwXtXpjdTv+BCcBX4/SNv0GIwpTl0zxupFmco
-----END CERTIFICATE REQUEST-----
"""


def containers(k, name):
    return [c.name for c in k.get(f"deployment/{name}").spec.template.spec.containers]


def test_helm_install_upgrade_rollback_uninstall(k):
    def serves(version):
        k.rolled_out("deployment/shop")
        until(f"nginx {version}", lambda: version in k.fetch(f"http://{k.get('service/shop').spec.clusterIP}/"))

    wait = f"--wait --timeout {240 * SCALE:.0f}s"
    k.helm("create shop")
    k.helm(f"install shop ./shop --set image.tag=1.26 {wait}")
    assert k.get("deployment/shop").status.readyReplicas == 1
    serves("1.26")
    k.helm(f"upgrade shop ./shop --set image.tag=1.27,replicaCount=2 {wait}")
    serves("1.27")
    k.helm(f"rollback shop 1 {wait}")
    serves("1.26")
    assert [r["status"] for r in json.loads(k.helm("history shop -o json"))] == ["superseded", "superseded", "deployed"]
    k.helm(f"uninstall shop {wait}")
    k.gone("deployments,replicasets,services,secrets")
    assert json.loads(k.helm("list -o json")) == []


def test_kustomize_rolls_pods_when_generated_config_changes(k):
    app = deployment("web", 1, box("echo mode=$MODE; sleep 3600", envFrom=[{"configMapRef": {"name": "conf"}}]))
    (k.dir / "app.yaml").write_text(json.dumps(app))
    for mode in ("one", "two"):
        (k.dir / "kustomization.yaml").write_text(
            yaml.safe_dump(
                {
                    "resources": ["app.yaml"],
                    "namePrefix": "prod-",
                    "images": [{"name": "busybox", "newTag": "1.36"}],
                    "configMapGenerator": [{"name": "conf", "literals": [f"MODE={mode}"]}],
                }
            )
        )
        k("apply -k .")
        k.rolled_out("deployment/prod-web")
        assert images(k.settled("web", 1)) == ["busybox:1.36"]
        k.logged("deployment/prod-web", f"mode={mode}")


def test_apply_removes_what_it_set_and_keeps_what_others_set(k):
    k.apply(deployment("web", None, box(), box(name="extra")))
    k("scale deployment web --replicas 0")
    k("set env deployment/web -c main BY=hand")
    k.apply(deployment("web", None, box()))
    spec = k.get("deployment/web").spec
    assert spec.replicas == 0
    assert [(c.name, c.env) for c in spec.template.spec.containers] == [("main", [{"name": "BY", "value": "hand"}])]


def test_server_side_apply_tracks_owners_and_reports_conflicts(k):
    def as_(manager):
        return f"apply --server-side --field-manager {manager} -f -"

    k(as_("team"), stdin=[deployment("web", 0, box())])
    k(as_("mesh"), stdin=[deployment("web", None, box(name="proxy"))])
    assert sorted(containers(k, "web")) == ["main", "proxy"]
    complaint = k.refused(as_("mesh"), stdin=[deployment("web", 1, box(name="proxy"))])
    assert "conflict" in complaint and "team" in complaint and ".spec.replicas" in complaint
    k(as_("mesh") + " --force-conflicts", stdin=[deployment("web", 1, box(name="agent"))])
    assert sorted(containers(k, "web")) == ["agent", "main"]
    live = k.get("deployment/web --show-managed-fields")
    assert [m.manager for m in live.metadata.managedFields if "f:replicas" in m.fieldsV1.get("f:spec", {})] == ["mesh"]


def test_diff_and_dry_run_change_nothing(k):
    k.apply(deployment("web", 0))
    assert k("diff -f -", stdin=[deployment("web", 0)]) == ""
    result = k.run("diff -f -", stdin=[deployment("web", 5)])
    assert result.returncode == 1 and "-  replicas: 0\n+  replicas: 5" in result.stdout
    assert "revisionHistoryLimit: 10" in k("apply --dry-run=server -o yaml -f -", stdin=[deployment("other", 1)])
    k("delete deployment web --dry-run=server")
    assert [(d.metadata.name, d.spec.replicas) for d in k.list("deployments")] == [("web", 0)]


def test_apply_prune_removes_only_what_left_the_set(k):
    def config(name):
        return obj("ConfigMap", name, {"labels": {"set": "mine"}})

    prune = "apply --prune -l set=mine --prune-allowlist core/v1/ConfigMap -f -"
    k("create -f -", stdin=[config("not-applied")])
    k(prune, stdin=[config("kept"), config("dropped")])
    assert "configmap/dropped pruned" in k(prune, stdin=[config("kept")])
    assert names(k.list("configmaps -l set=mine")) == ["kept", "not-applied"]


def test_explain_and_discovery(k):
    assert "maxSurge" in k("explain deployment.spec.strategy.rollingUpdate")
    assert "IfNotPresent" in k("explain pod.spec.containers.imagePullPolicy")
    assert ["deployments", "deploy", "apps/v1", "true", "Deployment"] in [
        r.split() for r in k("api-resources").splitlines()
    ]
    server = json.loads(k("version -o json"))["serverVersion"]
    assert server["major"] == "1" and int(server["minor"].rstrip("+")) >= 34


def test_auth_can_i_follows_role_bindings(k):
    def can(what):
        return k.run(f"auth can-i {what} --as dev").stdout.strip()

    assert can("list pods") == "no"
    k("create rolebinding dev --clusterrole view --user dev")
    until("the binding to apply", lambda: can("list pods") == "yes")
    assert [can(w) for w in ("delete pods", "get secrets", "list pods -n default", "list nodes")] == ["no"] * 4
    k("get pods --as dev")
    assert "forbidden" in k.refused("create -f - --as dev", stdin=[pod("p")])


def test_kubeconfig_for_a_service_account_carries_only_its_rights(k):
    def login(token):
        (k.dir / "config").write_text(
            json.dumps(
                {
                    "apiVersion": "v1",
                    "kind": "Config",
                    "current-context": "ci",
                    "clusters": [{"name": "lab", "cluster": cluster}],
                    "users": [{"name": "ci", "user": {"token": token}}],
                    "contexts": [{"name": "ci", "context": {"cluster": "lab", "user": "ci"}}],
                }
            )
        )

    cluster = json.loads(k("config view --minify --flatten -o jsonpath-as-json={.clusters[0].cluster}"))[0]
    k("create serviceaccount ci")
    k(f"create rolebinding ci --clusterrole edit --serviceaccount {k.ns}:ci")
    login(k("create token ci").strip())
    assert f"system:serviceaccount:{k.ns}:ci" in k("--kubeconfig config auth whoami")
    until("the binding to apply", lambda: k("--kubeconfig config create configmap made-by-ci"))
    assert "forbidden" in k.refused("--kubeconfig config get nodes")
    login("mistyped")
    assert "logged in" in k.refused("--kubeconfig config get configmaps")


def test_certificate_is_issued_once_approved(k):
    k.apply_global(
        obj(
            "CertificateSigningRequest",
            k.ns,
            spec={
                "request": base64.b64encode(SIGNING_REQUEST.encode()).decode(),
                "expirationSeconds": 600,
                "signerName": "kubernetes.io/kube-apiserver-client",
                "usages": ["client auth"],
            },
        )
    )
    assert "Pending" in k(f"get csr {k.ns}")
    k(f"certificate approve {k.ns}")
    issued = k.wait(f"csr/{k.ns}", "signed", lambda r: r.status.certificate)
    assert base64.b64decode(issued.status.certificate).startswith(b"-----BEGIN CERTIFICATE-----")


def test_only_one_of_two_candidates_takes_a_lease(k):
    k.apply(obj("Lease", "leader", spec={"holderIdentity": "old", "leaseDurationSeconds": 15}))
    seen = k.get("lease/leader")
    first, second = ({**seen, "spec": {**seen.spec, "holderIdentity": who}} for who in ("first", "second"))
    k("replace -f -", stdin=[first])
    assert "conflict" in k.refused("replace -f -", stdin=[second])
    assert k.get("lease/leader").spec.holderIdentity == "first"


def test_wait_for_creation_conditions_fields_and_deletion(k):
    limit = f"--timeout {120 * SCALE:.0f}s"
    early = k.start(f"wait --for create job/task {limit}")
    k.apply(job("task", box("sleep 2")), pod("app"))
    until("wait --for create", lambda: early.process.poll() == 0)
    k(f"wait --for condition=Complete job/task {limit}")
    k(f"wait --for jsonpath={{.status.phase}}=Running pod/app {limit}")
    assert "timed out" in k.refused("wait --for condition=Failed job/task --timeout 2s")
    k("delete pod app --wait=false")
    k(f"wait --for delete pod/app {limit}")
    assert not k.exists("pod/app")


def test_custom_resources(k):
    def widget(name, **spec):
        return {"apiVersion": f"{group}/v1", "kind": "Widget", "metadata": {"name": name}, "spec": spec}

    group = f"{k.ns}.accept.example"
    widgets = f"widgets.{group}"
    schema = {
        "type": "object",
        "properties": {
            "spec": {
                "type": "object",
                "required": ["size"],
                "properties": {
                    "size": {"type": "integer", "minimum": 1},
                    "color": {"type": "string", "default": "grey"},
                },
            },
            "status": {"type": "object", "properties": {"phase": {"type": "string"}}},
        },
    }
    k.apply_global(
        obj(
            "CustomResourceDefinition",
            widgets,
            spec={
                "group": group,
                "scope": "Namespaced",
                "names": {"plural": "widgets", "kind": "Widget"},
                "versions": [
                    {
                        "name": "v1",
                        "served": True,
                        "storage": True,
                        "schema": {"openAPIV3Schema": schema},
                        "subresources": {"status": {}},
                        "additionalPrinterColumns": [{"name": "Color", "type": "string", "jsonPath": ".spec.color"}],
                    }
                ],
            },
        )
    )
    k.wait(f"crd/{widgets}", "Established", lambda c: is_true(c, "Established"))
    until("the new kind to be served", lambda: k.apply(widget("one", size=3)))
    assert k(f"get {widgets}").split() == ["NAME", "COLOR", "one", "grey"]
    assert "spec.size" in k.refused("create -f -", stdin=[widget("bad", size=0)])
    k.patch(f"{widgets}/one --subresource=status", {"status": {"phase": "Built"}})
    k.patch(f"{widgets}/one", {"spec": {"size": 4}, "status": {"phase": "Ignored"}})
    one = k.get(f"{widgets}/one")
    assert (one.spec.size, one.status.phase, one.metadata.generation) == (4, "Built", 2)
    until("kubectl explain to know it", lambda: "color" in k(f"explain widgets.spec --api-version {group}/v1"))
    owner = {"apiVersion": one.apiVersion, "kind": "Widget", "name": "one", "uid": one.metadata.uid}
    k.apply(obj("ConfigMap", "part", {"ownerReferences": [owner]}))
    k(f"delete {widgets} one")
    k.gone("configmap/part")
    k(f"delete crd {widgets}")
    until("the kind to be withdrawn", lambda: k.run(f"get --raw /apis/{group}/v1/widgets").returncode)
