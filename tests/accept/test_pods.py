"""One pod on one node: its containers, probes, configuration, limits, and the ways into it."""

import json
import re
import urllib.request
from pathlib import Path

import pytest
import yaml

from kube import (
    BUSYBOX,
    IDLE,
    SCALE,
    SERVE,
    box,
    check,
    is_true,
    mount,
    nginx,
    on,
    pod,
    ready,
    seconds,
    server,
    stays,
    until,
)

SCRATCH = {"volumes": [{"name": "s", "emptyDir": {}}]}
AT_S = {"volumeMounts": [mount("s", "/s")]}
UNTIL_TERM = "trap '{}; exit 0' TERM; {}; while true; do sleep 0.2; done"


def waiting(reason):
    return lambda p: p.status.containerStatuses[0].state.waiting.reason == reason


def restarted(p):
    return p.status.containerStatuses[0].restartCount >= 1


def field(path):
    return {"fieldRef": {"fieldPath": path}}


# --- Life cycle ---


def test_init_containers_run_one_by_one_before_the_app(k):
    k.apply(
        pod(
            "app",
            box("cat /s/order; echo main; " + IDLE, **AT_S),
            **SCRATCH,
            initContainers=[
                box("until [ -e /s/go ]; do sleep 0.2; done; echo first >> /s/order", "first", **AT_S),
                box("echo second >> /s/order", "second", **AT_S),
            ],
        )
    )
    stuck = k.wait("pod/app", "in its first init container", lambda p: p.status.initContainerStatuses[0].state.running)
    assert stuck.status.phase == "Pending" and not is_true(stuck, "Initialized")
    assert "Init:0/2" in k("get pod app")
    k("exec app -c first -- touch /s/go")
    assert k.logged("app", "main").split() == ["first", "second", "main"]


def test_sidecar_starts_first_and_ends_with_the_app(k):
    sidecar = box(
        "sleep 3; " + SERVE,
        "proxy",
        restartPolicy="Always",
        startupProbe={"httpGet": {"port": 8080}, "periodSeconds": 1, "failureThreshold": 60},
    )
    k.apply(pod("app", box("wget -qO- http://127.0.0.1:8080/"), initContainers=[sidecar], restartPolicy="Never"))
    done = k.phase("app", "Succeeded")
    assert k("logs app -c main") == "app\n"
    assert done.status.initContainerStatuses[0].state.terminated


def test_containers_share_the_sandbox(k):
    look = "until wget -qO- http://127.0.0.1:8080/; do sleep 1; done; ps; echo end; " + IDLE
    k.apply(
        *(
            pod(name, box(look), box(SERVE, "web"), shareProcessNamespace=shared)
            for name, shared in (("apart", False), ("shared", True))
        )
    )
    assert "httpd" not in k.logged("apart -c main", "end")
    assert "httpd" in k.logged("shared -c main", "end")


def test_restart_policies(k):
    second_try = box("[ -e /s/tried ] || { touch /s/tried; exit 1; }", **AT_S)
    k.apply(
        pod("never", box("echo disk is full > /dev/termination-log; exit 7"), restartPolicy="Never"),
        pod("on-failure", second_try, restartPolicy="OnFailure", **SCRATCH),
        pod("always", box("true")),
    )
    [never] = k.phase("never", "Failed").status.containerStatuses
    end = never.state.terminated
    assert (never.restartCount, end.exitCode, end.reason, end.message) == (0, 7, "Error", "disk is full\n")
    assert k.phase("on-failure", "Succeeded").status.containerStatuses[0].restartCount == 1
    assert k.wait("pod/always", "restarted after exit 0", restarted).status.phase == "Running"


def test_crashing_container_backs_off(k):
    k.apply(pod("crash", box("exit 2")))
    [status] = k.wait("pod/crash", "backing off", waiting("CrashLoopBackOff"), 180).status.containerStatuses
    assert status.lastState.terminated.exitCode == 2 and not status.ready
    assert k.event("crash", "BackOff").type == "Warning"
    stays("restarts are seconds apart", lambda: k.container("crash").restartCount <= status.restartCount + 2)


def test_restart_keeps_the_ip_and_volumes_but_not_the_root_filesystem(k):
    script = (
        "echo run >> /s/kept; echo run >> /lost; echo runs $(wc -l < /s/kept) $(wc -l < /lost); "
        "until rm /s/die 2>/dev/null; do sleep 0.2; done; exit 1"
    )
    k.apply(pod("app", box(script, **AT_S), box(name="other", **AT_S), **SCRATCH))
    before = k.ready("app").status
    k("exec app -c other -- touch /s/die")
    after = k.wait("pod/app", "restarted", lambda p: restarted(p) and ready(p)).status
    assert after.podIP == before.podIP
    assert [a.containerID == b.containerID for a, b in zip(after.containerStatuses, before.containerStatuses)] == [
        False,
        True,
    ]
    k.logged("app -c main", "runs 2 1")
    assert k("logs app -c main --previous") == "runs 1 1\n"


@pytest.mark.parametrize("kind", ["exec", "http", "tcp"])
def test_liveness_probe_restarts_a_sick_container(k, kind):
    probe, sicken = {
        "exec": ({"exec": {"command": ["cat", "/tmp/www/index.html"]}}, "rm /tmp/www/index.html"),
        "http": ({"httpGet": {"port": "web", "path": "/index.html"}}, "rm /tmp/www/index.html"),
        "tcp": ({"tcpSocket": {"port": 8080}}, "kill $(cat /tmp/pid)"),
    }[kind]
    k.apply(
        pod(
            "app",
            box(
                f"({SERVE}) & echo $! > /tmp/pid; {IDLE}",
                ports=[{"name": "web", "containerPort": 8080}],
                livenessProbe={**probe, "periodSeconds": 1, "timeoutSeconds": 10, "failureThreshold": 3},
            ),
        )
    )
    k.ready("app")
    stays("a healthy container is left alone", lambda: k.container("app").restartCount == 0)
    k("exec app -- sh -c", sicken)
    k.wait("pod/app", "restarted", restarted)
    k.event("app", "Unhealthy")
    k.event("app", "Killing")


def test_readiness_probe_toggles_ready_without_restarts(k):
    k.apply(pod("app", box(readinessProbe=check("test -e /tmp/ok", failureThreshold=1))))
    assert not ready(k.phase("app", "Running"))
    k("exec app -- touch /tmp/ok")
    k.ready("app")
    k("exec app -- rm /tmp/ok")
    k.wait("pod/app", "not ready", lambda p: not ready(p))
    assert k.container("app").restartCount == 0


def test_startup_probe_holds_off_the_liveness_probe(k):
    k.apply(
        pod(
            "app",
            box(
                startupProbe=check("test -e /tmp/up", failureThreshold=300),
                livenessProbe=check("test -e /tmp/up", failureThreshold=1),
            ),
        )
    )
    k.phase("app", "Running")
    stays(
        "starting, not killed", lambda: not (c := k.container("app")).started and not c.ready and c.restartCount == 0, 8
    )
    k("exec app -- touch /tmp/up")
    k.ready("app")
    assert k.container("app").restartCount == 0


def test_hooks_and_graceful_termination_run_in_order(k):
    def hook(word):
        return {"exec": {"command": ["sh", "-c", f"sleep 1; echo {word} >> /tmp/trail"]}}

    script = UNTIL_TERM.format("cat /tmp/trail; echo term; sleep 2; echo drained", "echo up")
    k.apply(
        pod(
            "app",
            box(script, lifecycle={"postStart": hook("post-start"), "preStop": hook("pre-stop")}),
            terminationGracePeriodSeconds=600,
        )
    )
    k.ready("app")
    log = k.start("logs -f app")
    until("the log stream", lambda: "up" in log.text())
    k("delete pod app --wait=false")
    k.gone("pod/app", 90)
    assert log.text().split() == ["up", "post-start", "pre-stop", "term", "drained"]


def test_container_that_ignores_term_is_killed_after_the_grace_period(k):
    k.apply(pod("stubborn", box("trap '' TERM; " + IDLE), terminationGracePeriodSeconds=8))
    k.ready("stubborn")
    history = k.record()
    k("delete pod stubborn")
    [last] = until("the watch to catch up", lambda: history()[-1] == [] and history()[-2])
    marked = next(p.metadata for [p] in history()[:-1] if "deletionTimestamp" in p.metadata)
    end = last.status.containerStatuses[0].state.terminated
    assert (marked.deletionGracePeriodSeconds, end.exitCode) == (8, 137)
    assert seconds(end.finishedAt) >= seconds(marked.deletionTimestamp) - 1


# --- Configuration and volumes ---


def test_environment_from_every_source(k):
    k("create configmap settings --from-literal COLOR=blue --from-literal SIZE=small")
    k("create secret generic login --from-literal PASS=hunter2")
    sources = {
        "SECRET": {"secretKeyRef": {"name": "login", "key": "PASS"}},
        "ABSENT": {"configMapKeyRef": {"name": "nowhere", "key": "x", "optional": True}},
        "POD": field("metadata.name"),
        "NS": field("metadata.namespace"),
        "IP": field("status.podIP"),
        "NODE": field("spec.nodeName"),
        "APP": field("metadata.labels['app']"),
        "MEM": {"resourceFieldRef": {"resource": "limits.memory", "divisor": "1Mi"}},
    }
    env = [
        {"name": "SIZE", "value": "large"},
        *({"name": n, "valueFrom": s} for n, s in sources.items()),
        {"name": "MIX", "value": "$(COLOR)/$(SIZE)/$$(SIZE)/$(UNKNOWN)"},
    ]
    k.apply(
        pod(
            "env",
            {
                "name": "main",
                "image": BUSYBOX,
                "command": ["env"],
                "args": ["ARG=$(POD)"],
                "env": env,
                "envFrom": [{"configMapRef": {"name": "settings"}}, {"prefix": "DB_", "secretRef": {"name": "login"}}],
                "resources": {"limits": {"memory": "64Mi"}},
            },
            restartPolicy="Never",
        )
    )
    done = k.phase("env", "Succeeded")
    seen = dict(line.split("=", 1) for line in k("logs env").splitlines())
    expected = {
        "COLOR": "blue",
        "SIZE": "large",
        "DB_PASS": "hunter2",
        "SECRET": "hunter2",
        "ABSENT": None,
        "POD": "env",
        "NS": k.ns,
        "IP": done.status.podIP,
        "NODE": done.spec.nodeName,
        "APP": "env",
        "MEM": "64",
        "MIX": "blue/large/$(SIZE)/$(UNKNOWN)",
        "ARG": "env",
        "HOSTNAME": "env",
    }
    assert {name: seen.get(name) for name in expected} == expected


def test_config_secret_and_projected_volumes(k):
    k("create configmap conf --from-literal a=alpha --from-literal b=beta")
    k("create secret generic keys --from-literal id=private")
    volumes = [
        {"name": "conf", "configMap": {"name": "conf", "items": [{"key": "a", "path": "deep/a.txt"}]}},
        {"name": "keys", "secret": {"secretName": "keys", "defaultMode": 0o400}},
        {
            "name": "all",
            "projected": {
                "sources": [
                    {"configMap": {"name": "conf"}},
                    {"secret": {"name": "keys"}},
                    {"downwardAPI": {"items": [{"path": "ns", **field("metadata.namespace")}]}},
                ]
            },
        },
    ]
    script = (
        "echo $(ls /conf) $(cat /conf/deep/a.txt) $(stat -Lc %a /keys/id) $(ls /all) $(cat /all/id /all/ns); "
        "touch /conf/x 2>/dev/null || echo read-only"
    )
    log = k.once(box(script, volumeMounts=[mount(v["name"], "/" + v["name"]) for v in volumes]), volumes=volumes)
    assert log.split() == ["deep", "alpha", "400", "a", "b", "id", "ns", f"private{k.ns}", "read-only"]


@pytest.mark.slow
def test_mounted_config_updates_live_but_sub_path_and_env_do_not(k):
    k("create configmap conf --from-literal V=old")
    k("create secret generic keys --from-literal V=old")
    mounts = [mount("conf", "/conf"), mount("keys", "/keys"), mount("conf", "/etc/one", subPath="V")]
    k.apply(
        pod(
            "app",
            box(
                "while true; do echo $(cat /conf/V) $(cat /keys/V) $(cat /etc/one) $V; sleep 2; done",
                volumeMounts=mounts,
                envFrom=[{"configMapRef": {"name": "conf"}}],
            ),
            volumes=[
                {"name": "conf", "configMap": {"name": "conf"}},
                {"name": "keys", "secret": {"secretName": "keys"}},
            ],
        )
    )
    k.logged("app", "old old old old")
    k.patch("configmap/conf", {"data": {"V": "new"}})
    k.patch("secret/keys", {"stringData": {"V": "new"}})
    k.logged("app", "new new old old", 180)
    assert k.container("app").restartCount == 0


def test_pod_waits_for_configuration_that_does_not_exist_yet(k):
    k.apply(
        pod("by-env", box(envFrom=[{"secretRef": {"name": "late"}}])),
        pod(
            "by-volume", box(volumeMounts=[mount("v", "/v")]), volumes=[{"name": "v", "secret": {"secretName": "late"}}]
        ),
    )
    k.wait("pod/by-env", "blocked", waiting("CreateContainerConfigError"))
    k.event("by-volume", "FailedMount")
    k("create secret generic late --from-literal A=b")
    k.ready("by-env")
    k.ready("by-volume")


def test_empty_dir_sub_paths_and_memory_medium(k):
    writer = box("echo hello > /part/file", "writer", volumeMounts=[mount("s", "/part", subPath="a/b")])
    reader = box(
        "cat /s/a/b/file; touch /s/x 2>/dev/null || echo read-only; stat -fc %T /ram",
        volumeMounts=[mount("s", "/s", readOnly=True), mount("ram", "/ram")],
    )
    volumes = [*SCRATCH["volumes"], {"name": "ram", "emptyDir": {"medium": "Memory"}}]
    assert k.once(reader, initContainers=[writer], volumes=volumes).split() == ["hello", "read-only", "tmpfs"]


def test_host_path_outlives_the_pod(k):
    def host(kind):
        return {"volumes": [{"name": "s", "hostPath": {"path": f"/var/lib/accept/{k.ns}", "type": kind}}], **on(node)}

    node = k.nodes()[0]
    k.apply(pod("reader", box("true", **AT_S), restartPolicy="Never", **host("Directory")))
    k.event("reader", "FailedMount")
    k("delete pod reader")
    k.once(box("echo kept > /s/note", **AT_S), **host("DirectoryOrCreate"))
    assert k.once(box("cat /s/note; rm /s/note", **AT_S), **host("Directory")) == "kept"


# --- Images and resources ---


def test_pull_policies(k):
    node = on(k.nodes()[0])
    k.once("true", **node)
    k.apply(
        *(pod(p.lower(), box(imagePullPolicy=p), **node) for p in ("Always", "IfNotPresent", "Never")),
        pod("absent", box(image="busybox:no-such-tag", imagePullPolicy="Never"), **node),
    )
    for name, pulls in (("always", True), ("ifnotpresent", False), ("never", False)):
        k.event(name, "Started")
        assert bool(k.events(name, "Pulling")) == pulls, name
    k.wait("pod/absent", "refused", waiting("ErrImageNeverPull"))
    for image, policy in (("nginx", "Always"), ("nginx:latest", "Always"), ("nginx:1.27", "IfNotPresent")):
        assert k(f"run p --image {image} --dry-run=server -o jsonpath={{..imagePullPolicy}}") == policy


def test_mistyped_image_backs_off_until_it_is_corrected(k):
    k.apply(pod("typo", box(image="busybox:no-such-tag")))
    assert k.wait("pod/typo", "backing off", waiting("ImagePullBackOff")).status.phase == "Pending"
    assert k.event("typo", "Failed").type == "Warning"
    k(f"set image pod/typo main={BUSYBOX}")
    k.ready("typo")


def test_qos_classes(k):
    size = {"cpu": "50m", "memory": "32Mi"}
    cases = {
        "none": ({}, "BestEffort"),
        "requests": ({"requests": size}, "Burstable"),
        "memory-only": ({"limits": {"memory": "32Mi"}}, "Burstable"),
        "limits": ({"limits": size}, "Guaranteed"),
    }
    k.apply(*(pod(name, box(resources=resources)) for name, (resources, _) in cases.items()))
    assert {p.metadata.name: p.status.qosClass for p in k.list("pods")} == {n: qos for n, (_, qos) in cases.items()}
    assert k.get("pod/limits").spec.containers[0].resources.requests == size


def test_limits_reach_the_cgroup(k):
    script = (
        "cd /sys/fs/cgroup; cat memory.max cpu.max 2>/dev/null || "
        "cat memory/memory.limit_in_bytes cpu/cpu.cfs_quota_us cpu/cpu.cfs_period_us"
    )
    resources = {"requests": {"cpu": "10m", "memory": "16Mi"}, "limits": {"cpu": "250m", "memory": "64Mi"}}
    memory, quota, period = map(int, k.once(box(script, resources=resources)).split())
    assert (memory, quota / period) == (64 * 2**20, 0.25)


def test_container_over_its_memory_limit_is_oom_killed_and_restarted(k):
    k.apply(
        pod(
            "hog",
            box("sleep 2; exec dd if=/dev/zero of=/dev/null bs=200M count=5", resources={"limits": {"memory": "48Mi"}}),
        )
    )
    found = k.wait(
        "pod/hog",
        "OOMKilled and restarted",
        lambda p: restarted(p) and p.status.containerStatuses[0].lastState.terminated.reason == "OOMKilled",
    )
    assert found.status.containerStatuses[0].lastState.terminated.exitCode == 137


@pytest.mark.slow
def test_pod_over_its_empty_dir_limit_is_evicted(k):
    k.apply(
        *(
            pod(
                name,
                box(f"dd if=/dev/zero of=/s/fill bs=1M count={size}; {IDLE}", **AT_S),
                volumes=[{"name": "s", "emptyDir": {"sizeLimit": "5Mi"}}],
            )
            for name, size in (("over", 20), ("under", 1))
        )
    )
    assert k.phase("over", "Failed", 240).status.reason == "Evicted"
    assert ready(k.get("pod/under"))


def test_security_context(k):
    locked = {"readOnlyRootFilesystem": True, "allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    script = (
        "id -u; id -g; touch /s/f; stat -c %g /s/f; touch /tmp/f 2>/dev/null || echo read-only; "
        "awk '/^(CapBnd|NoNewPrivs)/ {print $2}' /proc/self/status"
    )
    log = k.once(
        box(script, securityContext=locked, **AT_S),
        **SCRATCH,
        securityContext={"runAsUser": 1000, "runAsGroup": 3000, "fsGroup": 2000},
    )
    assert log.split() == ["1000", "3000", "2000", "read-only", "0" * 16, "1"]
    k.apply(pod("root", securityContext={"runAsNonRoot": True}))
    k.wait("pod/root", "refused", waiting("CreateContainerConfigError"))


# --- Ways into a pod ---


def test_exec_carries_stdin_both_outputs_and_the_exit_code(k):
    k.apply(pod("app", box(), box(name="other", env=[{"name": "WHO", "value": "other"}], workingDir="/tmp")))
    k.ready("app")
    assert k("exec -i app -c main -- tr a-z A-Z", stdin="quiet\n" * 50000) == "QUIET\n" * 50000
    result = k.run("exec app -c other -- sh -c", "echo $WHO $PWD; echo oops >&2; exit 42")
    assert (result.returncode, result.stdout) == (42, "other /tmp\n")
    assert result.stderr.startswith("oops\n")
    k.refused("exec app -c main -- no-such-program")


def test_attach_talks_to_the_main_process(k):
    k.apply(pod("app", box("read line; echo got $line; sleep 1", stdin=True, stdinOnce=True), restartPolicy="Never"))
    k.ready("app")
    assert "got hello" in k("attach -i app", stdin="hello\n")
    k.phase("app", "Succeeded")


def test_cp_copies_a_directory_in_and_out(k):
    content = bytes(range(256)) * 4096
    (k.dir / "in/sub").mkdir(parents=True)
    (k.dir / "in/sub/blob").write_bytes(content)
    k.apply(pod("app"))
    k.ready("app")
    k("cp in app:/tmp/copy")
    k("cp app:/tmp/copy out")
    assert (k.dir / "out/sub/blob").read_bytes() == content


def test_port_forward_to_a_pod_and_a_service(k):
    k.apply(pod("web", nginx("1.26")))
    k("expose pod web --port 8000 --target-port 80")
    k.ready("web")
    browser = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for target in ("pod/web :80", "service/web :8000"):
        tunnel = k.start(f"port-forward --address 127.0.0.1 {target}")
        local = until("a local port", lambda: re.search(r"127\.0\.0\.1:\d+", tunnel.text()))[0]
        for _ in range(3):
            assert b"nginx" in browser.open(f"http://{local}/", timeout=30 * SCALE).read()


def test_logs_tail_timestamps_and_follow(k):
    k.apply(pod("app", box("seq 100; until [ -e /tmp/go ]; do sleep 0.2; done; echo later"), restartPolicy="Never"))
    assert k.logged("app", "100").split() == [str(n) for n in range(1, 101)]
    assert k("logs app --tail 2") == "99\n100\n"
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\S+ 100\n", k("logs app --tail 1 --timestamps"))
    k.refused("logs app --previous")
    follow = k.start("logs -f app --tail 1")
    until("the backlog", follow.text)
    k("exec app -- touch /tmp/go")
    until("the stream to end with the container", lambda: follow.process.poll() == 0)
    assert follow.text() == "100\nlater\n"


def test_debug_adds_an_ephemeral_container(k):
    k.apply(pod("web", server()))
    k.ready("web")
    k(
        f"debug web --image {BUSYBOX} --target main -c look --profile general -- sh -c",
        "ps; wget -qO- http://127.0.0.1:8080/",
    )
    after = k.wait("pod/web", "debugged", lambda p: p.status.ephemeralContainerStatuses[0].state.terminated)
    log = k("logs web -c look")
    assert "httpd" in log and log.endswith("web\n")
    assert ready(after) and not restarted(after)


def test_static_pod_has_a_mirror_that_cannot_stop_it(k):
    path = Path(k.hook("LAB_STATIC_POD_DIR"), f"{k.ns}.yaml")
    manifest = pod("static")
    manifest["metadata"]["namespace"] = k.ns
    k.undo.append(lambda: path.unlink(missing_ok=True))
    path.write_text(yaml.safe_dump(manifest))
    [mirror] = k.settled("static", 1)
    assert mirror.metadata.name == f"static-{mirror.spec.nodeName}"
    assert mirror.metadata.annotations["kubernetes.io/config.mirror"]
    assert [o.kind for o in mirror.metadata.ownerReferences] == ["Node"]
    k(f"delete pod {mirror.metadata.name} --wait=false")
    [again] = k.settled("static", 1, lambda p: p.metadata.uid != mirror.metadata.uid, 180)
    assert again.status.containerStatuses[0].containerID == mirror.status.containerStatuses[0].containerID
    path.unlink()
    k.gone("pods")


def test_pod_calls_the_api_with_its_service_account(k):
    k("create serviceaccount reader")
    k("create role reader --verb list --resource pods")
    k(f"create rolebinding reader --role reader --serviceaccount {k.ns}:reader")
    script = """cd /var/run/secrets/kubernetes.io/serviceaccount
        for what in pods secrets; do
            curl -sS -m 30 -o /dev/null -w '%{http_code} ' --cacert ca.crt -H "Authorization: Bearer $(cat token)" \
                https://$KUBERNETES_SERVICE_HOST:$KUBERNETES_SERVICE_PORT/api/v1/namespaces/$(cat namespace)/$what
        done"""
    assert k.once(box(script, image="nginx:1.27"), serviceAccountName="reader") == "200 403"
    k.once("test ! -e /var/run/secrets/kubernetes.io/serviceaccount/token", automountServiceAccountToken=False)


def test_node_reports_its_health_and_what_pods_use(k):
    def usage():
        pods = json.loads(k(f"get --raw /api/v1/nodes/{node}/proxy/stats/summary"))["pods"]
        return [p["memory"]["workingSetBytes"] for p in pods if p["podRef"]["namespace"] == k.ns][0]

    k.apply(pod("app", box(f"dd if=/dev/zero of=/dev/shm/fill bs=1M count=20; {IDLE}")))
    node = k.ready("app").spec.nodeName
    assert k(f"get --raw /api/v1/nodes/{node}/proxy/healthz") == "ok"
    until("about 20 MiB of usage", lambda: 20 * 2**20 <= usage() < 60 * 2**20)
