"""Reading cases and answers. The case format is described in FORMAT.md."""

import json
from dataclasses import dataclass, field
from pathlib import Path

import yaml


class Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
    """Leaves timestamps and a lone `=` as the strings they are in JSON."""


for tag in ("timestamp", "value"):
    Loader.add_constructor("tag:yaml.org,2002:" + tag, Loader.construct_scalar)

RESOURCES = yaml.load(Path(__file__).with_name("resources.yaml").read_text(), Loader)["resources"]
BY_KIND = {entry["kind"]: (plural, entry) for plural, entry in RESOURCES.items()}
OPTIONS = {
    "accept",
    "as",
    "bare",
    "base64",
    "groups",
    "hide",
    "keep",
    "message",
    "refused",
    "show",
    "text",
    "token",
    "type",
    "until",
    "verbatim",
    "warnings",
}


@dataclass
class Step:
    verb: str
    target: str
    body: object = None
    options: dict = field(default_factory=dict)


@dataclass
class Case:
    group: str
    name: str
    steps: list
    source: str = ""  # for manifests: the collection the object came from

    @property
    def id(self):
        return f"{self.group}/{self.name}"


def parse_step(entry):
    (head, body), *options = ({entry: None} if isinstance(entry, str) else entry).items()
    if unknown := dict(options).keys() - OPTIONS:
        raise SystemExit(f"unknown option {unknown} in step {head!r}")
    return Step(*head.split(" ", 1), body, dict(options))


def manifest_step(manifest):
    plural, entry = BY_KIND[manifest["kind"]]
    version = manifest["apiVersion"]
    path = ("/apis/" if "/" in version else "/api/") + version
    if not entry.get("cluster"):
        path += "/namespaces/$ns"
    manifest["metadata"].pop("namespace", None)
    return Step("TRY", f"{path}/{plural}", manifest, {"verbatim": True})


def load_cases(directory, groups=None):
    cases = []
    for path in sorted(directory.glob("*.yaml")):
        if not groups or path.stem in groups:
            for name, steps in yaml.load(path.read_text(), Loader).items():
                cases.append(Case(path.stem, name, [parse_step(step) for step in steps]))
    if not groups or "manifests" in groups:
        for path in sorted(directory.glob("manifests/*.yaml")):
            for name, manifest in yaml.load(path.read_text(), Loader).items():
                cases.append(Case("manifests", f"{path.stem}/{name}", [manifest_step(manifest)], path.stem))
    return cases


def load_answers(directory, group):
    path = directory / "answers" / f"{group}.json"
    return json.loads(path.read_text()) if path.exists() else {}


def save_answers(directory, group, answers):
    """One line per step, so that a re-recording gives a readable diff."""
    blocks = [
        json.dumps(name) + ": [\n" + ",\n".join(" " + json.dumps(step, sort_keys=True) for step in steps) + "]"
        for name, steps in answers.items()
    ]
    (directory / "answers").mkdir(exist_ok=True)
    (directory / "answers" / f"{group}.json").write_text("{\n" + ",\n".join(blocks) + "\n}\n")
