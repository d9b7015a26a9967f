"""A real app server and a real Chromium."""

import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

PAGES = ("", "create", "select", "embed", "issue", "probe", "inspect", "evaluate", "trace", "cater", "jobs")
TITLES = {"": "Home", "cater": "CATER"} | {name: name.title() for name in PAGES if name not in {"", "cater"}}


@dataclass
class App:
    url: str
    token: str
    process: subprocess.Popen

    def link(self, page=""):
        return f"{self.url}/{page}?token={self.token}"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while True:
        with suppress(httpx.TransportError):
            if result := condition():
                return result
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)


@contextmanager
def running_app(workspace, command=(sys.executable, "-m", "clmtracing"), cwd=None):
    arguments = ["app", "--port", str(free_port()), "--no-browser", "--workspace", str(workspace)]
    with subprocess.Popen([*command, *arguments], stdout=subprocess.PIPE, text=True, cwd=cwd) as process:
        try:
            url, token = next(line for line in process.stdout if "?token=" in line).split()[-1].split("/?token=")
            wait_until(lambda: httpx.get(f"{url}/_stcore/health").is_success)
            yield App(url, token, process)
        finally:
            process.terminate()


@contextmanager
def chromium():
    names = ("chromium", "chromium-browser", "google-chrome")
    if not (path := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("no Chromium on PATH")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


def settle(page):
    """Wait until the script has run to its end."""
    expect(page.locator('[data-testid="stApp"][data-test-script-state="notRunning"] h1')).to_be_visible()
    expect(page.locator('[data-stale="true"], [data-testid="stSkeleton"]')).to_have_count(0)
    expect(page.get_by_test_id("stException")).to_have_count(0)


def go(page, title):
    page.get_by_test_id("stSidebarNav").get_by_role("link", name=title).click()
    expect(page.locator("h1")).to_have_text("CLMTracing" if title == "Home" else title)
    settle(page)


def fill(page, label, value):
    field = page.get_by_label(label, exact=True).and_(page.locator("input, textarea"))
    field.fill(str(value))
    field.blur()
    settle(page)


def click(page, name):
    page.get_by_role("button", name=name).click()
