"""Runs `troupe console` beside a scenario, and drives it in Debian's Chromium."""

import os
import shutil
import subprocess
from contextlib import contextmanager
from urllib.parse import parse_qs, urlsplit

from playwright.sync_api import expect, sync_playwright

from kube import SCALE

TIMEOUT_MS = 120_000 * SCALE
WIDE = {"width": 1280, "height": 900}
PHONE = {"width": 360, "height": 740}


@contextmanager
def chromium():
    program = shutil.which("chromium")
    assert program, "Chromium is missing: run `apt-get install chromium`"
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


class Console:
    """A console that runs until the scenario ends."""

    def __init__(self, k, *arguments, env=None):
        argv = [os.environ["TROUPE_BIN"], "console", "--port", "0", *arguments]
        if env is None:
            argv.append("--no-browser")
        self.process = subprocess.Popen(argv, stdout=subprocess.PIPE, text=True, env={**k.env, **(env or {})})
        k.undo.append(self.stop)
        self.url = self.process.stdout.readline().strip()
        parts = urlsplit(self.url)
        assert parts.hostname == "127.0.0.1", f"the first line is {self.url!r}"
        self.host = parts.netloc
        self.origin = f"http://{self.host}"
        self.token = parse_qs(parts.query)["token"][0]

    def stop(self):
        self.process.terminate()
        self.process.wait()
        self.process.stdout.close()


class Visit:
    """A tab on a console. It notes script errors, what the content security policy blocks, and calls elsewhere."""

    def __init__(self, browser, console, path, **options):
        self.context = browser.new_context(base_url=console.origin, **{"viewport": WIDE, **options})
        self.context.set_default_timeout(TIMEOUT_MS)
        self.faults = []
        self.page = page = self.context.new_page()
        page.on("pageerror", lambda error: self.faults.append(error.stack))
        page.on("console", self.note_error)
        page.on("request", lambda it: it.url.startswith(f"{console.origin}/") or self.faults.append(it.url))
        page.goto(f"{path}{'&' if '?' in path else '?'}token={console.token}")

    def note_error(self, message):
        # A refusal by the cluster is an answer like any other.
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            self.faults.append(message.text)


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def card(page, name):
    """One on a map, such as `Deployment web`."""
    return page.get_by_role("group", name=name, exact=True)


def link(page, name):
    return page.get_by_role("link", name=name, exact=True)


def loaded(page):
    """Waits until the page shows the answers to all that it has asked."""
    page.evaluate("new Promise(requestAnimationFrame)")
    expect(page.locator("h1")).to_be_visible()
    expect(page.locator("[aria-busy=true]")).to_have_count(0)
