"""Makes the objects that differ from a sample in one place, with the help of the field table."""

import copy
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from client import Json

TABLE = Path(__file__).resolve().parents[2] / "model/schema/src/fields.txt"
REMOVE = object()
Steps = tuple[str | int, ...]

# For each type that JSON writes as one value: what to try in a field that is absent, and in one that is present.
SCALARS: dict[str, tuple[list[Json], list[Json]]] = {
    "string": (["other", "Not Valid/../"], ["", "other", "Not Valid/../", "x" * 300]),
    "bool": ([True, False], [True, False]),
    "int32": ([-1, 0, 7], [-1, 0, 7, 2**31 - 1]),
    "int64": ([-1, 0, 7], [-1, 0, 7, 2**40]),
    "float64": ([1.5], [-1.5]),
    "bytes": (["eA=="], ["", "eA=="]),
    "IntOrString": ([0, "7%"], [-1, 0, 7, 70000, "0%", "200%", "other", ""]),
    "Quantity": (["7"], ["-1", "0", "0.0001", "7Ti"]),
    "Time": (["2021-01-01T00:00:00Z"], ["2019-01-01T00:00:00Z"]),
    "MicroTime": (["2021-01-01T00:00:00.000000Z"], ["2019-01-01T00:00:00.000000Z"]),
    "RawExtension": ([{"k": "v"}], [{"other": 1}, "text"]),
}


@dataclass
class Field:
    type: str
    choices: list[str]


class Table:
    def __init__(self) -> None:
        self.types: dict[str, list[tuple[str, Field]]] = {}
        self.kinds: dict[tuple[str, str], str] = {}
        owner = ""
        for line in TABLE.read_text().splitlines():
            words = line.split()
            if line.startswith("  "):
                choices = line.partition(" enum=")[2].split(",") if " enum=" in line else []
                self.types[owner].append((words[1], Field(words[2], choices)))
            elif words and not line.startswith("#"):
                owner = words[0]
                self.types[owner] = []
                for fact in words[1:]:
                    if fact.startswith("kind="):
                        self.kinds[fact[5:], owner.rpartition(".")[2]] = owner

    def fields(self, owner: str) -> Iterator[tuple[str, Field]]:
        """The fields of a type, those of inlined types among them, with their types' names in full."""
        for name, field in self.types.get(owner, []):
            bare = field.type.replace("*", "").rpartition("]")[2]
            full = next((name for name in (f"{owner.rpartition('.')[0]}.{bare}", bare) if name in self.types), bare)
            if name == "-":
                yield from self.fields(full)
            else:
                yield name, Field(field.type.replace("*", "").removesuffix(bare) + full, field.choices)


class Mutator:
    """Tries each field of a type once for each kind, however often the type comes up."""

    def __init__(self) -> None:
        self.table = Table()
        self.tried: set[tuple[str, ...]] = set()
        self.kind = ""

    def mutations(self, sample: Json) -> Iterator[tuple[Steps, Json]]:
        self.kind = f"{sample['apiVersion']} {sample['kind']}"
        yield from self.inside((), sample, self.table.kinds[sample["apiVersion"], sample["kind"]])

    def inside(self, path: Steps, value: Json, owner: str) -> Iterator[tuple[Steps, Json]]:
        # What all pods and all metadata share is tried in depth on Pods alone.
        shared = not self.kind.endswith(("Pod", "PodTemplate")) and owner.endswith((".PodSpec", ".ObjectMeta"))
        for name, field in self.table.fields(owner):
            if (not path and name in ("apiVersion", "kind")) or name in ("managedFields", "resourceVersion"):
                continue
            if shared and name not in ("restartPolicy", "activeDeadlineSeconds", "labels", "finalizers", "name"):
                continue
            if name in value:
                yield (*path, name), REMOVE
                yield from self.present((*path, name), value[name], field)
            elif (self.kind, owner, name) not in self.tried:
                self.tried.add((self.kind, owner, name))
                yield from (((*path, name), new) for new in absent(field))

    def present(self, path: Steps, value: Json, field: Field) -> Iterator[tuple[Steps, Json]]:
        if field.type.startswith("[]"):
            yield path, []
            yield path, value + value[:1]
            for index, item in enumerate(value):
                yield from self.present((*path, index), item, Field(field.type[2:], field.choices))
        elif field.type.startswith("map["):
            for entry in list(value.values())[:1]:
                yield from ((path, value | {key: entry}) for key in SCALARS["string"][0])
            for key, entry in list(value.items())[:2]:
                yield from self.present((*path, key), entry, Field(field.type.partition("]")[2], field.choices))
        elif scalars := SCALARS.get(field.type.rpartition(".")[2]):
            tries = ["", "other", *field.choices] if field.choices else scalars[1]
            yield from ((path, new) for new in tries if new != value)
        elif isinstance(value, dict):
            yield path, {}
            yield from self.inside(path, value, field.type)


def absent(field: Field) -> list[Json]:
    if field.type.startswith("[]"):
        return [[item] for item in absent(Field(field.type[2:], field.choices))]
    if field.type.startswith("map["):
        entry = absent(Field(field.type.partition("]")[2], field.choices))[0]
        return [{"other": entry}, {"Not Valid/../": entry}]
    if field.choices:
        return ["other", *field.choices]
    return SCALARS.get(field.type.rpartition(".")[2], ([{}], []))[0]


def describe(path: Steps, new: Json) -> str:
    text = "removed" if new is REMOVE else json.dumps(new)
    return f"{'.'.join(map(str, path))} {text if len(text) < 60 else f'...{text[-50:]} ({len(text)} bytes)'}"


def mutated(sample: Json, path: Steps, new: Json) -> Json:
    """A copy of `sample` with the change, or None if it has no such place."""
    parent = changed = copy.deepcopy(sample)
    try:
        for step in path[:-1]:
            parent = parent[step]
        if new is REMOVE:
            del parent[path[-1]]
        else:
            parent[path[-1]] = new
    except (KeyError, IndexError, TypeError):
        return None
    return changed
