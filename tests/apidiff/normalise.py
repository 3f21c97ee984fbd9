"""Turn a reply into an answer: what must be the same on every conforming server.

A generated value becomes a label such as <uid@2>, where 2 is the step that first
showed it, so answers still say when a value must stay and when it must change.
"""

import copy
import hashlib
import ipaddress
import re

from compare import locate, remove, select

# Controllers write to these kinds at times of their own choosing.
CONTROLLED = {
    "CronJob",
    "CustomResourceDefinition",
    "DaemonSet",
    "Deployment",
    "HorizontalPodAutoscaler",
    "Job",
    "Namespace",
    "Node",
    "PersistentVolume",
    "PersistentVolumeClaim",
    "Pod",
    "PodDisruptionBudget",
    "ReplicaSet",
    "ReplicationController",
    "ResourceQuota",
    "StatefulSet",
}
UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{6})?Z")
TOKEN_VOLUME = re.compile(r"(?<=^kube-api-access-)[a-z0-9]{5}$")
NODE_PORTS = range(30000, 32768)


def as_list(option):
    return [option] if isinstance(option, str) else option or []


def is_ip(text):
    try:
        return bool(ipaddress.ip_address(text))
    except ValueError:
        return False


class Normaliser:
    def __init__(self, namespace, script):
        self.script = script  # the text of the case: what it spells out is never masked
        self.names = {namespace: "$ns"}
        self.first_seen = {}
        self.step = 0

    def label(self, kind, value):
        return f"<{kind}@{self.first_seen.setdefault((kind, value), self.step)}>"

    def reply(self, reply, options, created):
        answer, body = {"code": reply.code}, copy.deepcopy(reply.body)
        if options.get("warnings"):
            answer["warnings"] = sorted(self.mask(reply.warnings))
        if isinstance(body, dict) and body.get("kind") == "Status" and body.get("status") != "Success":
            answer["error"] = self.error(body, options)
        elif reply.code < 300:
            answer["type"], answer["body"] = reply.media_type, self.body(body, options, created)
        return answer

    def event(self, event, options):
        if event["type"] == "ERROR":
            return {"type": "ERROR", "error": self.error(event["object"], options)}
        if event["type"] == "BOOKMARK" and event["object"]["metadata"].get("resourceVersion"):
            event["object"]["metadata"]["resourceVersion"] = "<rv>"
        return {**event, "object": self.body(event["object"], options, False)}

    def error(self, status, options):
        causes = {f"{c.get('reason', '')} {c.get('field', '')}".strip() for c in select(status, "details.causes.*")}
        error = {key: status.get(key) for key in ("status", "code", "reason")}
        if causes:
            error["causes"] = sorted(self.mask(list(causes)))
        if options.get("message"):
            error["message"] = self.mask(status.get("message"))
        return error

    def body(self, body, options, created):
        if isinstance(body, dict):
            self.document(body, str(body.get("kind")), as_list(options.get("keep")), created)
        body = self.mask(body)
        for path in as_list(options.get("hide")):
            remove(body, path)
        if "show" not in options:
            return body
        found = {path: select(body, path) for path in as_list(options["show"])}
        return {
            path: values if "*" in path or len(values) > 1 else (values or [None])[0] for path, values in found.items()
        }

    def document(self, body, kind, keep, created):
        for path in ("metadata.resourceVersion", "metadata.continue") if kind.endswith(("List", "Table")) else ():
            for container, key in locate(body, path):
                container[key] = container[key] and f"<{key}>"
        if kind == "APIResourceList":
            body["resources"].sort(key=lambda resource: resource["name"])
            remove(body, "resources.*.storageVersionHash")
        elif kind == "APIGroupDiscoveryList":
            for resources in select(body, "items.*.versions.*.resources"):
                resources.sort(key=lambda resource: resource["resource"])
        elif kind == "Table":
            remove(body, "columnDefinitions.*.description")
            for index, name in enumerate(select(body, "columnDefinitions.*.name")):
                for cells in select(body, "rows.*.cells") if name in ("Age", "Last Seen", "First Seen") else ():
                    cells[index] = "<age>"
            for item in filter(None, select(body, "rows.*.object")):
                self.object(item, item.get("kind"), keep, False)
        elif kind.endswith("List"):
            for item in select(body, "items.*"):
                self.object(item, kind[:-4], keep, False)
        elif kind == "TokenRequest" and select(body, "status.token"):
            body["status"]["token"] = body["status"]["token"] and "<token>"
            self.object(body, kind, keep, created)
        else:
            self.object(body, kind, keep, created)

    def object(self, item, kind, keep, created):
        meta = item.get("metadata")
        if not isinstance(meta, dict):
            return
        if meta.get("resourceVersion") not in (None, "", "<rv>"):
            racy = kind in CONTROLLED or kind in ("Scale", "PartialObjectMetadata")
            meta["resourceVersion"] = "<rv>" if racy else self.label("rv", meta["resourceVersion"])
        name, prefix = meta.get("name", ""), meta.get("generateName", "")[:58]
        if prefix and re.fullmatch(re.escape(prefix) + "[a-z0-9]{5}", name):
            self.names = {name: self.mask(prefix) + self.label("suffix", name), **self.names}
        entries = meta.pop("managedFields", None)
        if entries is not None and "managedFields" in keep:
            ours = [
                e
                for e in entries
                if e["manager"] in ("apidiff", "before-first-apply") or f"fieldManager={e['manager']}" in self.script
            ]
            meta["managedFields"] = sorted(ours, key=lambda e: (e["manager"], e["operation"], e.get("subresource", "")))
        if kind in CONTROLLED and not created:
            if "status" not in keep:
                item.pop("status", None)
            remove(meta, 'annotations."deployment.kubernetes.io/revision"')
            if meta.get("annotations") == {}:
                del meta["annotations"]
        # A cluster may have default classes; the reference has none.
        for owner, key in (("PersistentVolumeClaim", "storageClassName"), ("Ingress", "ingressClassName")):
            if kind == owner and key not in self.script:
                remove(item, "spec." + key)

    def mask(self, value, key=None):
        if isinstance(value, dict):
            return {self.mask(k): self.mask(v, k) for k, v in value.items()}
        if isinstance(value, list):
            return [self.mask(v, key) for v in value]
        if key in ("nodePort", "healthCheckNodePort") and value in NODE_PORTS and str(value) not in self.script:
            return self.label("port", value)
        if not isinstance(value, str):
            return value
        if key in ("clusterIP", "clusterIPs") and is_ip(value):
            return self.label("ip", value)
        if (time := TIME.fullmatch(value)) and value not in self.script:
            return "<microtime>" if time[1] else "<time>"
        for name, placeholder in self.names.items():
            value = value.replace(name, placeholder)
        value = UUID.sub(lambda m: m[0] if m[0] in self.script else self.label("uid", m[0]), value)
        if len(value) > 1000:
            return f"<{len(value)} characters, sha256 {hashlib.sha256(value.encode()).hexdigest()[:16]}>"
        return TOKEN_VOLUME.sub("<suffix>", value)
