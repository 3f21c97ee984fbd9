"""`troupe console` in a real browser. Only Troupe can run these."""

import base64
import http.client
import json
import re
import select
import socket
import socketserver
import threading
from pathlib import Path
from urllib.parse import quote, urlsplit

import pytest
import yaml
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from browser import PHONE, WIDE, Console, Visit, card, chromium, link, loaded, region
from cli import output, revision
from kube import IDLE, box, deployment, obj, on, parse, pod, service, stays, until

MARKUP = "<img src=x onerror=alert(1)><b id=injected>bold"
RBAC = "rbac.authorization.k8s.io"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(k, browser):
    """Opens a path of a new console, which takes these further arguments."""
    visits = []

    def visit(path, *arguments, **options):
        visits.append(Visit(browser, Console(k, *arguments), path, **options))
        return visits[-1].page

    yield visit
    for each in visits:
        each.context.close()
    assert not [fault for each in visits for fault in each.faults]


def settings(host):
    return obj("ConfigMap", "settings", data={"DB_HOST": host})


def shop(k):
    """A Deployment behind a Service, whose pods run only while their ConfigMap names the host `db`."""
    script = f'[ "$DB_HOST" = db ] || {{ echo "cannot resolve $DB_HOST"; exit 1; }}; touch /tmp/up; {IDLE}'
    probe = {"exec": {"command": ["test", "-e", "/tmp/up"]}, "periodSeconds": 1, "timeoutSeconds": 10}
    container = box(script, envFrom=[{"configMapRef": {"name": "settings"}}], readinessProbe=probe)
    k.apply(settings("db"), deployment("web", 1, container), service("web"))
    k.settled("web", 1)


def grant(k, user, role):
    k(f"create rolebinding {user} --clusterrole {role} --user {user}")


def latest_moment(k):
    """The time of the last change that was asked for in the namespace."""
    return max(parse(output(k, "history -o json")).changes, key=lambda change: change.revision).time


def test_a_rollout_breaks_the_console_names_the_cause_and_a_rewind_mends_it(k, visit):
    shop(k)
    grant(k, "alice", "edit")
    page = visit(f"/namespaces/{k.ns}")
    expect(card(page, "Service web")).to_contain_text("Leads to Deployment web")
    expect(card(page, "Deployment web")).to_have_attribute("data-tone", "well")

    k("--as alice apply -f -", stdin=[settings("bd")])
    k("rollout restart deployment/web")
    expect(card(page, "Deployment web")).to_have_attribute("data-tone", "unwell")
    expect(page.get_by_role("link", name=re.compile("^Pod .*of an earlier version"))).to_have_count(1)
    problems = region(page, "Problems")
    expect(problems).to_contain_text("cannot resolve bd")
    expect(problems).to_contain_text(re.compile("alice changed ConfigMap settings .*data.DB_HOST db → bd"))
    expect(page.locator(".mark.failure").first).to_be_attached()

    link(page, "Home").click()
    wrong = region(page, "What is wrong").get_by_role("listitem").filter(has_text=k.ns)
    expect(wrong).to_contain_text("ended with exit code 1")
    link(wrong, "Deployment web").click()
    expect(region(page, "What led here")).to_contain_text(re.compile("deployment-controller.*ReplicaSet web-"))

    link(page, "Undo that change").click()
    expect(region(page, "What it would write").get_by_role("deletion")).to_have_text("bd")
    expect(region(page, "What it would write").get_by_role("insertion")).to_have_text("db")
    assert k.get("configmap/settings").data.DB_HOST == "bd"
    page.get_by_role("button", name="Rewind 1 object").click()
    link(page, "See it now").click()
    assert k.get("configmap/settings").data.DB_HOST == "db"
    k.rolled_out("deployment/web")
    expect(page.get_by_role("link", name=re.compile("^Pod "))).to_have_count(1)
    expect(card(page, "Deployment web")).to_have_attribute("data-tone", "well")


def test_the_time_bar_shows_a_namespace_that_has_since_been_deleted(k, visit):
    shop(k)
    name = k.pods("web")[0].metadata.name
    stays("the pod runs for some steps of the time bar", lambda: k.pods("web"), seconds=2)
    k(f"delete namespace {k.ns}")
    page = visit(f"/namespaces/{k.ns}?span=5m")
    expect(page.get_by_text(f"There is no namespace {k.ns}")).to_be_visible()

    bar = page.get_by_role("slider", name="Moment").bounding_box()
    running = page.get_by_role("link", name=f"Pod {name}: well")
    x, y = bar["x"] + bar["width"] - 9, bar["y"] + bar["height"] / 2
    page.mouse.move(x, y)
    page.mouse.down()
    while not running.count() and x > bar["x"]:
        x -= 4
        page.mouse.move(x, y)
        loaded(page)
    page.mouse.up()
    expect(running).to_be_visible()
    expect(card(page, "ConfigMap settings")).to_be_visible()

    # The moment goes along to other pages, is in their addresses, and the whole drag is one step back.
    link(page, "settings").click()
    link(page, "YAML").click()
    page.reload()
    expect(region(page, "YAML")).to_contain_text("DB_HOST: db")
    assert "token" not in page.url
    for _ in range(3):
        page.go_back()
    expect(region(page, "Map")).to_contain_text(re.compile(f"There is no namespace {k.ns}.*deleted it at"))
    link(page, "Bring it back").click()
    expect(region(page, "What it would write")).to_contain_text("Deployment web is restored")


@pytest.mark.serial
def test_a_plan_shows_a_drain_that_would_stall(k, visit):
    node = k.nodes(2)[0]
    budget = {"minAvailable": 1, "selector": {"matchLabels": {"app": "web"}}}
    k.apply(deployment("web", 1, pods=on(node)), obj("PodDisruptionBudget", "keep-all", spec=budget))
    name = k.settled("web", 1)[0].metadata.name
    page = visit("/plan")
    page.get_by_label("Node", exact=True).select_option(node)
    page.get_by_role("button", name="Drain it").click()
    expect(region(page, "Outcome")).to_contain_text(re.compile(f"{name} stalls the drain.*keep-all"))
    stuck = region(page, f"{k.ns} afterwards").get_by_role("link", name=f"Pod {name}")
    expect(stuck).to_have_attribute("data-tone", "unwell")
    assert not k.get(f"node/{node}").spec.get("unschedulable")


def test_a_pasted_manifest_is_drawn_on_the_map_and_not_written(k, visit):
    page = visit(f"/plan?namespace={k.ns}")
    page.get_by_label("Manifest", exact=True).fill(json.dumps(deployment("web", 3)))
    page.get_by_role("button", name="Plan it").click()
    page.reload()
    expect(card(page, "Deployment web").get_by_role("img", name=re.compile("^Pod web-.*: new"))).to_have_count(3)
    assert not k.list("deployments,pods")


def test_two_moments_are_chosen_by_keyboard_and_compared(k, visit):
    # The store keeps so large a body apart.
    k.apply(settings("db"), obj("ConfigMap", "old", data={"text": "x" * 50_000}))
    then = latest_moment(k)
    k.apply(settings("bd"), obj("ServiceAccount", "new"))
    k("delete configmap old")
    page = visit(f"/namespaces/{k.ns}?at={then}")
    expect(card(page, "ConfigMap old")).to_be_visible()
    link(page, "Compare").press("Enter")
    asked = region(page, "What was asked for")
    for change in ("ConfigMap old was deleted", "ServiceAccount new was created", "ConfigMap settings was changed"):
        expect(asked).to_contain_text(change)
    expect(asked.get_by_role("insertion")).to_have_text("bd")
    page.get_by_role("slider", name="Earlier moment").press("Home")
    expect(asked).to_contain_text("ConfigMap settings was created")
    page.get_by_role("slider", name="Later moment").press("ArrowLeft")
    link(page, "Back to now").press("Enter")
    expect(page.locator("h1")).to_contain_text("to now")


def test_a_rewind_of_what_has_changed_since_it_was_shown_is_refused(k, visit):
    k.apply(settings("one"))
    k.apply(settings("two"))
    page = visit(f"/objects/ConfigMap/settings?namespace={k.ns}&tab=history")
    link(page, "Rewind to this").click()
    expect(page.get_by_role("deletion")).to_have_text("two")
    k.apply(settings("three"))
    page.get_by_role("button", name="Rewind 1 object").click()
    expect(page.get_by_text("The rewind was refused")).to_be_visible()
    expect(page.get_by_role("deletion")).to_have_text("three")
    assert k.get("configmap/settings").data.DB_HOST == "three"


def test_a_custom_kind_is_listed_in_its_own_columns_and_searched(k, visit):
    group = f"{k.ns}.example"
    version = {
        "name": "v1",
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
        "additionalPrinterColumns": [{"name": "Flavour", "type": "string", "jsonPath": ".spec.flavour"}],
    }
    spec = {"group": group, "scope": "Namespaced", "names": {"kind": "Cake", "plural": "cakes"}, "versions": [version]}
    k.apply_global(obj("CustomResourceDefinition", f"cakes.{group}", spec=spec))
    k(f"wait --for condition=Established crd/cakes.{group}")
    cake = {"apiVersion": f"{group}/v1"}
    k.apply(*(obj("Cake", name, spec={"flavour": it}) | cake for name, it in (("a", "lemon"), ("b", "plum"))))
    page = visit(f"/objects/Pod?namespace={k.ns}")
    page.get_by_label("Kind", exact=True).select_option(f"Cake.{group}")
    expect(page.get_by_role("columnheader")).to_have_text(["Name", "Flavour"])
    page.get_by_role("searchbox").press_sequentially("plum")
    expect(page.get_by_role("cell")).to_have_text(["b", "plum"])


def test_sql_runs_the_manuals_queries_and_bounds_an_answer(k, visit):
    page = visit("/sql")
    link(page, "How full is each node?").click()
    result = region(page, "Result")
    expect(result.get_by_role("cell", name=k.nodes()[0], exact=True)).to_be_visible()
    cases = {
        "SELECT generate_series(1, 1000000);": "The first 1,000 rows",
        "SELECT repeat('x', 10000000)": "x…",
        "SHOW transaction_read_only": "transaction_read_only",
        "SELECT body FROM troupe.objects": "ermission denied",
    }
    for query, shown in cases.items():
        page.get_by_label("Query", exact=True).fill(query)
        page.keyboard.press("Control+Enter")
        expect(result).to_contain_text(shown)


def test_markup_in_a_name_a_label_an_event_and_a_log_stays_text(k, visit):
    k.apply(pod("talker", box(f"echo '{MARKUP}'; until [ -e /tmp/go ]; do sleep 1; done; echo later; {IDLE}")))
    about = {"kind": "Pod", "namespace": k.ns, "name": "talker", "uid": k.ready("talker").metadata.uid}
    k.apply(obj("Event", "talker.1", involvedObject=about, type="Warning", reason=MARKUP, message=MARKUP))
    k.apply(obj("Role", MARKUP, {"annotations": {"note": MARKUP}}) | {"apiVersion": f"{RBAC}/v1"})
    talker = f"/objects/Pod/talker?namespace={k.ns}"
    page = visit(f"{talker}&tab=logs")

    def is_text(place):
        expect(place).to_contain_text(MARKUP)
        assert page.locator("#injected, img[src=x]").count() == 0

    is_text(page.get_by_role("log"))
    k("exec talker -- touch /tmp/go")
    expect(page.get_by_role("log")).to_contain_text("later")
    link(page, "Events").click()
    is_text(region(page, "Events"))
    page.goto(f"/objects/Role.{RBAC}?namespace={k.ns}")
    link(page, MARKUP).click()
    is_text(page.locator("h1"))
    for tab in ("History", "YAML"):
        link(page, tab).click()
        is_text(region(page, tab))

    # No API server stores such a label, so it is put into the answer on its way.
    assert "invalid" in k.refused("label pod talker", f"note={MARKUP}")
    headers = {"Authorization": f"Bearer {page.evaluate('localStorage.token')}"}
    real = page.request.get(f"/api/views/object?kind=Pod&namespace={k.ns}&name=talker", headers=headers).json()
    page.route("**/api/views/object?*", lambda route: route.fulfill(json=real | {"labels": {MARKUP: MARKUP}}))
    page.goto(talker)
    is_text(page.locator("dl"))


def status_of(console, path, method="GET", **headers):
    connection = http.client.HTTPConnection(console.host)
    connection.request(method, path, headers={name.replace("_", "-"): value for name, value in headers.items()})
    return connection.getresponse().status


def test_a_request_without_the_token_or_from_another_origin_is_refused(k, browser):
    console = Console(k)
    token = {"Authorization": f"Bearer {console.token}"}
    catalog = "/api/views/catalog"
    assert status_of(console, catalog, **token) == 200
    for path in ("/", "/?token=wrong", "/assets/main.js", catalog, f"{catalog}?token={console.token}"):
        assert status_of(console, path) == 401, path
    assert status_of(console, catalog, Authorization="Bearer wrong") == 401
    assert status_of(console, catalog, **token, Origin="http://elsewhere.test") == 403
    assert status_of(console, "/api/plan", "POST", **token, Origin="http://127.0.0.1:1") == 403
    assert status_of(console, catalog, **token, Host=console.host.replace("127.0.0.1", "rebound.test")) == 403
    for path in ("/api/v1/secrets", "/api/manifest", "/api/sql/logins", "/api/views/../../../api/v1/secrets"):
        assert status_of(console, path, **token) == 404, path

    with browser.new_context() as context:
        page = context.new_page()
        page.goto(console.origin)
        expect(page.locator("h1")).to_have_text("This console is locked")
        assert "script-src 'self';" in page.goto(console.url).headers["content-security-policy"]
        # Other servers on this host get the cookie, so it must not reach the cluster.
        [cookie] = context.cookies()
        assert status_of(console, catalog, Cookie=f"{cookie['name']}={cookie['value']}") == 401
        assert status_of(console, catalog, Authorization=f"Bearer {cookie['value']}") == 401


def test_the_browser_is_opened_without_the_token_on_its_command_line(k, browser):
    opener = k.dir / "opener"
    opener.write_text(f'#!/bin/sh\necho "$@" >{k.dir}/part && mv {k.dir}/part {k.dir}/arguments\n')
    opener.chmod(0o755)
    console = Console(k, "-n", k.ns, env={"BROWSER": str(opener)})
    until("the browser is started", (k.dir / "arguments").exists)
    file = Path((k.dir / "arguments").read_text().strip())
    assert console.token not in str(file) and file.stat().st_mode & 0o077 == 0
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(file.as_uri(), wait_until="commit")
        expect(page.get_by_text("Nothing runs here")).to_be_visible()
    console.stop()
    assert console.process.returncode == 0 and not file.exists()


def test_a_limited_user_sees_only_their_own(k, visit):
    user, other = f"{k.ns}-reader", f"{k.ns}-other"
    k.apply_global(obj("Namespace", other))
    k(f"create service clusterip theirs --tcp 80 -n {other}")
    k.apply(settings("db"), service("mine"), obj("Secret", "login"))
    then = latest_moment(k)
    grant(k, user, "view")
    k.apply(settings("bd"))

    page = visit("/", "--as", user)
    expect(region(page, "What is wrong")).to_contain_text("Service mine has no endpoint")
    expect(region(page, "Changed lately")).to_contain_text("ConfigMap settings")
    expect(region(page, "Nodes")).to_contain_text("Hidden from you")
    expect(page.get_by_label("Namespace", exact=True).locator("option")).to_have_text(["All namespaces", k.ns])
    expect(page.locator(".mark").first).to_be_attached()
    assert not re.search(f"{other}|theirs|Secret login", page.content())
    page.goto("/objects/Service")
    expect(page.locator("tbody").get_by_role("link")).to_have_text(["mine", k.ns])

    page.goto(f"/namespaces/{k.ns}")
    expect(card(page, "ConfigMap settings")).to_be_visible()
    expect(page.get_by_text("Hidden from you: secrets.")).to_be_visible()
    past_values = f"/objects/ConfigMap/settings?namespace={k.ns}&tab=yaml&at={then}"
    for path in (f"/namespaces/{other}", f"/objects/Secret?namespace={k.ns}", "/objects/Node", "/sql", past_values):
        page.goto(path)
        expect(page.get_by_text("Hidden from you", exact=True)).to_be_visible()
    page.goto(f"/compare?namespace={k.ns}&from={then}")
    expect(page.get_by_role("deletion")).to_have_text("(hidden)")
    assert "forbidden" in k.refused(f"--as {user} create --raw /troupe/v1/sql/query -f -", stdin="SELECT 1")


def test_a_secrets_values_are_never_sent_to_the_page(k):
    def secret(word):
        return obj("Secret", "login", {"annotations": {"copy": word}}, stringData={"password": word})

    k.apply(secret("first-password"))
    then, before = latest_moment(k), revision(k)
    k.apply(secret("second-password"))
    console = Console(k)
    name = f"kind=Secret&namespace={k.ns}&name=login"
    views = [f"{view}?{name}" for view in ("views/object", "views/list", "views/map", "views/changes", "why")]
    calls = [(f"{view}{moment}", None) for view in views for moment in ("", f"&at={then}")]
    calls += [(f"history?{name}", None), (f"rewind?{name}&revision={before}", None)]
    calls += [(f"views/comparison?{name}&from={then}", None)]
    calls += [("plan", json.dumps({"namespace": k.ns, "manifests": [{"name": "a", "text": json.dumps(secret("x"))}]}))]
    calls += [("sql/query", f"SELECT body FROM history WHERE namespace = '{k.ns}' AND name = 'login'")]
    for path, body in calls:
        connection = http.client.HTTPConnection(console.host)
        connection.request(
            "POST" if body else "GET", f"/api/{path}", body, {"Authorization": f"Bearer {console.token}"}
        )
        response = connection.getresponse()
        answer = response.read().decode()
        assert response.status == 200 and "login" in answer, f"{path}: {answer}"
        for word in ("first-password", "second-password"):
            assert word not in answer and base64.b64encode(word.encode()).decode() not in answer, path
        assert "sealed" not in answer, path


class Cable(socketserver.ThreadingTCPServer):
    """Carries connections to the API server while it is plugged in."""

    daemon_threads = True

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), None)
        self.target = target
        self.is_plugged = True
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, near, _):
        with socket.create_connection(self.target) as far:
            while True:
                source = select.select([near, far], [], [])[0][0]
                data = source.recv(65536)
                if not data or not self.is_plugged:
                    return
                (far if source is near else near).sendall(data)


def test_it_says_when_the_cluster_is_away_and_catches_up(k, visit):
    config = yaml.safe_load(k("config view --raw --flatten"))
    cluster = config["clusters"][0]["cluster"]
    server = urlsplit(cluster["server"])
    cable = Cable((server.hostname, server.port))
    k.undo.append(cable.shutdown)
    cluster |= {"server": f"https://127.0.0.1:{cable.server_address[1]}", "tls-server-name": server.hostname}
    (k.dir / "kubeconfig").write_text(yaml.safe_dump(config))
    k.apply(settings("db"))
    page = visit(f"/namespaces/{k.ns}", "--kubeconfig", k.dir / "kubeconfig")
    expect(card(page, "ConfigMap settings")).to_be_visible()

    cable.is_plugged = False
    expect(page.get_by_role("alert")).to_contain_text("The cluster is away")
    k.apply(obj("ConfigMap", "meanwhile"))
    expect(card(page, "ConfigMap settings")).to_be_visible()
    cable.is_plugged = True
    expect(card(page, "ConfigMap meanwhile")).to_be_visible()
    expect(page.get_by_role("alert")).to_be_empty()


@pytest.mark.parametrize(("viewport", "theme"), [(WIDE, "light"), (PHONE, "dark")], ids=["wide-light", "phone-dark"])
def test_every_page_is_accessible_and_fits_its_width(k, visit, viewport, theme):
    k.apply(settings("old"))
    then = latest_moment(k)
    k.apply(settings("db"), deployment("web", 1, box(f"echo up; {IDLE}")), service("web"), service("lost"))
    web = f"/objects/Pod/{k.settled('web', 1)[0].metadata.name}?namespace={k.ns}"
    paths = [
        "/",
        f"/namespaces/{k.ns}",
        f"/namespaces/{k.ns}?at={then}",
        f"/objects/Pod?namespace={k.ns}",
        *(f"{web}&tab={tab}" for tab in ("", "history", "events", "yaml", "logs")),
        f"/compare?namespace={k.ns}&from={then}",
        f"/rewind/Namespace/{k.ns}?at={then}",
        f"/plan?namespace={k.ns}#manifest={quote(json.dumps(deployment('web', 2)))}",
        f"/sql?query={quote('SELECT name FROM nodes')}",
        "/nowhere",
    ]
    page = visit("/", viewport=viewport, color_scheme=theme, reduced_motion="reduce")
    axe = Axe()
    for path in paths:
        page.goto(path)
        loaded(page)
        # Left to itself it would fetch the style sheets, which the page may not.
        found = axe.run(page, options={"resultTypes": ["violations"], "preload": False})
        assert not found.violations_count, f"{path}\n{found.generate_report()}"
        assert page.evaluate("document.documentElement.scrollWidth") <= viewport["width"], path
