"""A small HTTP client for one API server: kubeconfig, keep-alive, deadlines."""

import base64
import http.client
import json
import os
import socket
import ssl
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import yaml

TIMEOUT = 10  # seconds for one exchange
GIVE_UP_AFTER = 16  # timeouts with no step answered in between, before the server counts as hung
MAX_BODY = 32 << 20


class Failure(Exception):
    """A case cannot go on."""


class Reply:
    def __init__(self, response, data):
        self.code = response.status
        self.media_type = response.headers.get_content_type()
        self.warnings = response.headers.get_all("Warning", [])
        self.text = data.decode(errors="replace")
        try:
            self.body = yaml.safe_load(data) if "yaml" in self.media_type else json.loads(data)
        except (ValueError, yaml.YAMLError):
            self.body = self.text


class Client:
    def __init__(self, cluster, user, directory):
        def blob(section, key):
            if section.get(key + "-data"):
                return base64.b64decode(section[key + "-data"])
            return (directory / section[key]).read_bytes() if section.get(key) else None

        def context():
            ca = blob(cluster, "certificate-authority")
            tls = ssl.create_default_context(cadata=ca and ca.decode())
            if cluster.get("insecure-skip-tls-verify"):
                tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
            return tls

        self.url = urlsplit(cluster["server"])
        self.token = user.get("token") or (blob(user, "tokenFile") or b"").decode().strip()
        self.tls = {True: context(), False: context()}  # keyed by "uses the client certificate"
        if certificate := blob(user, "client-certificate"):
            with tempfile.NamedTemporaryFile() as pem:
                pem.write(certificate + b"\n" + (blob(user, "client-key") or b""))
                pem.flush()
                self.tls[True].load_cert_chain(pem.name)
        self.local = threading.local()
        self.timeouts = 0

    @classmethod
    def from_kubeconfig(cls):
        path = Path(os.environ["KUBECONFIG"].split(os.pathsep)[0])
        config = yaml.safe_load(path.read_text())

        def named(kind, name):
            return {entry["name"]: entry[kind] for entry in config.get(kind + "s") or []}[name]

        context = named("context", config["current-context"])
        user = named("user", context["user"]) if context.get("user") else {}
        return cls(named("cluster", context["cluster"]), user, path.parent)

    def connect(self, own_identity):
        if self.url.scheme == "http":
            return http.client.HTTPConnection(self.url.netloc, timeout=TIMEOUT)
        return http.client.HTTPSConnection(self.url.netloc, timeout=TIMEOUT, context=self.tls[own_identity])

    @contextmanager
    def guard(self, connection, hang_counts=True):
        """Turn transport errors into Failure."""
        if self.timeouts >= GIVE_UP_AFTER:
            raise Failure("not tried: the server has stopped answering")
        try:
            yield
        except (OSError, http.client.HTTPException) as error:
            connection.close()
            self.timeouts += hang_counts and isinstance(error, socket.timeout)
            raise Failure(f"no answer: {error!r}") from None

    def start(self, connection, method, path, body, headers, token):
        headers = {"User-Agent": "apidiff", "Accept": "application/json", **(headers or {})}
        if bearer := self.token if token is None else token:
            headers["Authorization"] = "Bearer " + bearer
        try:
            connection.request(method, self.url.path.rstrip("/") + path, body, headers)
        except (BrokenPipeError, ConnectionResetError, ssl.SSLEOFError):
            if connection.sock is None:
                raise  # otherwise the server may have refused a large body early: read why
        return connection.getresponse()

    def request(self, method, path, body=None, headers=None, token=None):
        """token: None for the kubeconfig's identity, "" for none, else a bearer token."""
        reuse = token is None and len(body or b"") < 1 << 20
        if reuse and not hasattr(self.local, "connection"):
            self.local.connection = self.connect(True)
        connection = self.local.connection if reuse else self.connect(token is None)
        with self.guard(connection):
            was_open = connection.sock is not None
            try:
                response = self.start(connection, method, path, body, headers, token)
            except ConnectionError:
                if not was_open:
                    raise
                connection.close()  # the server closed an idle connection
                response = self.start(connection, method, path, body, headers, token)
            reply = Reply(response, b"".join(chunks(response, time.monotonic() + TIMEOUT)))
            response.close()
        if not reuse:
            connection.close()
        return reply


class Watch:
    """An open watch. `reply` has the code, and the body if the watch was refused."""

    def __init__(self, client, path, headers, token):
        self.client, self.connection, self.buffer = client, client.connect(token is None), b""
        with client.guard(self.connection, hang_counts=False):
            self.response = client.start(self.connection, "GET", path, None, headers, token)
            refusal = [] if self.response.status == 200 else chunks(self.response, time.monotonic() + TIMEOUT)
            self.reply = Reply(self.response, b"".join(refusal))

    def events(self):
        """Yield events until the server ends the stream."""
        source = chunks(self.response, time.monotonic() + TIMEOUT)
        while True:
            while b"\n" not in self.buffer:
                with self.client.guard(self.connection, hang_counts=False):
                    chunk = next(source, None)
                if chunk is None:
                    return
                self.buffer += chunk
            line, self.buffer = self.buffer.split(b"\n", 1)
            if line.strip():
                yield json.loads(line)

    def close(self):
        self.response.close()
        self.connection.close()


def chunks(response, deadline):
    size = 0
    while chunk := response.read1(1 << 16):
        size += len(chunk)
        if time.monotonic() > deadline or size > MAX_BODY:
            raise socket.timeout("the reply does not end")
        yield chunk
