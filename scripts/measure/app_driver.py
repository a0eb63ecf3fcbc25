"""Start `stealth demo` and drive it with Chromium, for the browser test and measure/app.py."""

import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path

from playwright.sync_api import (
    Browser,
    FilePayload,
    Locator,
    Page,
    ViewportSize,
    expect,
    sync_playwright,
)

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "chrome"])), None)
PATIENCE_SECONDS = 300

_QUIET = """--disable-gpu --disable-quic --no-first-run --disable-background-networking
--disable-component-update --disable-sync"""


@dataclass
class Server:
    process: subprocess.Popen
    port: int

    @property
    def url(self) -> str:
        return f"http://localhost:{self.port}"

    def get(self, path: str) -> str:
        with closing(HTTPConnection("localhost", self.port)) as connection:
            connection.request("GET", path)
            return connection.getresponse().read().decode()

    def answers(self) -> bool:
        try:
            return self.get("/_stcore/health") == "ok"
        except OSError:
            return False


@contextmanager
def serving(folder: Path, **environment: str) -> Iterator[Server]:
    """Run in `folder`, which gets all that the server prints as server.log."""
    with socket.create_server(("localhost", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "stealth_model", "demo", "--no-browser", f"--port={port}"]
    log = folder / "server.log"
    with log.open("wb") as output:
        process = subprocess.Popen(
            command, cwd=folder, env=os.environ | environment, stdout=output, stderr=output
        )
    try:
        server, deadline = Server(process, port), time.monotonic() + PATIENCE_SECONDS
        while not server.answers():
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"The app did not start:\n{log.read_text()}")
            time.sleep(0.05)
        yield server
    finally:
        process.terminate()
        try:
            process.wait(PATIENCE_SECONDS)
        finally:
            process.kill()


@contextmanager
def chromium() -> Iterator[Browser]:
    expect.set_options(timeout=1000 * PATIENCE_SECONDS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=_QUIET.split())


def new_visitor(
    browser: Browser, width: int = 1280, height: int = 900, touch: bool = False
) -> Page:
    size: ViewportSize = {"width": width, "height": height}
    page = browser.new_page(viewport=size, reduced_motion="reduce", has_touch=touch)
    page.set_default_timeout(1000 * PATIENCE_SECONDS)
    return page


def settle(page: Page) -> None:
    """Wait until the script has run to its end."""
    page.wait_for_selector("[data-test-script-state=notRunning] h1")


def open_page(page: Page, name: str) -> None:
    page.get_by_test_id("stSidebar").get_by_text(name, exact=True).click()
    expect(page).to_have_title(f"{name} · STEALTH")
    settle(page)


def choose(page: Page, label: str, option: str) -> None:
    page.get_by_role("combobox", name=label).click()
    page.get_by_role("option", name=option, exact=True).click()


def download(page: Page, label: str, held_ms: int = 0) -> bytes:
    with page.expect_download() as saved:
        page.get_by_role("button", name=label).first.click(delay=held_ms)
    return saved.value.path().read_bytes()


def upload(page: Page, name: str, content: bytes) -> None:
    """Into the page's first empty uploader."""
    file: FilePayload = {"name": name, "mimeType": "application/octet-stream", "buffer": content}
    page.locator("input[type=file]").first.set_input_files(file)
    expect(page.get_by_text(name, exact=True).and_(page.locator("b"))).to_be_visible()
    settle(page)


def text_box(page: Page) -> Locator:
    return page.get_by_label("Note or message")


def send(page: Page, text: str) -> None:
    box = text_box(page)
    box.fill(text)
    box.press("Control+Enter")
