"""Paths into JSON values, merging, and the field-level diff."""

import json
import re

ABSENT = object()
SEGMENT = re.compile(r'\[([^=\]]+)=([^\]]*)\]|"([^"]*)"|([^.\[]+)')


def locate(value, path):
    """Every (container, key) that a path such as `items.*.metadata."a.b"` or `groups[name=apps]` names."""
    places = [([value], 0)]
    for field, wanted, quoted, plain in SEGMENT.findall(path):
        found = []
        for node in (container[key] for container, key in places):
            keys = range(len(node)) if isinstance(node, list) else node if isinstance(node, dict) else []
            if field:
                keys = [k for k in keys if isinstance(node[k], dict) and str(node[k].get(field)) == wanted]
            elif plain != "*":
                keys = [k for k in keys if str(k) == (quoted or plain)]
            found += [(node, k) for k in keys]
        places = found
    return places


def select(value, path):
    return [container[key] for container, key in locate(value, path)]


def remove(value, path):
    for container, key in reversed(locate(value, path)):
        del container[key]


def merge(base, patch):
    """JSON merge patch, without changing either argument."""
    if not isinstance(patch, dict):
        return patch
    merged = dict(base) if isinstance(base, dict) else {}
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = merge(merged.get(key), value)
    return merged


def brief(value, limit=160):
    text = "nothing" if value is ABSENT else json.dumps(value, sort_keys=True)
    return text if len(text) <= limit else text[:limit] + "..."


def diff(want, got, path=""):
    if not path and want.get("code") != got.get("code"):
        yield f"code: want {want.get('code')}, got {got.get('code')}"
        if "error" in want:
            yield f"error: want {brief(want['error'], 400)}"
    elif not path and want.keys() == {"code"}:
        return  # also an error that the reference gives as plain text: any body will do
    elif isinstance(want, dict) and isinstance(got, dict):
        for key in sorted(want.keys() | got.keys()):
            yield from diff(want.get(key, ABSENT), got.get(key, ABSENT), f"{path}.{key}".lstrip("."))
    elif isinstance(want, list) and isinstance(got, list):
        for i in range(max(len(want), len(got))):
            yield from diff(*(side[i] if i < len(side) else ABSENT for side in (want, got)), f"{path}[{i}]")
    elif want != got or type(want) is not type(got):
        yield f"{path}: want {brief(want)}, got {brief(got)}"
