#!/usr/bin/env python3
"""Finds where Troupe's defaults, validation and managed fields differ from kube-apiserver's.

Each sample in objects/ is changed in one place at a time, and sent as a dry run of a create, an update and an update
of the status. `record` keeps the answers of the server in $KUBECONFIG, and `check` compares another's with them.
Both need a throwaway cluster in which no controller runs, such as `troupe run api store`.
"""

import argparse
import json
import re
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

sys.dont_write_bytecode = True

from client import Client, Json, Reply, read_yaml  # noqa: E402
from mutations import Mutator, describe, mutated  # noqa: E402

TABLE = "application/json;as=Table;v=v1;g=meta.k8s.io"
# kube-apiserver has controllers of its own, which write the status of a few kinds.
SETTLING_SECONDS = 0.3
GENERATED = re.compile(
    r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|20(2[2-9]|[3-9]\d)-\d\d-\d\dT[\d:.]+Z|(?<=kube-api-access-)\w{5}"
    r'|(?<="resourceVersion": ")\d+|10\.96\.\d+\.\d+|(?<=Port": )3[0-2]\d{3}|(?<=")(\d+[smhdy])+(?=")|X509SHA256=\w+'
    r'|(?<=")(kubernetes|troupe)-admin(?=")'
)
# What the samples refer to.
FIXTURES: list[Json] = [
    {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}},
    {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "robot"}},
    {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "sandbox"}, "handler": "sandbox"}
    | {"overhead": {"podFixed": {"cpu": "10m"}}},
    {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "high"}, "value": 5}
    | {"preemptionPolicy": "Never"},
]
Case = tuple[str, Callable[[], Reply]]


class Server(Client):
    def collection(self, sample: Json) -> str:
        root = ("/apis/" if "/" in sample["apiVersion"] else "/api/") + sample["apiVersion"]
        found = next(row for row in self.send("GET", root).body["resources"] if row["kind"] == sample["kind"])
        return f"{root}{'/namespaces/default' * found['namespaced']}/{found['name']}"

    def cases(self, sample: Json, mutator: Mutator) -> Iterator[Case]:
        """Each must be sent, or passed over, before the next is asked for."""

        def case(name: str, method: str, url: str, body: Json) -> Case:
            return name, lambda: self.send(method, f"{url}?dryRun=All&fieldManager=compare", body)

        collection = self.collection(sample)
        url = f"{collection}/{sample['metadata']['name']}"
        changes = [(describe(*change), *change) for change in mutator.mutations(sample)]
        yield case("create", "POST", collection, sample)
        yield case("apply", "PATCH", url, sample)
        for name, path, new in changes:
            if path[0] != "status" or sample["kind"] == "Node":
                yield case(f"create {name}", "POST", collection, mutated(sample, path, new))
        self.send("POST", collection, sample)
        time.sleep(SETTLING_SECONDS)
        stored = self.send("GET", url)
        if stored.code != 200:
            return
        base = stored.body
        yield "table", lambda: self.send("GET", f"{url}?includeObject=None", accept=TABLE)
        for name, path, new in changes:
            if path[0] != "status" and (changed := mutated(base, path, new)):
                yield case(f"update {name}", "PUT", url, changed)
        if "status" in sample:
            base = base | {"status": sample["status"]}
            yield case("status", "PUT", f"{url}/status", base)
            for name, path, new in changes:
                if path[0] in ("status", "metadata") and (changed := mutated(base, path, new)):
                    yield case(f"status {name}", "PUT", f"{url}/status", changed)
            self.send("PUT", f"{url}/status", base)
            yield "table with status", lambda: self.send("GET", f"{url}?includeObject=None", accept=TABLE)
        self.send("PUT", url, mutated(self.send("GET", url).body, ("metadata", "finalizers"), []))
        yield "delete", lambda: self.send("DELETE", f"{url}?gracePeriodSeconds=0&propagationPolicy=Background")


def answer(reply: Reply) -> Json:
    """What two servers should agree on, in parts that are compared one by one."""
    body = json.loads(GENERATED.sub("_", json.dumps(reply.body)).replace('Port": _', 'Port": 1'))
    if not 200 <= reply.code < 300:
        causes = (body.get("details") or {}).get("causes", [])
        fields = sorted({f"{cause.get('reason')} {cause.get('field')}" for cause in causes})
        words = sorted({cause.get("message", "") for cause in causes}) or [body.get("message")]
        return {"code": reply.code, "causes": fields, "message": body.get("message"), "words": words}
    for column in body.get("columnDefinitions", []):
        del column["description"]
    managed = body.get("metadata", {}).pop("managedFields", None)
    warnings = sorted(warning for warning in reply.warnings if "Troupe" not in warning)
    return {"code": reply.code, "body": body, "managed": managed, "warnings": warnings}


def differences(wanted: Json, found: Json, path: str = "") -> Iterator[str]:
    if isinstance(wanted, dict) and isinstance(found, dict):
        for key in sorted(wanted.keys() | found.keys()):
            yield from differences(wanted.get(key, "<absent>"), found.get(key, "<absent>"), f"{path}.{key}")
    elif isinstance(wanted, list) and isinstance(found, list) and len(wanted) == len(found):
        for index, pair in enumerate(zip(wanted, found)):
            yield from differences(*pair, f"{path}.{index}")
    elif wanted != found:
        if isinstance(wanted, list) and isinstance(found, list):
            shared = [item for item in wanted if item in found]
            wanted, found = ([item for item in side if item not in shared] for side in (wanted, found))
        yield f"{path} should be {json.dumps(wanted)[:400]}, is {json.dumps(found)[:400]}"


def compare(wanted: Json, found: Json, parts: list[str]) -> tuple[str, str]:
    """The first part that differs, and how."""
    if wanted["code"] in (0, 500) and 400 <= found["code"] < 500:
        return "same", ""  # kube-apiserver takes some of its clients' mistakes for its own.
    if wanted["code"] != found["code"]:
        said = [f"{side['code']} {side.get('message') or ''}"[:400] for side in (wanted, found)]
        return "code", f"should be {said[0]}, is {said[1]}"
    for part in parts:
        if lines := list(differences(wanted.get(part), found.get(part))):
            return part, "; ".join(lines[:3])
    return "same", ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["record", "check"])
    parser.add_argument("answers", type=Path, help="a file of recorded answers")
    parser.add_argument("--only", type=Path, help="the output of an earlier check: try only its cases again")
    parser.add_argument("--messages", action="store_true", help="also compare the words of errors")
    options = parser.parse_args()
    parts = ["causes", "body", "managed", "warnings"] + ["words"] * options.messages
    recorded = json.loads(options.answers.read_text()) if options.command == "check" else {}
    only = options.only and {line.split("\t")[0] for line in options.only.read_text().splitlines()}
    server, mutator, counts = Server(), Mutator(), Counter[str]()
    for fixture in FIXTURES:
        server.send("POST", server.collection(fixture), fixture)
    for file in sorted(Path(__file__).with_name("objects").glob("*.yaml")):
        for sample_name, sample in read_yaml(file).items():
            sample["metadata"] = {"name": sample_name} | sample.get("metadata", {})
            for case_name, send in server.cases(sample, mutator):
                name = f"{sample_name}: {case_name}"
                if options.command == "record":
                    recorded[name] = answer(send())
                elif name in recorded and (not only or name in only or case_name == "delete"):
                    part, how = compare(recorded[name], answer(send()), parts)
                    counts[part] += 1
                    if how:
                        print(name, part, how, sep="\t", flush=True)
    if options.command == "record":
        options.answers.write_text(json.dumps(recorded))
    print(f"{len(recorded)} recorded:", ", ".join(f"{count} {part}" for part, count in counts.most_common()))
    return int(counts.total() > counts["same"])


if __name__ == "__main__":
    sys.exit(main())
