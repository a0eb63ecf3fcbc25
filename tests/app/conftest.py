import base64
import html
import re
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from streamlit.testing.v1 import AppTest

APP = Path(__file__).parents[2] / "app.py"


@pytest.fixture(scope="session")
def small_corpus():
    """Some 500 ICD-10-CM rows, which stand in for all of them."""
    from stealth_model.data import load_records

    wanted = ("A0", "C50", "E11", "E78", "F10", "G43", "I10", "J4", "K7", "M8", "N1", "R07", "S72")
    return [row for row in load_records("icd10-short") if row.id.startswith(wanted)]


@pytest.fixture(scope="session")
def small_index(small_corpus, tmp_path_factory):
    from stealth_model.retrieval import Index

    folder = tmp_path_factory.mktemp("index")
    Index.build(small_corpus, out=folder, group_by="code", device="cpu")
    return folder


@pytest.fixture(scope="session")
def clinical_index(small_corpus, tmp_path_factory):
    """It passes for `icd10` in the space of `clinical`, and so gives codes with a confidence."""
    from stealth_model.data.builtin import builtin
    from stealth_model.encoder import Space
    from stealth_model.retrieval import Index

    index = Index.build(small_corpus, space=Space.of_model("clinical"), group_by="code")
    index.settings = replace(index.settings, source=f"icd10 ({builtin('icd10').release})")
    index.save(folder := tmp_path_factory.mktemp("clinical"))
    return folder


class Visitor:
    """One browser session. Every action runs the page, and fails the test on a traceback."""

    def __init__(self, page, **inputs):
        self.app = AppTest.from_file(str(APP), default_timeout=300)
        for name, value in inputs.items():
            self.app.session_state[name] = value
        self.open(page)

    def run(self):
        self.app.run()
        assert not self.app.exception
        return self

    def open(self, page):
        self.app.switch_page("app.py" if page == "home" else f"pages/{page}.py")
        return self.run()

    def set(self, **values):
        for key, value in values.items():
            self.app.get_by_key(key).set_value(value)
        return self.run()

    def click(self, label):
        buttons = [button for button in self.app.button if button.label == label]
        [button] = [button for button in buttons if not (button.key or "").startswith("nav_")]
        button.click()
        return self.run()

    def confirm(self, label):
        return self.click(label).click("Go ahead")

    def download(self, label):
        """The bytes that a click on this button sends to the browser."""
        [content] = re.findall(r'atob\("(.*?)"', self.click(label).html)
        return base64.b64decode(content)

    def upload(self, slot, name, content):
        return self.set(**{f"uploader_{slot}": (name, content, "application/octet-stream")})

    @property
    def html(self):
        return "\n".join(element.proto.body for element in self.app.get("html"))

    def texts(self, classes):
        """The text of each innermost element that has these classes."""
        return [_plain(m) for m in re.findall(rf'class="{classes}">(.*?)</div>', self.html, re.S)]

    @property
    def answer(self):
        """The grade and the text on the answer's card."""
        [card] = re.findall(r'class="answer .*', self.html)
        grade, text = re.search(r'class="tag \w+">(.*?)<.*?"entry">(.*?)</div>', card).groups()
        return grade, _plain(text)

    @property
    def figures(self):
        pairs = re.findall(r'"label">([^<]*)</div><div class="figure">([^<]*)<', self.html)
        return {_plain(label): value for label, value in pairs}

    @property
    def rows(self):
        return _rows(self.html)

    def table(self, classes):
        return _rows("".join(re.findall(rf'class="rows {classes}".*?</table>', self.html, re.S)))


def _rows(markup):
    rows = re.findall(r"<tr>(<td.*?)</tr>", markup, re.S)
    return [[_plain(cell) for cell in re.findall(r"<td.*?>(.*?)</td>", r, re.S)] for r in rows]


def _plain(markup):
    return html.unescape(re.sub(r"<[^>]*>", "", markup))


@pytest.fixture
def visit(small_index, monkeypatch):
    monkeypatch.setenv("STEALTH_APP_INDEX", str(small_index))
    # Streamlit leaves the page as `__main__`, which any process spawned later would run again.
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    return Visitor


@pytest.fixture(scope="session")
def driver():
    pytest.importorskip("playwright", reason="Playwright is not installed")
    from scripts.measure import app_driver

    if app_driver.CHROMIUM is None:
        pytest.skip("Chromium is not on PATH")
    return app_driver


@pytest.fixture(scope="session")
def server(driver, clinical_index, tmp_path_factory):
    """`stealth demo`, run from another folder."""
    folder = tmp_path_factory.mktemp("elsewhere")
    with driver.serving(folder, STEALTH_APP_INDEX=str(clinical_index)) as server:
        yield server
    log = (folder / "server.log").read_text()
    assert "zebra" not in log
    assert "Traceback" not in log
    assert "Network URL" not in log  # which Streamlit prints if it binds to more than localhost
    assert [path.name for path in folder.iterdir()] == ["server.log"]


@pytest.fixture(scope="module")  # while Playwright runs, no other test can use asyncio
def tab(driver, server):
    requests = []
    with driver.chromium() as browser:
        tab = driver.new_visitor(browser)
        tab.on("request", lambda request: requests.append(request.url))
        tab.goto(server.url)
        driver.settle(tab)
        yield tab
    assert [url for url in requests if not url.startswith((server.url, "data:", "blob:"))] == []
    assert [url for url in requests if "zebra" in url] == []


@pytest.fixture
def reset(driver):
    def reset(page):
        page.get_by_role("button", name="Reset everything").click()
        page.get_by_role("button", name="Go ahead").click()
        page.get_by_role("dialog").wait_for(state="hidden")
        driver.settle(page)

    return reset


@pytest.fixture
def page(tab, reset):
    yield tab
    reset(tab)


@pytest.fixture
def least_contrast():
    script = Path(__file__).with_name("contrast.js").read_text()
    return lambda page, parts=".tag, .note, th, button p": page.locator(parts).evaluate_all(script)
