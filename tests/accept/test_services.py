"""Reaching pods: directly, through Services, and by name. Clients report through their logs."""

from kube import (
    address,
    box,
    check,
    deployment,
    hosts,
    names,
    near,
    nginx,
    obj,
    on,
    pod,
    ready,
    required,
    server,
    service,
    stays,
    until,
    workload,
)

UDP_SERVER = """use IO::Socket::INET; my $s = IO::Socket::INET->new(LocalPort => 5353, Proto => 'udp') or die $!;
    $s->send(uc $_) while defined $s->recv($_, 99)"""
UDP_CLIENT = """use IO::Socket::INET; use IO::Select;
    for (1 .. 40) {
        my $s = IO::Socket::INET->new(PeerAddr => $ARGV[0], Proto => 'udp');
        $s->send('ping');
        if (IO::Select->new($s)->can_read(1) && defined $s->recv(my $answer, 99)) { print $answer; exit }
        sleep 1;
    }
    die 'no answer'"""


def url(k, name, port=80):
    return f"http://{k.get(f'service/{name}').spec.clusterIP}:{port}/"


def reaches(k, target, pods, **spec):
    """Waits until forty requests in a row are answered by exactly these pods."""
    until(f"{target} to reach {pods}", lambda: sorted(set(k.fetch(target, 40, **spec).split())) == pods)


def test_pods_reach_each_other_across_nodes_without_nat(k):
    first, second = k.nodes(2)[:2]
    k.apply(pod("web", nginx(), **on(first)))
    assert "nginx" in k.fetch(f"http://{k.ready('web').status.podIP}/", labels={"app": "client"}, **on(second))
    k.logged("web", k.pods("client")[0].status.podIP + " ")


def test_cluster_ip_balances_across_nodes(k):
    nodes = k.nodes(2)[:2]
    k.apply(
        deployment("web", 2, server(), pods={"affinity": required("podAntiAffinity", [near("web")])}), service("web")
    )
    pods = k.settled("web", 2)
    assert len(set(hosts(pods))) == 2
    for node in nodes:
        reaches(k, url(k, "web"), names(pods), **on(node))


def test_only_ready_pods_get_traffic(k):
    gated = {"labels": {"app": "web"}, "readinessGates": [{"conditionType": "accept.example/open"}]}
    k.apply(
        pod("good", server(), labels={"app": "web"}),
        pod("gated", server(), **gated),
        pod("sick", server(readinessProbe=check("false")), labels={"app": "web"}),
        service("web"),
    )
    k.phase("sick", "Running")
    k.phase("gated", "Running")
    reaches(k, url(k, "web"), ["good"])
    for status, pods in (("True", ["gated", "good"]), ("False", ["good"])):
        k(
            "patch pod gated --subresource=status -p",
            f'{{"status":{{"conditions":[{{"type":"accept.example/open","status":"{status}"}}]}}}}',
        )
        until("the endpoints to follow", lambda: k.backends("web") == pods)
        reaches(k, url(k, "web"), pods)


def test_endpoints_and_endpoint_slices_follow_the_pods(k):
    k.apply(
        pod("good", server(), labels={"app": "web"}),
        pod("sick", server(readinessProbe=check("false")), labels={"app": "web"}),
        service("web"),
    )
    good, sick = k.ready("good"), k.phase("sick", "Running")
    [subset] = k.wait(
        "endpoints/web", "both pods", lambda e: e.subsets[0].addresses and e.subsets[0].notReadyAddresses
    ).subsets
    assert ([a.ip for a in subset.addresses], [a.ip for a in subset.notReadyAddresses]) == (
        [good.status.podIP],
        [sick.status.podIP],
    )
    assert [(p.port, p.protocol) for p in subset.ports] == [(8080, "TCP")]
    until(
        "both pods in the slices",
        lambda: {
            (e.addresses[0], e.nodeName, e.conditions.ready)
            for s in k.list("endpointslices")
            for e in s.endpoints or []
        }
        == {(p.status.podIP, p.spec.nodeName, ready(p)) for p in (good, sick)},
    )
    k("delete pod good")
    until("no ready endpoint", lambda: k.backends("web") == [])
    k("delete service web")
    k.gone("endpoints,endpointslices")


def test_named_target_port_is_resolved_for_each_pod(k):
    k.apply(
        pod("on-8080", server(ports=[{"name": "http", "containerPort": 8080}]), labels={"app": "web"}),
        pod("on-80", nginx(ports=[{"name": "http", "containerPort": 80}]), labels={"app": "web"}),
        service("web", "http"),
    )
    k.settled("web", 2)
    until("answers from both", lambda: "on-8080" in (seen := k.fetch(url(k, "web"), 40)) and "nginx" in seen)


def test_node_port_answers_on_every_node(k):
    nodes = k.nodes()
    k.apply(pod("web", server(), **on(nodes[0])), service("web", type="NodePort"))
    port = k.get("service/web").spec.ports[0].nodePort
    assert 30000 <= port <= 32767
    k.ready("web")
    for node in nodes:
        assert k.fetch(f"http://{address(k.get(f'node/{node}'))}:{port}/") == "web"
    assert "nodeport" in k.refused(
        "create -f -", stdin=[service("clash", type="NodePort", ports=[{"port": 80, "nodePort": port}])]
    )


def test_host_port_and_host_network(k):
    node = k.nodes()[0]
    node_ip = address(k.get(f"node/{node}"))
    k.apply(
        pod("web", server(ports=[{"containerPort": 8080, "hostPort": 18232}]), **on(node)),
        service("web"),
        pod("host", hostNetwork=True, **on(node)),
    )
    k.ready("web")
    assert k.fetch(f"http://{node_ip}:18232/") == "web"
    assert k.ready("host").status.podIP == node_ip
    assert k.fetch(url(k, "web"), hostNetwork=True) == "web"


def test_load_balancer_and_ingress_are_there_for_outside_controllers(k):
    k.apply(pod("web", server()), service("web", type="LoadBalancer", loadBalancerClass="accept.example/none"))
    assert k.get("service/web").spec.ports[0].nodePort
    assert "<pending>" in k("get service web")
    assert k.fetch(url(k, "web")) == "web"
    k("create ingress web --class none --rule shop.example/cart*=web:80")
    k.patch(
        "ingress/web --subresource=status", {"status": {"loadBalancer": {"ingress": [{"hostname": "edge.example"}]}}}
    )
    assert k("get ingress web --no-headers").split()[:5] == ["web", "none", "shop.example", "edge.example", "80"]
    assert f"{k.ready('web').status.podIP}:8080" in k("describe ingress web")


def test_headless_service_has_endpoints_but_no_address(k):
    k.apply(deployment("web", 2, server()), service("web", clusterIP="None"))
    pods = k.settled("web", 2)
    until("both endpoints", lambda: k.backends("web") == names(pods))
    assert k.get("service/web").spec.clusterIPs == ["None"]


def test_session_affinity_pins_a_client(k):
    k.apply(deployment("web", 3, server()), service("web", sessionAffinity="ClientIP"))
    pods = k.settled("web", 3)
    until("three endpoints", lambda: k.backends("web") == names(pods))
    assert len(set(k.fetch(url(k, "web"), 40).split())) == 1
    k.patch("service/web", {"spec": {"sessionAffinity": "None"}})
    reaches(k, url(k, "web"), names(pods))


def test_pod_reaches_itself_through_its_service(k):
    k.apply(service("web"))
    k.apply(
        pod(
            "web",
            server(),
            box(f"until wget -qT 3 -O- {url(k, 'web')} 2>/dev/null; do sleep 1; done; sleep 3600", "client"),
        )
    )
    k.logged("web -c client", "web")


def test_udp_service(k):
    k.apply(
        pod("echo", {"name": "main", "image": "perl", "command": ["perl", "-e", UDP_SERVER]}),
        service("echo", ports=[{"port": 7, "targetPort": 5353, "protocol": "UDP"}]),
    )
    k.ready("echo")
    target = f"{k.get('service/echo').spec.clusterIP}:7"
    assert k.once({"name": "main", "image": "perl", "command": ["perl", "-e", UDP_CLIENT, target]}) == "PING"


def test_service_without_endpoints_refuses_rather_than_hangs(k):
    k.apply(service("empty"))
    until("a refusal", lambda: "refused" in k.once(f"wget -T 5 -O- {url(k, 'empty')} 2>&1; true"))


def test_no_request_fails_during_a_rolling_update(k):
    k.apply(
        deployment(
            "web",
            2,
            nginx("1.26", lifecycle={"preStop": {"sleep": {"seconds": 8}}}),
            strategy={"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}},
            pods={"terminationGracePeriodSeconds": 30},
        ),
        service("web", 80),
    )
    k.settled("web", 2)
    get = f"wget -qT 10 -O- {url(k, 'web')}"
    k.apply(
        pod(
            "client",
            box(f"until {get} 2>/dev/null; do sleep 1; done; while true; do {get} || echo FAILED; sleep 0.1; done"),
        )
    )
    k.logged("client", "1.26")
    k("set image deployment/web main=nginx:1.27")
    k.rolled_out("deployment/web")
    k.settled("web", 2, lambda p: p.spec.containers[0].image == "nginx:1.27")
    stays("only the new version answers", lambda: "1.26" not in k("logs client --tail 6"), 2)
    log = k("logs client")
    assert "1.27" in log and "FAILED" not in log


def test_dns_resolves_service_names_short_and_long(k):
    domain = k.need_dns()
    k.apply(
        pod("web", server()),
        service("web"),
        obj("Service", "alias", spec={"type": "ExternalName", "externalName": f"web.{k.ns}.svc.{domain}"}),
    )
    k.ready("web")
    for name in ("web", f"web.{k.ns}", f"web.{k.ns}.svc.{domain}", "alias"):
        assert k.fetch(f"http://{name}/") == "web"


def test_kube_dns_service_has_the_address_that_pods_ask(k):
    domain = k.need_dns()
    cluster_ip = k.get("service/kube-dns -n kube-system").spec.clusterIP
    assert f"nameserver {cluster_ip}" in k.once("cat /etc/resolv.conf")
    name = f"kube-dns.kube-system.svc.{domain}."
    assert f"Address: {cluster_ip}" in k.once(f"nslookup -type=a {name} {name}").splitlines()


def test_dns_names_each_member_of_a_statefulset(k):
    domain = k.need_dns()
    k.apply(workload("StatefulSet", "db", 2, server(), serviceName="db"), service("db", clusterIP="None"))
    pods = k.settled("db", 2)
    for name in names(pods):
        assert k.fetch(f"http://{name}.db:8080/") == name
    until(
        "every address under the Service's name",
        lambda: {p.status.podIP for p in pods} <= set(k.once(f"nslookup -type=a db.{k.ns}.svc.{domain}.").split()),
    )
