"""One connection to the API server that $KUBECONFIG names."""

import base64
import http.client
import json
import os
import ssl
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import yaml  # type: ignore[import-untyped]

Json = Any


def read_yaml(path: Path) -> Json:
    return yaml.safe_load(path.read_text())


@dataclass
class Reply:
    code: int
    body: Json
    warnings: list[str]


class Client:
    def __init__(self) -> None:
        config = read_yaml(Path(os.environ["KUBECONFIG"]))
        cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
        tls = ssl.create_default_context(cadata=base64.b64decode(cluster["certificate-authority-data"]).decode())
        with tempfile.NamedTemporaryFile() as identity:
            identity.write(b"\n".join(base64.b64decode(user[f"client-{part}-data"]) for part in ("certificate", "key")))
            identity.flush()
            tls.load_cert_chain(identity.name)
        self.connection = http.client.HTTPSConnection(urlsplit(cluster["server"]).netloc, context=tls, timeout=60)

    def send(self, method: str, path: str, body: Json = None, accept: str = "application/json") -> Reply:
        """A PATCH is a server-side apply. A connection that breaks gives the code 0."""
        form = "application/apply-patch+yaml" if method == "PATCH" else "application/json"
        headers = {"Accept": accept, "Content-Type": form, "User-Agent": "compare"}
        try:
            self.connection.request(method, path, None if body is None else json.dumps(body).encode(), headers)
            response = self.connection.getresponse()
            text = response.read()
        except (OSError, http.client.HTTPException) as error:
            self.connection.close()
            return Reply(0, {"message": repr(error)}, [])
        answer = json.loads(text) if text.startswith(b"{") else {"message": text.decode()}
        return Reply(response.status, answer, response.headers.get_all("Warning", []))
