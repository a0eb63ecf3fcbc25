"""`stealth demo`, from another folder, in real Chromium. The tests share one server and one tab."""

import csv
import io
import re
import time
from pathlib import Path

import pytest

pytest.importorskip("playwright", reason="Playwright is not installed")

from playwright.sync_api import expect

from scripts.measure.app_driver import (
    CHROMIUM,
    choose,
    chromium,
    download,
    new_visitor,
    open_page,
    serving,
    settle,
    text_box,
    upload,
)
from stealth_model.crypto import Envelope, open_id, parse_key
from stealth_model.crypto.plaintext import decrypt

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not on PATH")

SECRET = "<b>zebra</b> ![stripes](zebra.png) in my garden"
CODED = {"J45", "E11", "E78"}
STATS_SECONDS = 5.1  # Streamlit reuses its memory figures for this long


@pytest.fixture(scope="module")
def server(clinical_index, tmp_path_factory):
    folder = tmp_path_factory.mktemp("elsewhere")
    with serving(folder, STEALTH_APP_INDEX=str(clinical_index)) as server:
        yield server
    log = (folder / "server.log").read_text()
    assert "zebra" not in log
    assert "Traceback" not in log
    assert "Network URL" not in log  # which Streamlit prints if it binds to more than localhost
    assert [path.name for path in folder.iterdir()] == ["server.log"]


@pytest.fixture(scope="module")
def tab(server):
    requests = []
    with chromium() as browser:
        tab = new_visitor(browser)
        tab.on("request", lambda request: requests.append(request.url))
        tab.goto(server.url)
        settle(tab)
        yield tab
    assert [url for url in requests if not url.startswith((server.url, "data:", "blob:"))] == []
    assert [url for url in requests if "zebra" in url] == []


@pytest.fixture
def page(tab):
    yield tab
    reset(tab)


def reset(page):
    page.get_by_role("button", name="Reset everything").click()
    page.get_by_role("button", name="Go ahead").click()
    expect(page.get_by_role("dialog")).to_be_hidden()
    settle(page)


def opened(envelopes, key):
    return [
        (open_id(e, key), decrypt(e, key)) for e in map(Envelope.from_json, envelopes.splitlines())
    ]


def least_contrast(page):
    script = Path(__file__).with_name("contrast.js").read_text()
    return page.locator(".tag, .note, th, button p").evaluate_all(script)


def csv_rows(saved):
    return csv.DictReader(io.StringIO(saved.decode("utf-8-sig")))


def streamlit_holds_a_file(server, wait=0):
    time.sleep(wait)
    return "UploadedFileManager" in server.get("/_stcore/metrics?families=cache_memory_bytes")


def codes(page):
    page.wait_for_selector(".codes")
    return page.locator(".codes .code").all_inner_texts()


def test_home_and_reconstruct_open_on_the_codes_of_a_note(page):
    open_page(page, "Home")
    page.get_by_role("button", name="Send a note").click()
    sent = codes(page)
    assert {code[:3] for code in sent} >= CODED
    expect(page.locator(".findings tr", has_text="“chest pain”")).to_contain_text("Absent")
    sizes = re.findall(r"([\d,]+) bytes. For another note: ([\d,]+)", page.inner_text("body"))
    assert least_contrast(page) >= 4.5
    assert len(sizes) == 2 and all(one == other for one, other in sizes)

    open_page(page, "Reconstruct")
    page.wait_for_selector(".vega-embed")
    assert codes(page) == sent
    [row] = csv_rows(download(page, "Results as CSV"))
    assert row["codes"].split() == sent
    page.get_by_text("Each line is a message").click()
    expect(page.locator(".batch.codes tr", has_text="Migraine").first).to_contain_text("G43")


def test_a_download_holds_text_that_the_click_itself_submits(page, server):
    open_page(page, "Encrypt")
    key, box = parse_key(download(page, "Key")), text_box(page)
    for text in ("first", "Asthma\nMigraine"):
        box.fill(text)
        assert [text for _, text in opened(download(page, "Envelopes"), key)] == [text]
    box.fill(SECRET)
    envelopes = download(page, "Envelopes", held_ms=500)  # the page reruns under the finger
    assert opened(envelopes, key) == [("1", SECRET)]

    open_page(page, "Reconstruct")
    expect(box).to_have_value(SECRET)
    page.get_by_text("One entry").click()
    page.get_by_role("button", name="Put this sentence in the corpus").click()
    expect(page.locator(".answer .entry")).to_have_text(SECRET)
    for text, held_ms in (("Asthma", 0), ("Migraine", 500)):
        box.fill(text)
        [row] = csv_rows(download(page, "Results as CSV", held_ms))
        assert row["text"] == text
        expect(page.locator(".answer .entry")).to_have_text(text)

    other = new_visitor(page.context.browser, width=390, height=800)
    other.emulate_media(color_scheme="dark")
    other.goto(f"{server.url}/reconstruct")
    expect(other.locator(".findings")).to_be_visible()
    assert "zebra" not in other.content()
    typed, answer = (other.locator(part).first.bounding_box() for part in ("textarea", "h3"))
    assert answer["y"] - (typed["y"] + typed["height"]) < 290
    assert other.locator(".codes, .findings").evaluate_all(
        "tables => tables.every(table => table.scrollWidth <= table.clientWidth)"
    )
    assert least_contrast(other) >= 4.5
    other.close()

    page.get_by_text("Upload", exact=True).first.click()
    expect(page.get_by_text("No envelopes yet")).to_be_visible()
    upload(page, "envelopes.jsonl", envelopes)
    expect(page.locator(".answer .entry")).to_have_text(SECRET)


def test_an_upload_is_previewed_read_as_picked_and_freed(page, server):
    open_page(page, "Encrypt")
    page.get_by_text("Upload", exact=True).click()
    upload(page, "ward.csv", b"id,Messages,Date\nzebra,fever,2024-01-02")
    expect(page.locator(".preview td")).to_have_text(["zebra", "fever", "2024-01-02"])
    choose(page, "Ids", "Row numbers")
    key = parse_key(download(page, "Key"))
    assert opened(download(page, "Envelopes"), key) == [("1", "fever")]

    assert streamlit_holds_a_file(server)
    page.get_by_role("button", name="Remove").click()
    expect(page.get_by_text("Nothing to encrypt yet")).to_be_visible()
    assert not streamlit_holds_a_file(server, wait=STATS_SECONDS)
    upload(page, "again.csv", b"id,text\nzebra,cough")
    expect(page.locator(".preview td")).to_have_text(["zebra", "cough"])
    reset(page)
    assert not streamlit_holds_a_file(server, wait=STATS_SECONDS)


def test_coverage_and_a_live_attack_that_a_click_does_not_stop(page):
    open_page(page, "Coverage")
    expect(page.locator(".good .figure")).to_have_text("50%")
    page.get_by_role("slider", name="Coverage").press("ArrowLeft")
    expect(page.locator(".good .figure")).to_have_text("45%")
    expect(page.locator(".vega-embed :is(svg, canvas)").first).to_be_visible()

    open_page(page, "Attacks")
    page.get_by_text("Page watching", exact=True).click()
    expect(page.locator(".bad .figure")).to_have_text("1.00")
    page.get_by_text("Defend with: hidden search").click()
    expect(page.locator(".good .figure")).to_have_text("0.02")
    page.get_by_text("Linkage", exact=True).click()
    expect(page.get_by_text("Takes the nearest entry")).to_be_visible()
    settle(page)
    bar = page.locator(".vega-embed .mark-rect path").first.bounding_box()
    assert bar["width"] > 100  # a stacked axis would leave the attacker's bar undrawn
    page.get_by_role("button", name="Rerun live").click()
    page.get_by_text("Defend with").click()
    expect(page.get_by_text("What was recovered")).to_be_visible()
    expect(page.get_by_text("sealed, 100% of the corpus")).to_be_visible()
