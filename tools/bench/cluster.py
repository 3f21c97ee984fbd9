"""A cluster with no node, in a directory of its own, and a small client for it."""

import base64
import http.client
import json
import os
import re
import ssl
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

METADATA_ONLY = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"


class Connection:
    """One kept-alive connection, for one thread."""

    def __init__(self, tls: ssl.SSLContext) -> None:
        self.http = http.client.HTTPSConnection("127.0.0.1", 6443, context=tls, timeout=600)

    def raw(self, method: str, path: str, body: Any = None) -> tuple[int, bytes]:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        self.http.request(method, path, None if body is None else json.dumps(body).encode(), {"Content-Type": kind})
        response = self.http.getresponse()
        return response.status, response.read()

    def call(self, method: str, path: str, body: Any = None) -> Any:
        status, data = self.raw(method, path, body)
        if status >= 300:
            raise SystemExit(f"{method} {path}: {status} {data[:300]!r}")
        return json.loads(data)

    def watch(self, path: str, query: str, accept: str = "application/json") -> http.client.HTTPResponse:
        """Opens a watch, whose lines are its events."""
        self.http.request("GET", f"{path}?watch=1&{query}", None, {"Accept": accept})
        response = self.http.getresponse()
        if response.status != 200:
            raise SystemExit(f"watch {path}: {response.status}")
        return response

    def namespace(self, name: str) -> str:
        """Makes a namespace that is ready for pods, and gives its path."""
        self.call("POST", "/api/v1/namespaces", {"metadata": {"name": name}})
        path = f"/api/v1/namespaces/{name}"
        until(lambda: self.raw("GET", f"{path}/serviceaccounts/default")[0] == 200)
        return path


class Cluster:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        # The bench has a PID namespace to itself, so all but these processes are the cluster's.
        self.bystanders = {1, os.getpid()}
        found = re.findall(r"(\S+)-data: (\S+)", (directory / "kubeconfig").read_text())
        pem = {name: base64.b64decode(data).decode() for name, data in found}
        self.tls = ssl.create_default_context(cadata=pem["certificate-authority"])
        (directory / "authority.pem").write_text(pem["certificate-authority"])
        (directory / "admin.pem").write_text(pem["client-certificate"] + pem["client-key"])
        self.tls.load_cert_chain(directory / "admin.pem")

    def connect(self) -> Connection:
        return Connection(self.tls)

    def download_milliseconds(self, path: str) -> float:
        """Times a long answer with curl: a thread here would wait for Python's lock after every TLS record."""
        keys: list[str | Path] = ["--cacert", self.directory / "authority.pem", "--cert", self.directory / "admin.pem"]
        report = ["--output", os.devnull, "--write-out", "%{time_total}"]
        curl = ["curl", "--silent", "--show-error", "--fail", "--http1.1", "--noproxy", "*"]
        return float(subprocess.check_output([*curl, *keys, *report, f"https://127.0.0.1:6443{path}"])) * 1000

    def usage(self) -> tuple[float, float]:
        """Proportional set size in MiB, and CPU seconds so far, of Troupe, Postgres and NATS."""
        kibibytes = ticks = 0
        for process in Path("/proc").glob("[0-9]*"):
            try:
                if int(process.name) not in self.bystanders:
                    lines = (process / "smaps_rollup").read_text().splitlines()
                    kibibytes += sum(int(line.split()[1]) for line in lines if line.startswith("Pss:"))
                    ticks += sum(map(int, (process / "stat").read_text().rpartition(")")[2].split()[11:15]))
            except OSError:
                continue  # It has just ended.
        return kibibytes / 1024, ticks / os.sysconf("SC_CLK_TCK")

    def await_idle(self) -> None:
        """Waits until the history gains nothing but the probe's calls, as happens once a rollout's Events are written."""
        query = "SELECT count(*) FROM history WHERE changed_at > now() - interval '1s' AND name <> 'probe'"
        command: list[str | Path] = [os.environ["TROUPE_BIN"], "sql", query, "--data-dir", self.directory]
        until(lambda: subprocess.check_output(command).split()[-1] == b"0")

    def disk(self) -> float:
        """The size of the data directory, in MiB."""
        listing = subprocess.run(["du", "-sk", self.directory], capture_output=True, check=False).stdout
        return int(listing.split()[0]) / 1024


@contextmanager
def started(**settings: str) -> Iterator[Cluster]:
    with tempfile.TemporaryDirectory(prefix="troupe-bench.") as scratch:
        directory, program = Path(scratch, "data"), os.environ["TROUPE_BIN"]
        variables = os.environ | {f"TROUPE_{name.upper()}": value for name, value in settings.items()}
        variables["TROUPE_DATA_DIR"] = str(directory)
        subprocess.run([program, "up", "--detach", "--nodes", "0"], env=variables, check=True, capture_output=True)
        try:
            yield Cluster(directory)
        finally:
            subprocess.run([program, "reset"], env=variables, check=False, capture_output=True)


def until(holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + 300
    while not holds():
        if time.monotonic() > deadline:
            raise SystemExit("gave up waiting")
        time.sleep(0.05)


def milliseconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return (time.perf_counter() - began) * 1000


def percentile(samples: list[float], share: float) -> float:
    return sorted(samples)[int(len(samples) * share)]
