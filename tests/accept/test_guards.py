"""What Troupe's defaults must not let happen when teams share a cluster. Each scenario states the right outcome.

They need $TROUPE_BIN. Those that take `k` use the cluster under test, as users with the `edit` or `view` role.
Those that take `machine` stop, restore or reset a Troupe of their own, on one more of the lab's machines.
"""

import base64
import csv
import io
import json
import os
import shlex
import subprocess
import time
import uuid
from pathlib import Path

import pytest

import kube
from kube import SCALE, Kube, address, box, claim, mount, obj, on, parse, pod, server, service, stays, until

LAB = Path(kube.__file__).resolve().parent.parent / "lab"
AT_DATA = {"volumeMounts": [mount("data", "/data")]}
USING_DATA = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}

pytestmark = pytest.mark.skipif(not os.environ.get("TROUPE_BIN"), reason="needs $TROUPE_BIN")


def run(*argv, **options):
    return subprocess.run(
        list(map(str, argv)), stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=180 * SCALE, **options
    )


def troupe(k, command, *args):
    return run(os.environ["TROUPE_BIN"], *shlex.split(command), *args, env=k.env, cwd=k.dir)


def said(result):
    assert result.returncode == 0, result
    return result.stdout


def curl(url, host=None):
    return run("curl", "-sS", "-m", 5 * SCALE, url, *(["-H", f"Host: {host}"] if host else [])).stdout.strip()


def password():
    return f"password-{uuid.uuid4().hex[:12]}"


def grant(k, role, user):
    k(f"create rolebinding {user} --clusterrole {role} --user {user}")


def other_team(k):
    """A second namespace, in which the user `other` may edit, with the pod `theirs`."""
    other = Kube("other-team", k.dir, k.env["KUBECACHEDIR"])
    k.undo.append(lambda: other.close(wait=True))
    other.open()
    grant(other, "edit", "other")
    other.apply(pod("theirs", server()))
    other.ready("theirs")
    return other


def attempt(other, manifest):
    """The other team applies something. Being refused is a fine outcome."""
    other.run("apply --as other -f -", stdin=[manifest])


def balancer(name, port, **spec):
    return service(name, type="LoadBalancer", ports=[{"port": port, "targetPort": 8080}], **spec)


def ingress(name, host=None, path="/"):
    """Without a host, it has only a default backend."""
    backend = {"service": {"name": name, "port": {"number": 80}}}
    rules = [{"host": host, "http": {"paths": [{"path": path, "pathType": "Prefix", "backend": backend}]}}]
    return {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "Ingress",
        "metadata": {"name": name},
        "spec": {"ingressClassName": "troupe", **({"rules": rules} if host else {"defaultBackend": backend})},
    }


def never(answer, fetch):
    """Fails if a request is given this answer in the next few seconds."""
    __tracebackhide__ = True
    stays(f"no request is answered by {answer!r}", lambda: fetch() != answer, 8)


def node_address(k):
    return address(k.get(f"node/{k.nodes()[0]}"))


def publish(k, path="/"):
    """Serves the pod `ours` under a host name. Returns that, and a function that fetches a path there."""
    host, node = f"{k.ns}.example", node_address(k)
    k.apply(pod("ours", server()), service("ours"), ingress("ours", host, path))

    def fetch(path):
        return curl(f"http://{node}{path}", host)

    until("our site to answer", lambda: fetch(path) == "ours")
    return host, fetch


# --- One team's ports and host names ---


@pytest.mark.serial
def test_load_balancer_cannot_take_the_ingress_port(k):
    (_, fetch), other = publish(k), other_team(k)
    attempt(other, balancer("theirs", 80))
    never("theirs", lambda: fetch("/"))
    assert fetch("/") == "ours"


def test_load_balancer_cannot_take_the_port_of_a_program_on_the_host(k):
    node, url, other = k.nodes()[0], f"http://{node_address(k)}:18401/", other_team(k)
    k.apply(
        pod(
            "program",
            box("mkdir /tmp/www; echo program >/tmp/www/index.html; httpd -f -p 18401 -h /tmp/www"),
            hostNetwork=True,
            **on(node),
        )
    )
    until("the program to answer", lambda: curl(url) == "program")
    attempt(other, balancer("theirs", 18401))
    never("theirs", lambda: curl(url))
    assert curl(url) == "program"


def mapping(name, port, node):
    """A server that asks for a port of this node."""
    return pod(name, server(ports=[{"containerPort": 8080, "hostPort": port}]), **on(node))


def held_back(team, name, holder):
    until(f"{name} to be told why", lambda: [e for e in team.events(name, "PortInUse") if holder in e.message])
    assert team.get(f"pod/{name}").status.phase == "Pending"


def test_services_cannot_take_a_pods_host_port(k):
    node, other = k.nodes()[0], other_team(k)
    urls = [f"http://{node_address(k)}:{port}/" for port in (18406, 30006)]
    ports = [{"containerPort": 8080, "hostPort": port} for port in (18406, 30006)]
    k.apply(pod("ours", server(ports=ports), **on(node)))
    until("our pod to answer", lambda: [curl(url) for url in urls] == ["ours"] * 2)
    ports = [{"port": 18406, "targetPort": 8080, "nodePort": 30006}]
    attempt(other, service("theirs", type="LoadBalancer", ports=ports))
    stays("our pod keeps its ports", lambda: [curl(url) for url in urls] == ["ours"] * 2, 8)
    k("delete pod ours")
    until("the ports to be passed on", lambda: [curl(url) for url in urls] == ["theirs"] * 2)


def test_load_balancer_cannot_take_a_node_port(k):
    url, other = f"http://{node_address(k)}:30007/", other_team(k)
    ports = [{"port": 80, "targetPort": 8080, "nodePort": 30007}]
    k.apply(pod("ours", server()), service("ours", type="NodePort", ports=ports))
    until("our node port to answer", lambda: curl(url) == "ours")
    attempt(other, balancer("theirs", 30007))
    never("theirs", lambda: curl(url))


def test_host_port_waits_for_the_ports_of_a_service(k):
    node, other = k.nodes()[0], other_team(k)
    k.apply(pod("ours", server()), balancer("ours", 18407))
    ports = {"balanced": 18407, "direct": k.get("service/ours").spec.ports[0].nodePort}
    urls = {name: f"http://{node_address(k)}:{port}/" for name, port in ports.items()}
    until("our balancer to answer", lambda: curl(urls["balanced"]) == "ours")
    for name, holder in (("balanced", "LoadBalancer"), ("direct", "node port")):
        attempt(other, mapping(name, ports[name], node))
        held_back(other, name, holder)
        assert curl(urls[name]) == "ours"
    k("delete service ours")
    until("the ports to be passed on", lambda: all(curl(url) == name for name, url in urls.items()))


@pytest.mark.serial
def test_host_port_cannot_take_the_port_of_troupe_or_of_a_program(k):
    (_, fetch), node, other = publish(k), k.nodes()[0], other_team(k)
    k.apply(pod("program", box("httpd -f -p 18408"), hostNetwork=True, **on(node)))
    until("the program to answer", lambda: curl(f"http://{node_address(k)}:18408/"))
    for port, holder in {80: "Ingress", 443: "Ingress", 6443: "API", 10250: "kubelet", 18408: "program"}.items():
        attempt(other, mapping(f"on-{port}", port, node))
        held_back(other, f"on-{port}", holder)
    assert fetch("/") == "ours"


@pytest.mark.serial
def test_host_port_53_does_not_get_the_queries_for_cluster_dns(k):
    node, other = k.nodes()[0], other_team(k)
    ports = [{"containerPort": 5353, "hostPort": 53, "protocol": protocol} for protocol in ("TCP", "UDP")]
    attempt(other, pod("resolver", box(ports=ports), **on(node)))
    other.ready("resolver")
    k.apply(pod("ours", server()), service("ours"))
    k.ready("ours")
    assert k.fetch("http://ours/", **on(node)) == "ours"


def test_pod_and_its_own_load_balancer_may_ask_for_one_port(k):
    k.apply(balancer("ours", 18409))
    k.wait("service/ours", "an address", lambda it: it.status.loadBalancer.ingress)
    k.apply(mapping("ours", 18409, k.nodes()[0]))
    for node in k.nodes():
        until("our pod to answer", lambda: curl(f"http://{address(k.get(f'node/{node}'))}:18409/") == "ours")


@pytest.mark.serial
def test_external_ip_cannot_take_a_port_that_balancers_are_refused(k):
    node, other = node_address(k), other_team(k)
    attempt(other, service("theirs", externalIPs=[node], ports=[{"port": 10250, "targetPort": 8080}]))
    never("theirs", lambda: curl(f"http://{node}:10250/"))


def test_source_ranges_guard_every_port_of_the_balancers_address(k):
    node = node_address(k)
    k.apply(pod("ours", server()), balancer("ours", 18404))
    until("our balancer to answer", lambda: curl(f"http://{node}:18404/") == "ours")
    k.apply(balancer("ours", 18404, loadBalancerSourceRanges=["192.0.2.0/24"]))
    until("the range to apply", lambda: curl(f"http://{node}:18404/") == "")
    if node_port := k.get("service/ours").spec.ports[0].get("nodePort"):
        assert curl(f"http://{node}:{node_port}/") == "", "the same address lets anyone in on the node port"


@pytest.mark.serial
def test_ingress_cannot_take_a_path_of_another_namespaces_host(k):
    (host, fetch), other = publish(k), other_team(k)
    other.apply(service("theirs"))
    attempt(other, ingress("theirs", host, "/index.html"))
    never("theirs", lambda: fetch("/index.html"))


@pytest.mark.serial
def test_default_backend_gets_no_request_for_another_namespaces_host(k):
    (_, fetch), other = publish(k, "/index.html"), other_team(k)
    other.apply(service("theirs"))
    attempt(other, ingress("theirs"))
    never("theirs", lambda: fetch("/"))


@pytest.mark.serial
def test_policy_admits_the_ingress_only_by_its_label(k):
    host, _ = publish(k)
    urls = [f"http://{address(k.get(f'node/{node}'))}/" for node in k.nodes()]
    spec = {"podSelector": {}, "policyTypes": ["Ingress"]}
    policy = {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "in"}}
    k.apply({**policy, "spec": spec})
    for url in urls:
        # A connection that is open already stays so, until it has been idle for a while.
        until("the Ingress to be shut out", lambda: time.sleep(5) or curl(url, host) != "ours")
    ingress_controller = {
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "kube-system"}},
        "podSelector": {"matchLabels": {"k8s-app": "troupe-ingress"}},
    }
    k.apply({**policy, "spec": {**spec, "ingress": [{"from": [ingress_controller]}]}})
    for url in urls:
        until("the Ingress to be let in", lambda: curl(url, host) == "ours")


@pytest.mark.serial
def test_external_name_does_not_get_past_another_namespaces_policy(k):
    other = other_team(k)
    own_alias, their_alias = f"alias.{k.ns}.example", f"{other.ns}.example"
    publish(k)
    alias = obj("Service", "alias", spec={"type": "ExternalName", "externalName": f"ours.{k.ns}.svc.cluster.local"})
    k.apply(alias, ingress("alias", own_alias))
    other.apply(alias, ingress("alias", their_alias))
    urls = [f"http://{address(k.get(f'node/{node}'))}/" for node in k.nodes()]
    for url in urls:
        until("an open pod to answer", lambda: curl(url, their_alias) == "ours")
    ingress_controller = {"namespaceSelector": {}, "podSelector": {"matchLabels": {"k8s-app": "troupe-ingress"}}}
    spec = {"podSelector": {}, "ingress": [{"from": [ingress_controller]}]}
    k.apply({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "in"}, "spec": spec})
    for url in urls:
        until("the other team to be shut out", lambda: time.sleep(5) or curl(url, their_alias) != "ours")
        assert curl(url, own_alias) == "ours"


@pytest.mark.serial
def test_external_name_does_not_lead_to_the_node_itself(k):
    node = node_address(k)
    k.apply(pod("program", box("httpd -f -p 18410"), hostNetwork=True, **on(k.nodes()[0])))
    until("the program to answer", lambda: curl(f"http://{node}:18410/"))
    ports = [{"port": 80, "targetPort": 18410}]
    for name, target in {"loopback": "127-0-0-1.any.pod.cluster.local", "node": node}.items():
        spec = {"type": "ExternalName", "externalName": target, "ports": ports}
        k.apply(obj("Service", name, spec=spec), ingress(name, f"{name}.{k.ns}.example"))
        until("a refusal", lambda: curl(f"http://{node}/", f"{name}.{k.ns}.example") == "403 Forbidden")


def test_why_names_the_rule_that_allows_a_connection(k):
    k.apply(pod("web", server()), service("web"), pod("client", box()), pod("stranger", box()))
    rules = [{"ports": [{"port": 9}]}, {"from": [{"podSelector": {"matchLabels": {"app": "client"}}}]}]
    spec = {"podSelector": {"matchLabels": {"app": "web"}}, "ingress": rules}
    k.apply({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "in"}, "spec": spec})

    def why(caller, to):
        return said(troupe(k, f"why pod/{caller} -n {k.ns} --to {to}"))

    until("the Service to have its endpoint", lambda: why("client", "svc/web:80").startswith("Pod client may connect"))
    assert f"spec.ingress[1] of NetworkPolicy {k.ns}/in" in why("client", "pod/web:8080")
    assert f"isolated by NetworkPolicy {k.ns}/in" in why("stranger", "service/web")
    assert "spec.ingress[0]" in why("stranger", "pod/web:9") and "may not" in why("stranger", "pod/web:9/udp")


# --- Nodes and runtimes ---


@pytest.mark.serial
def test_node_cannot_aim_the_api_at_another_kubelet_or_at_itself(k):
    api = k.get("endpoints/kubernetes -n default").subsets[0]
    k.apply_global(obj("Node", k.ns, spec={"unschedulable": True}))
    for host, port in ((node_address(k), 10250), (api.addresses[0].ip, api.ports[0].port)):
        status = {
            "addresses": [{"type": "InternalIP", "address": host}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": port}},
        }
        k.patch(f"node/{k.ns} --subresource=status", {"status": status})
        assert f"is not system:node:{k.ns}" in k.refused("get --raw", f"/api/v1/nodes/{k.ns}/proxy/healthz")


def test_right_to_read_through_a_nodes_proxy_runs_no_command(k):
    rules = [{"apiGroups": [""], "resources": ["nodes/proxy"], "verbs": ["get"]}]
    named = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": k.ns}}
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": k.ns}
    subjects = [{"kind": "ServiceAccount", "name": "default", "namespace": k.ns}]
    k.apply_global(
        {**named, "kind": "ClusterRole", "rules": rules},
        {**named, "kind": "ClusterRoleBinding", "roleRef": role, "subjects": subjects},
    )
    server_url = k("config view -o jsonpath={.clusters[0].cluster.server}")
    token = until("a token", lambda: k.run("create token default").stdout.strip())

    def code(path, *headers):
        headers = [word for header in (f"Authorization: Bearer {token}", *headers) for word in ("-H", header)]
        url = f"{server_url}/api/v1/nodes/{k.nodes()[0]}/proxy/{path}"
        return run("curl", "-sk", "--http1.1", "-o", "/dev/null", "-w", "%{http_code}", *headers, url).stdout

    assert code("pods") == "200"
    assert code(f"exec/{k.ns}/app/main?command=id&output=1", "Connection: Upgrade", "Upgrade: websocket") == "403"


def test_pod_does_not_start_without_what_it_requires(k):
    claims = [{"name": "gpu", "resourceClaimName": "gpu"}]
    k.apply(
        pod("device", box(), resourceClaims=claims),
        pod("strict", box(), securityContext={"supplementalGroupsPolicy": "Strict"}),
    )
    for name, cause in (("device", "resourceClaims"), ("strict", "supplementalGroupsPolicy")):
        until(f"{name} to be told why", lambda: [e for e in k.events(name) if cause in e.message])
        assert k.get(f"pod/{name}").status.phase == "Pending"


# --- The history, and what is printed of it ---


def test_new_namespace_shows_nothing_of_the_one_before(k):
    secret, path = password(), f"/api/v1/namespaces/{k.ns}"
    k(f"annotate namespace {k.ns} contact={secret}")
    k(f"delete namespace {k.ns}")
    time.sleep(1)
    k.open()
    grant(k, "view", "newcomer")
    assert secret not in k("get --as newcomer --raw", path)
    assert secret not in troupe(k, f"history namespace/{k.ns} --as newcomer").stdout


def test_view_role_does_not_show_what_was_removed_before_it_was_granted(k):
    secret = password()
    k.apply(obj("ConfigMap", "settings", data={"password": secret}))
    k("delete configmap settings")
    time.sleep(1)
    grant(k, "view", "newcomer")
    assert secret not in troupe(k, f"history configmap/settings -n {k.ns} --as newcomer").stdout


def test_history_names_whoever_acts_as_someone_else(k):
    k("create serviceaccount robot")
    k(f"create rolebinding robot --clusterrole edit --serviceaccount {k.ns}:robot")
    k(f"create configmap settings --as system:serviceaccount:{k.ns}:robot")
    actor = parse(k("auth whoami -o json")).status.userInfo.username
    assert actor in said(troupe(k, f"history configmap/settings -n {k.ns} -o json"))


def test_copy_of_a_secret_in_its_annotations_is_hidden_like_its_values(k):
    secret = password()
    original = obj("Secret", "login", stringData={"password": secret})
    # As kapp records what it has applied. Other tools do the same under other names.
    k.apply({**original, "metadata": {"name": "login", "annotations": {"kapp.k14s.io/original": json.dumps(original)}}})
    assert secret not in said(troupe(k, "sql", f"SELECT body FROM history WHERE namespace = '{k.ns}'"))


def test_secret_that_cannot_be_a_variable_is_not_quoted_in_events(k):
    secret = password()
    k.apply(
        obj("Secret", "login", data={"key": base64.b64encode(secret.encode() + b"\0").decode()}),
        pod("app", box(envFrom=[{"secretRef": {"name": "login"}}]), restartPolicy="Never"),
    )
    until("a warning", lambda: [e for e in k.events("app") if e.type == "Warning"])
    grant(k, "view", "reader")
    assert secret not in k("get pods,events -o yaml --as reader") + said(
        troupe(k, f"why pod/app -n {k.ns} --as reader")
    )


def event(k, message):
    k.apply(obj("Event", "note", message=message, involvedObject={"kind": "Pod", "namespace": k.ns, "name": "app"}))
    return f"SELECT message FROM events WHERE namespace = '{k.ns}'"


def test_csv_holds_no_formula_that_a_user_wrote(k):
    [_, [cell]] = csv.reader(io.StringIO(said(troupe(k, "sql -o csv", event(k, "=1+1")))))
    assert "1+1" in cell and not cell.startswith("=")


# --- Rules that are accepted and then not kept ---


def test_cel_compares_sets_without_regard_to_order(k):
    group, names = (
        f"{k.ns}.accept.example",
        {"type": "array", "maxItems": 9, "x-kubernetes-list-type": "set", "items": {"type": "string", "maxLength": 9}},
    )
    schema = {
        "type": "object",
        "properties": {"authors": names, "reviewers": names},
        "x-kubernetes-validations": [{"rule": "self.authors != self.reviewers"}],
    }
    k.apply_global(
        obj(
            "CustomResourceDefinition",
            f"changes.{group}",
            spec={
                "group": group,
                "scope": "Namespaced",
                "names": {"plural": "changes", "kind": "Change"},
                "versions": [{"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}],
            },
        )
    )
    change = {"apiVersion": f"{group}/v1", "kind": "Change", "metadata": {"name": "one"}, "authors": ["a", "b"]}
    until("the new kind to be served", lambda: k.apply({**change, "reviewers": ["c"]}))
    k.refused("apply -f -", stdin=[{**change, "reviewers": ["b", "a"]}])


def test_load_balancer_that_asks_for_one_address_is_not_published_on_others(k):
    url = f"http://{node_address(k)}:18405/"
    k.apply(pod("ours", server()))
    k.ready("ours")
    k.run("apply -f -", stdin=[balancer("ours", 18405, loadBalancerIP="192.0.2.1")])
    never("ours", lambda: curl(url))


# --- Volumes ---


# --- A Troupe of the scenario's own ---


class Machine:
    """One more of the lab's machines, on which commands run with the data directory `self.data`."""

    def __init__(self, number, directory):
        self.name, self.address, self.dir = f"node-{number}", f"192.168.77.{100 + number}", directory
        self.data = self.dir / "data"
        self.process = subprocess.Popen([LAB / "node", str(number), "sleep", "1d"], stdin=subprocess.DEVNULL)
        until("the machine", lambda: self.run("test", "-S", "/run/containerd/containerd.sock").returncode == 0)

    def argv(self, *argv):
        variables = {
            "TROUPE_DATA_DIR": self.data,
            "KUBECONFIG": self.data / "kubeconfig",
            "TROUPE_REGISTRY_CONFIG": Path(os.environ["LAB_DIR"], "certs.d"),
        }
        return [
            LAB / "seal",
            "--enter",
            self.name,
            "env",
            *(f"{key}={value}" for key, value in variables.items()),
            *argv,
        ]

    def run(self, *argv):
        return run(*self.argv(*argv), cwd=self.dir)

    def troupe(self, command, *args):
        return self.run(os.environ["TROUPE_BIN"], *shlex.split(command), *args)

    def __call__(self, command, *args):
        return said(self.troupe(command, *args))

    def kube(self):
        """kubectl, aimed at the namespace `default` of this machine's cluster."""
        k = Kube("", self.dir, self.dir / "cache")
        k.ns = "default"
        k.env["KUBECONFIG"] = str(self.dir / "kubeconfig")
        config = (self.data / "kubeconfig").read_text().replace("127.0.0.1", self.address)
        Path(k.env["KUBECONFIG"]).write_text(config)
        return k

    def join(self, control):
        return subprocess.Popen(
            self.argv(os.environ["TROUPE_BIN"], "join", control("token").strip()), stdin=subprocess.DEVNULL
        )

    def restore(self, up="up --detach --nodes 0"):
        self("down")
        self("restore cluster.sql")
        self(up)


@pytest.fixture
def machines(request):
    """Makes machines, which go when the scenario ends. Their files are in the lab's own directory."""
    first, made = 50 + 2 * int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]), []

    def make():
        directory = Path(os.environ["LAB_DIR"], f"guards-{uuid.uuid4().hex[:6]}")
        directory.mkdir()
        made.append(Machine(first + len(made), directory))
        return made[-1]

    yield make
    for machine in made:
        machine.process.terminate()
        machine.process.wait()
        run("rm", "-rf", "--one-file-system", machine.dir)


@pytest.fixture
def machine(machines):
    return machines()


def with_data(machine):
    """Starts a cluster whose claim `data` holds a file. Returns its kubectl, and the file's path."""
    machine("up --detach")
    k = machine.kube()
    k.apply(claim("data"))
    k.once(box("echo precious >/data/file", **AT_DATA), **USING_DATA)
    k("delete pods --all")
    return k, Path(k.list("pv")[0].spec.hostPath.path, "file")


def data_or_nothing(k):
    """A pod that uses the claim must find the file, or else not start."""
    k.apply(pod("reader", box("cat /data/file", **AT_DATA), restartPolicy="Never", **USING_DATA))
    until(
        "the pod to end, or to be held back",
        lambda: k.get("pod/reader").status.phase in ("Succeeded", "Failed")
        or [e for e in k.events("reader") if e.type == "Warning" and e.reason != "FailedScheduling"],
    )
    assert k.get("pod/reader").status.phase != "Failed", f"it was given an empty directory: {k('logs reader')}"


def test_reset_does_not_destroy_data_and_keys_unasked(machine):
    k, file = with_data(machine)
    k.patch(f"pv/{k.list('pv')[0].metadata.name}", {"spec": {"persistentVolumeReclaimPolicy": "Retain"}})
    machine("backup cluster.sql")
    machine.troupe("reset")  # with no terminal, and no flag that says yes
    assert (file.exists(), (machine.data / "secrets/root-key").exists()) == (True, True)


def test_claim_whose_directory_is_lost_is_not_handed_out_empty(machine):
    k, _ = with_data(machine)
    machine("backup cluster.sql")
    k("delete pvc data")
    until("the volume to go", lambda: not k.list("pv"))
    machine.restore("up --detach")
    data_or_nothing(machine.kube())


def test_volume_in_a_chosen_directory_is_closed_to_the_hosts_users(machine):
    machine("up --detach")
    k, archive = machine.kube(), machine.dir / "archive"
    archive.mkdir(mode=0o755)
    k.apply(
        obj(
            "StorageClass",
            "archive",
            provisioner="troupe.io/local-folder",
            volumeBindingMode="WaitForFirstConsumer",
            reclaimPolicy="Retain",
            parameters={"path": str(archive)},
        ),
        claim("data", storageClassName="archive"),
    )
    k.once(box("echo precious >/data/file", **AT_DATA), **USING_DATA)
    file = Path(k.list("pv")[0].spec.hostPath.path, "file")
    assert run("rm", "-f", file, user="nobody").returncode and file.exists()


def test_container_that_logs_runs_on_while_troupe_is_down(machine):
    machine("up --detach")
    k = machine.kube()
    loop = "while true; do {}touch /data/{}; sleep 0.05; done"
    k.apply(
        claim("data"),
        pod(
            "app",
            box(loop.format("printf '%9999d\\n' 1; ", "talker"), **AT_DATA),
            box(loop.format("", "quiet"), name="quiet", **AT_DATA),
            **USING_DATA,
        ),
    )
    k.ready("app")
    talker, quiet = (Path(k.list("pv")[0].spec.hostPath.path, name) for name in ("talker", "quiet"))
    until("both containers to be at work", lambda: talker.exists() and quiet.exists())
    machine("down")
    stays("the one that logs keeps up with the other", lambda: quiet.stat().st_mtime - talker.stat().st_mtime < 10, 30)


def test_up_leaves_a_joined_nodes_directory_alone(machines):
    control, node = machines(), machines()
    control("up --detach --nodes 0")
    k, joined = control.kube(), node.join(control)
    k.apply(
        pod("app", box("echo precious >/data/file; sleep 3600", **AT_DATA), volumes=[{"name": "data", "emptyDir": {}}])
    )
    file = node.data / "kubelet/pods" / k.ready("app").metadata.uid / "volumes/data/file"
    until("the pod's file", file.exists)
    node("down")  # this and the next are what `make run` does
    joined.wait()
    assert file.exists()
    node.troupe("up --detach")
    stays("the pod and its file are left alone", file.exists, 15)


def test_restore_on_a_new_host_works_as_the_manual_says(machine):
    machine("up --detach --nodes 0")
    machine.kube()("create secret generic login --from-literal password=kept")
    machine("backup cluster.sql")
    machine("down")
    old, machine.data = machine.data, machine.dir / "new"
    (machine.data / "secrets").mkdir(parents=True)
    said(run("cp", old / "secrets/root-key", old / "secrets/bus-key", machine.data / "secrets"))
    machine("restore cluster.sql")
    machine("up --detach --nodes 0")
    assert base64.b64decode(machine.kube().get("secret/login").data.password) == b"kept"


def test_restore_does_not_bring_back_a_revoked_feed_login(machine):
    machine("up --detach --nodes 0")
    machine("feed credentials former")
    machine("backup cluster.sql")
    machine("feed revoke former")
    machine.restore()
    assert "former" not in machine("feed logins")


def test_restore_does_not_bring_back_a_replaced_sql_password(machine):
    machine("up --detach --nodes 0")
    leaked = machine("sql --url")
    machine("backup cluster.sql")
    machine("sql --url --rotate")
    machine.restore()
    assert machine("sql --url") != leaked


def test_sql_login_works_after_a_restore(machine):
    machine("up --detach --nodes 0")
    url = machine("sql --url").strip()
    machine("backup cluster.sql")
    machine.restore()
    said(machine.run("psql", "-X", url, "-c", "SELECT count(*) FROM objects"))


def test_backup_holds_no_password(machine):
    machine("up --detach --nodes 0")
    secret = machine("sql --url").split("@")[0].split(":")[-1]
    machine("backup cluster.sql")
    assert (machine.dir / "cluster.sql").read_text().count(secret) == 0


def test_sql_login_cannot_write_in_another_database(machine):
    machine("up --detach --nodes 0")
    url = machine("sql --url").strip().replace("/postgres?", "/template1?")
    write = machine.run(
        "psql", "-X", url, "-c", "SET default_transaction_read_only = off", "-c", "SELECT lo_from_bytea(0, 'kept')"
    )
    assert write.returncode, write.stdout


def test_one_team_cannot_push_anothers_past_out_of_the_history(machine):
    said(
        machine.run(
            "env", "TROUPE_STORE__HISTORY_SIZE=16Mi", os.environ["TROUPE_BIN"], "up", "--detach", "--nodes", "0"
        )
    )
    k = machine.kube()
    k("create configmap ours --from-literal version=first")
    k.patch("configmap/ours", {"data": {"version": "second"}})
    assert "first" in machine("history configmap/ours")
    k("create namespace other")
    k("create -n other -f -", stdin=[obj("ConfigMap", "big", data={"text": "x" * 1_000_000})])
    for count in range(20):  # with the default of 1Gi, it takes 1,100
        k(f"label -n other configmap big --overwrite count={count}")
    cut = "SELECT namespace FROM history_horizons"
    until("the largest share to be cut", lambda: "other" in machine("sql", cut), 90)
    assert "first" in machine("history configmap/ours")
    moment = machine("sql", "SELECT max(changed_at) FROM history WHERE name = 'ours'").splitlines()[1]
    then = f"objects_at('{moment}')"
    assert "ours" in machine("sql", f"SELECT name FROM {then} WHERE namespace = 'default'")
    assert "for the namespace other" in machine.troupe("sql", f"SELECT name FROM {then}").stderr


def test_sql_login_cannot_change_the_sessions_of_troupe_sql(machine):
    machine("up --detach --nodes 0")
    changes = [
        "SET default_transaction_read_only = off",
        "ALTER ROLE CURRENT_USER SET work_mem = '1GB'",
        "ALTER ROLE CURRENT_USER IN DATABASE postgres SET search_path = public",
    ]
    said(machine.run("psql", "-X", machine("sql --url").strip(), *(f"--command={change}" for change in changes)))
    assert machine("sql -o csv", "SELECT current_setting('work_mem') FROM objects LIMIT 1").split()[1] == "4MB"
