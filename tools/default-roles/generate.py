#!/usr/bin/env python3
"""Write the table of default roles from what a new Kubernetes cluster has.

usage: kubectl get clusterroles,clusterrolebindings,roles,rolebindings -A -o json |
           generate.py > actors/api/src/bootstrap/roles.yaml
"""

import json
import re
import sys
from typing import Any

HEADER = """\
# The roles and bindings that Kubernetes 1.34 starts with, by kind and [namespace/]name.
# Written by tools/default-roles/generate.py."""


def flow(value: Any) -> str:
    """One line of YAML, with quotes only where they are needed."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{flow(key)}: {flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(flow, value)) + "]"
    plain = re.fullmatch(r"[A-Za-z/][\w./:-]*[\w/]", value) and value != "true"
    return str(value) if plain else json.dumps(value)


def describe(item: dict[str, Any]) -> list[str]:
    metadata = item["metadata"]
    lines = ["  " + "/".join(metadata[part] for part in ("namespace", "name") if part in metadata) + ":"]
    labels = {key: value for key, value in metadata["labels"].items() if key != "kubernetes.io/bootstrapping"}
    if labels:
        lines.append(f"    labels: {flow(labels)}")
    if "aggregationRule" in item:
        return [*lines, f"    aggregationRule: {flow(item['aggregationRule'])}"]
    if "roleRef" in item:
        lines.append(f"    roleRef: {flow({key: item['roleRef'][key] for key in ('kind', 'name')})}")
    for field in ("rules", "subjects"):
        entries = [{key: value for key, value in entry.items() if key != "apiGroup"} for entry in item.get(field, [])]
        if entries:
            lines += [f"    {field}:", *(f"    - {flow(entry)}" for entry in entries)]
    return lines


def main() -> None:
    items = json.load(sys.stdin)["items"]
    print(HEADER)
    for kind in ("ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding"):
        print(f"{kind}:", *(line for item in items if item["kind"] == kind for line in describe(item)), sep="\n")


if __name__ == "__main__":
    main()
