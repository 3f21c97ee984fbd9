"""One tab of a headless Chromium, driven through the DevTools protocol."""

import json
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

# Chromium reads commands from descriptor 3 and answers on 4. As root it has no sandbox.
LAUNCH = 'exec chromium --headless --no-sandbox --remote-debugging-pipe --window-size=1440,900 "$@" 3<&0 4>&1 >&2'


class Tab:
    def __init__(self, commands: IO[bytes], answers: IO[bytes]) -> None:
        self.commands, self.answers, self.sent = commands, answers, 0
        self.session: dict[str, str] = {}
        target = self.call("Target.createTarget", url="about:blank")["targetId"]
        self.session = self.call("Target.attachToTarget", targetId=target, flatten=True)

    def call(self, method: str, **params: Any) -> Any:
        self.sent += 1
        command = {"id": self.sent, "method": method, "params": params, **self.session}
        self.commands.write(json.dumps(command).encode() + b"\0")
        self.commands.flush()
        while (message := self.receive()).get("id") != self.sent:
            pass
        if "error" in message or "exceptionDetails" in message["result"]:
            raise SystemExit(f"{method} failed: {message}")
        return message["result"]

    def receive(self) -> Any:
        message = bytearray()
        while (byte := self.answers.read(1)) != b"\0":
            if not byte:
                raise SystemExit("Chromium has ended, or is not installed")
            message += byte
        return json.loads(message)

    def evaluate(self, expression: str) -> Any:
        answer = self.call("Runtime.evaluate", expression=expression, awaitPromise=True, returnByValue=True)
        return answer["result"].get("value")


@contextmanager
def tab() -> Iterator[Tab]:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        command = ["sh", "-c", LAUNCH, "chromium", f"--user-data-dir={profile}"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as run:
            assert run.stdin and run.stdout
            try:
                yield Tab(run.stdin, run.stdout)
            finally:
                run.terminate()
