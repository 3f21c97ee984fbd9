"""`troupe why` opens with the real trouble, not with a count of replicas. Only Troupe can run these."""

from cli import output
from kube import box, condition, deployment, job, nginx, obj, service, until


def headline(k, target):
    """What stands above the timeline."""
    return output(k, f"why {target}").strip().split("\n\n")[0]


def says(k, target, *words):
    until(f"why {target} to open with {words}", lambda: all(word in headline(k, target) for word in words), 60)


def test_a_stuck_rollout_names_the_image(k):
    k.apply(deployment("web", 1, nginx()))
    k.rolled_out("deployment/web")
    k("set image deployment/web main=nginx:no-such-tag")
    says(k, "deployment/web", "nginx:no-such-tag")


def test_a_missing_config_map_is_named(k):
    k.apply(deployment("web", 1, box(envFrom=[{"configMapRef": {"name": "absent-settings"}}])))
    says(k, "deployment/web", "absent-settings")


def test_a_crash_shows_its_code_and_last_words(k):
    k.apply(deployment("web", 1, box("echo cannot reach the ledger; exit 47")))
    says(k, "deployment/web", "47", "cannot reach the ledger")


def test_a_quota_that_refuses_pods_is_named(k):
    k.apply(obj("ResourceQuota", "tight-budget", spec={"hard": {"pods": "0"}}))
    k.wait("resourcequota/tight-budget", "counted", lambda q: q.status.hard)
    k.apply(deployment("web", 1))
    k.wait("deployment/web", "a refusal", lambda d: condition(d, "ReplicaFailure"))
    says(k, "deployment/web", "tight-budget")


def test_a_service_without_endpoints_names_its_selector(k):
    k.apply(deployment("web", 1), service("front", selector={"app": "wbe"}))
    says(k, "service/front", "app=wbe")


def test_an_object_that_will_not_go_names_its_finalizer(k):
    k.apply(obj("ConfigMap", "held", {"finalizers": ["example.com/keeper"]}))
    k.later("patch configmap/held --type=merge -p", '{"metadata":{"finalizers":null}}')
    k("delete configmap held --wait=false")
    says(k, "configmap/held", "example.com/keeper")


def test_with_no_object_it_lists_all_that_is_wrong(k):
    k.apply(
        deployment("healthy", 1),
        deployment("broken", 1, nginx("no-such-tag")),
        job("nightly", box("exit 9"), backoffLimit=0),
    )
    k.rolled_out("deployment/healthy")
    k.finished("nightly", "Failed")
    text = until("the image to be blamed", lambda: "no-such-tag" in (text := output(k, "why")) and text, 60)
    assert "broken" in text and "nightly" in text and "healthy" not in text


def test_history_with_no_object_covers_the_namespace(k):
    k("create configmap first-thing")
    k("create secret generic second-thing --from-literal a=b")
    k("delete configmap first-thing")
    until("both in the history", lambda: all(n in output(k, "history") for n in ("first-thing", "second-thing")), 30)
