"""Time the app through Chromium, or take the screenshot in docs/images. Linux only.

`wall` is what a visitor waits. `cpu` is the server's own CPU time over the same span, which other
programs on the machine disturb far less, and which leaves out the browser's drawing.
"""

import argparse
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import Page, expect

from scripts.measure.app_driver import (
    Server,
    choose,
    chromium,
    new_visitor,
    open_page,
    send,
    serving,
    settle,
)
from scripts.measure.recording import record

QUERIES = ["Asthma", "Cholera", "Migraine"]


class Clock:
    def __init__(self) -> None:
        self.server: Server | None = None
        self.figures: dict[str, dict[str, float]] = {}

    def cpu(self) -> float:
        if self.server is None:
            return 0.0
        fields = (
            Path(f"/proc/{self.server.process.pid}/stat").read_text().rpartition(")")[2].split()
        )
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    @contextmanager
    def span(self, name: str) -> Iterator[None]:
        """A name that comes again keeps its slowest figures."""
        wall, cpu = time.perf_counter(), self.cpu()
        yield
        spent = {"wall": time.perf_counter() - wall, "cpu": self.cpu() - cpu}
        earlier = self.figures.get(name, {})
        self.figures[name] = {k: round(max(v, earlier.get(k, 0)), 2) for k, v in spent.items()}


def start(page: Page, clock: Clock, stack: ExitStack, cache: str, **environment: str) -> None:
    """Both spans begin before the server's process does."""
    folder = Path(stack.enter_context(TemporaryDirectory()))
    with clock.span(f"first answer, {cache}"):
        with clock.span(f"home, {cache}"):
            clock.server = stack.enter_context(serving(folder, **environment))
            page.goto(clock.server.url)
            page.get_by_text("Know the limits").wait_for()
        page.get_by_role("button", name="Send a note").click()
        page.wait_for_selector(".findings")


def queries(page: Page, clock: Clock, name: str) -> None:
    open_page(page, "Reconstruct")
    page.wait_for_selector(".vega-embed")
    for text in QUERIES:
        settle(page)
        with clock.span(name):
            send(page, text)
            page.wait_for_selector(f".findings td:has-text('{text}')")
            settle(page)


def cold(page: Page, clock: Clock, stack: ExitStack) -> None:
    """With an empty cache. The server is stopped long before the whole index is built."""
    cache = stack.enter_context(TemporaryDirectory())
    start(page, clock, stack, "empty cache", STEALTH_CACHE=cache)
    expect(page.get_by_text("Indexing ICD-10-CM")).to_be_visible()
    queries(page, clock, "query while the index builds")


def warm(page: Page, clock: Clock, stack: ExitStack) -> None:
    """After `stealth prepare`."""
    start(page, clock, stack, "cached index")
    queries(page, clock, "query")
    with clock.span("coverage page, first opening"):
        open_page(page, "Coverage")
        page.get_by_text("Examples at this setting").wait_for()
    for percent in (45, 40, 35):
        settle(page)
        with clock.span("slider"):
            page.get_by_role("slider", name="Coverage").press("ArrowLeft")
            page.wait_for_selector(f".good .figure:text-is('{percent}%')")
            settle(page)


def attacks(page: Page, clock: Clock, stack: ExitStack) -> None:
    start(page, clock, stack, "cached index")
    clock.figures.clear()
    open_page(page, "Attacks")
    page.wait_for_selector(".figure")
    for option in page.get_by_test_id("stRadio").get_by_role("radiogroup").locator("label").all():
        option.click()
        page.wait_for_selector(".tag:text-is('Recorded')")
        settle(page)
        if option.inner_text().strip() == "Membership":  # it opens on a case that is not rerun
            choose(page, "Case", "full (not trained here): AUC")
            expect(page.get_by_role("button", name="Rerun live")).to_be_enabled()
        with clock.span(option.inner_text().strip().lower()):
            page.get_by_role("button", name="Rerun live").click()
            page.wait_for_selector(".tag:text-is('Live')")
            settle(page)


def screenshot(page: Page, clock: Clock, stack: ExitStack) -> None:
    """With an empty cache, it waits for the whole index, since there are no codes until then."""
    start(page, clock, stack, "cached index")
    open_page(page, "Reconstruct")
    page.set_viewport_size({"width": 1280, "height": 996})
    page.wait_for_selector(".codes")
    page.wait_for_selector(".vega-embed :is(svg, canvas)")
    page.locator(".codes .code").first.hover()
    page.wait_for_timeout(2000)
    page.screenshot(path=Path(__file__).parents[2] / "docs" / "images" / "reconstruct.png")
    clock.figures.clear()


if __name__ == "__main__":
    steps = {step.__name__: step for step in (cold, warm, attacks, screenshot)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", nargs="+", choices=steps)
    for name in parser.parse_args().steps:
        with chromium() as browser, ExitStack() as stack:
            clock = Clock()
            steps[name](new_visitor(browser, height=820), clock, stack)
            if clock.figures:
                load = {"load_average": round(os.getloadavg()[0], 1)}
                record("app", name, {"seconds": clock.figures} | load)
