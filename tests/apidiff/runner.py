"""Executing the steps of a case."""

import base64
import itertools
import json
import re
import secrets
import threading
import time
from urllib.parse import quote

from cases import RESOURCES
from client import Failure, Watch
from compare import merge, select
from normalise import Normaliser

PATIENCE = 15  # seconds that `until` waits
JSON = "application/json"
VERBS = {  # verb: (HTTP method, content type)
    "GET": ("GET", None),
    "WATCH": ("GET", None),
    "DELETE": ("DELETE", JSON),
    "POST": ("POST", JSON),
    "TRY": ("POST", JSON),
    "PUT": ("PUT", JSON),
    "EDIT": ("PUT", JSON),
    "MERGE": ("PATCH", "application/merge-patch+json"),
    "JSONPATCH": ("PATCH", "application/json-patch+json"),
    "STRATEGIC": ("PATCH", "application/strategic-merge-patch+json"),
    "APPLY": ("PATCH", "application/apply-patch+yaml"),
}
REFERENCE = re.compile(r"\$(\d+)\.([\w.]*\w)")
BINARY_NAMESPACE = b"apidiff-0000000000"  # stands for $ns in binary bodies; same length as a real one


class Cluster:
    """What the cases of one run share."""

    def __init__(self, client):
        self.client = client
        self.litter = []  # paths to delete at the end
        self.lock = threading.Lock()
        self.dry_run_namespaces = {}

    def post(self, path, kind, name):
        body = json.dumps({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}})
        return self.client.request("POST", path, body.encode(), {"Content-Type": JSON})

    def namespace(self, with_account):
        name = "apidiff-" + secrets.token_hex(5)
        reply = self.post("/api/v1/namespaces", "Namespace", name)
        if reply.code != 201:
            raise Failure(f"cannot create a namespace: {reply.code} {reply.text[:120].strip()}")
        self.litter.append(f"/api/v1/namespaces/{name}")
        if with_account:  # pods need it; do not wait for the controller
            self.post(f"/api/v1/namespaces/{name}/serviceaccounts", "ServiceAccount", "default")
        return name

    def dry_run_namespace(self, source):
        """Manifests include webhooks and bindings, so they are sent only if dry runs store nothing."""
        with self.lock:
            if source not in self.dry_run_namespaces:
                self.dry_run_namespaces[source] = None
                name = self.namespace(True)
                path = f"/api/v1/namespaces/{name}/configmaps"
                self.post(path + "?dryRun=All", "ConfigMap", "probe")
                if self.client.request("GET", path + "/probe").code == 404:
                    self.dry_run_namespaces[source] = name
        if not self.dry_run_namespaces[source]:
            raise Failure("not sent: needs a namespace and a dryRun=All that stores nothing")
        return self.dry_run_namespaces[source]

    def delete(self, path):
        try:
            self.client.request("DELETE", path)
        except Failure:
            pass


class Run:
    """One case in progress."""

    def __init__(self, cluster, case):
        self.cluster, self.client, self.case = cluster, cluster.client, case
        self.bodies, self.watch, self.sent, self.reply = [], None, "", None

    def prepare(self):
        script = repr(self.case.steps)
        if self.case.source:
            self.namespace = self.cluster.dry_run_namespace(self.case.source)
        else:
            self.namespace = self.cluster.namespace(with_account="pods" in script)
        self.normaliser = Normaliser(self.namespace, script)

    def close_watch(self):
        if self.watch:
            self.watch.close()

    def context(self, verbose):
        if self.reply is None:
            return []
        if verbose:
            return [f"sent: {self.sent[:4000]}", f"received: {self.reply.text[:4000].strip()}"]
        said = select(self.reply.body, "message") or [self.reply.text]
        return [f"server said: {str(said[0])[:200].strip()}"] if self.reply.code >= 400 else []

    def step(self, step):
        self.normaliser.step += 1
        verb, options = step.verb.upper(), self.expand(step.options)
        if verb in ("EVENTS", "SAME"):
            self.reply = None
            self.bodies.append(None)
            if verb == "SAME":
                return {"same": len(set(self.expand(step.target.split()))) == 1}
            return {"events": self.events(step.target, options)}
        deadline = time.monotonic() + PATIENCE
        while not self.settled(verb, self.exchange(verb, step, options), options.get("until")):
            if time.monotonic() > deadline:
                raise Failure(
                    f"gave up waiting for {options.get('until', 'no conflict')}; "
                    f"last reply: {self.reply.code} {self.reply.text[:200].strip()}"
                )
            time.sleep(0.2)
        self.client.timeouts = 0
        self.bodies.append(self.reply.body)
        if verb == "WATCH" and self.reply.code == 200:
            return {"code": 200}
        if options.get("refused"):
            return {"refused": self.reply.code in (400, 422, 500)}
        answer = self.normaliser.reply(self.reply, options, created=self.reply.code == 201)
        return answer if step.verb.isupper() else {"code": answer["code"]}

    @staticmethod
    def settled(verb, reply, until):
        if until is None:
            return not (verb == "EDIT" and reply.code == 409)
        return reply.code == until if isinstance(until, int) else any(select(reply.body, until))

    def events(self, count, options):
        events = self.watch.events()
        if "bookmarks" not in options.get("keep", ""):  # the one that ends initial events is always kept
            events = (e for e in events if e["type"] != "BOOKMARK" or select(e, "object.metadata.annotations"))
        events = itertools.islice(events, 100 if count == "all" else int(count))
        return [self.normaliser.event(event, options) for event in events]

    def expand(self, value):
        if isinstance(value, dict):
            return {self.expand(k): self.expand(v) for k, v in value.items()}
        if isinstance(value, list):
            return [self.expand(v) for v in value]
        if not isinstance(value, str):
            return value
        if whole := REFERENCE.fullmatch(value):
            return self.lookup(whole)
        value = REFERENCE.sub(lambda m: str(self.lookup(m)), value.replace("$ns", self.namespace))
        return re.sub(r"\$x(\d+)", lambda m: "x" * int(m[1]), value)

    def lookup(self, reference):
        found = select(self.bodies[int(reference[1]) - 1], reference[2])
        if not found:
            raise Failure(f"the reply to step {reference[1]} has no {reference[2]}")
        return found[0]

    def resolve(self, verb, target, body, options):
        """Expand `resource/name/subresource` to a URL path, and complete the body."""
        if target.startswith("/"):
            return target, body
        target, _, namespace = target.partition("@")
        plural, *rest = target.split("/")
        entry = self.expand(RESOURCES[plural])
        path = ("/apis/" if "/" in entry["api"] else "/api/") + entry["api"]
        if not entry.get("cluster") and namespace != "*":
            path += "/namespaces/" + (namespace or self.namespace)
        creating = verb in ("POST", "TRY") and len(rest) < 2
        if verb in ("POST", "TRY", "PUT", "APPLY"):
            frame = {"metadata": {"name": rest[0]}} if rest else {}
            if len(rest) < 2 or rest[1] == "status":
                frame.update(apiVersion=entry["api"], kind=entry["kind"])
                if verb != "APPLY" and not options.get("bare"):
                    frame = merge(entry.get("base", {}), frame)
            body = merge(frame, body or {})
        return "/".join([path, plural] + ([] if creating else rest)), body

    def exchange(self, verb, step, options):
        method, content_type = VERBS[verb]
        target, _, query = self.expand(step.target).partition("?")
        body = step.body if options.get("verbatim") else self.expand(step.body)
        path, body = self.resolve(verb, target, body, options)
        extra = {"TRY": "dryRun=All", "WATCH": "watch=true"}.get(verb)
        query = "&".join(filter(None, [extra, query]))
        url = quote(path, safe="/:") + ("?" + quote(query, safe="=&") if query else "")
        if verb == "EDIT":
            body = merge(self.client.request("GET", quote(path, safe="/:")).body, body or {})

        data = None if body is None else json.dumps(body).encode()
        if "text" in options:
            data = options["text"].encode()
        if "base64" in options:
            data = base64.b64decode(options["base64"]).replace(BINARY_NAMESPACE, self.namespace.encode())
        headers = {
            "Content-Type": data and options.get("type", content_type),
            "Accept": options.get("accept"),
            "Impersonate-User": options.get("as"),
            "Impersonate-Group": options.get("groups"),
        }
        headers = {name: value for name, value in headers.items() if value}
        self.sent = f"{method} {url} {headers} {(data or b'')[:4000].decode(errors='replace')}"

        if verb == "WATCH":
            self.close_watch()
            self.watch = Watch(self.client, url, headers, options.get("token"))
            self.reply = self.watch.reply
            return self.reply
        self.reply = self.client.request(method, url, data, headers, options.get("token"))
        # Deleting the namespace does not remove cluster-wide objects, and frees node ports only later.
        stored = method == "POST" and self.reply.code == 201 and "dryRun" not in query
        if stored and ("/namespaces/" not in path or path.endswith("/services")):
            self.cluster.litter += [f"{path}/{name}" for name in select(self.reply.body, "metadata.name")]
        return self.reply
