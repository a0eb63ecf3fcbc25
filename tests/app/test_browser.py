"""`stealth demo`, from another folder, in real Chromium. The tests share one server and one tab."""

import csv
import io
import re
import time

import pytest

pytest.importorskip("playwright", reason="Playwright is not installed")

from playwright.sync_api import expect

from scripts.measure.app_driver import (
    CHROMIUM,
    choose,
    download,
    new_visitor,
    open_page,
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


def opened(envelopes, key):
    return [
        (open_id(e, key), decrypt(e, key)) for e in map(Envelope.from_json, envelopes.splitlines())
    ]


def csv_rows(saved):
    return csv.DictReader(io.StringIO(saved.decode("utf-8-sig")))


def streamlit_holds_a_file(server, wait=0):
    time.sleep(wait)
    return "UploadedFileManager" in server.get("/_stcore/metrics?families=cache_memory_bytes")


def codes(page):
    page.wait_for_selector(".codes")
    return page.locator(".codes .code").all_inner_texts()


def test_home_and_reconstruct_open_on_the_codes_of_a_note(page, least_contrast):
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


def test_a_download_holds_text_that_the_click_itself_submits(page, server, least_contrast):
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


def test_an_upload_is_previewed_read_as_picked_and_freed(page, server, reset):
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


def tables_fit(page):
    """Whether every cell lies within its table's frame, and the frame on the screen."""
    page.wait_for_selector(".rows td")
    return page.locator(".rows td").evaluate_all(
        """cells => cells.every(cell => cell.getBoundingClientRect().right
            <= Math.min(innerWidth, cell.closest(".rows").getBoundingClientRect().right))"""
    )


def open_view(page, name):
    page.get_by_role("tab", name=name).click()
    expect(page.get_by_role("tabpanel", name=name).locator(".note").first).to_be_visible()
    settle(page)


def test_a_phone_shows_each_page_from_its_top_and_every_column(tab, server):
    phone = new_visitor(tab.context.browser, width=390, height=844)
    phone.goto(server.url)
    phone.get_by_text("Know the limits").wait_for()
    settle(phone)
    start = phone.get_by_role("button", name="Take the ten-minute tour")
    start.evaluate("button => button.scrollIntoView({ block: 'center' })")
    start.click()
    phone.wait_for_selector(".vega-embed")
    settle(phone)
    expect(phone.get_by_text("Tour 1 of")).to_be_in_viewport(ratio=1, timeout=20_000)
    # Whether a new page keeps the old one's scroll is a race. Within a page, it always does.
    phone.locator(".vega-embed").scroll_into_view_if_needed()
    phone.get_by_role("button", name="End the tour").dispatch_event("click")
    expect(phone.locator("h1")).to_be_in_viewport(timeout=20_000)
    expect(phone.get_by_text("Tour 1 of")).to_be_hidden()
    settle(phone)
    phone.set_viewport_size({"width": 360, "height": 640})
    phone.get_by_text("Upload", exact=True).click()
    upload(phone, "wide.csv", b"id,text,ward,doctor,admitted\n1,fever,Cardiology,Locum,2024-01-02")
    assert tables_fit(phone)

    for name, views in {"Coverage": [], "Benchmarks": ["Speed", "Kernels"]}.items():
        phone.get_by_test_id("stExpandSidebarButton").click()
        open_page(phone, name)
        expect(phone.get_by_test_id("stSidebar")).not_to_be_in_viewport(timeout=20_000)
        assert tables_fit(phone), name
        for view in views:
            open_view(phone, view)
            assert tables_fit(phone), view
    heading = "cell => getComputedStyle(cell, '::before').content"
    assert phone.locator(".rows td").last.evaluate(heading) == '"Speed-up"'
    phone.close()


def test_settings_outlive_a_change_of_page(page):
    rows = (f"pear {number},{number % 2},{number % 3}" for number in range(12))
    open_page(page, "Coverage")
    page.get_by_role("slider", name="Threshold").press("ArrowLeft")
    page.get_by_text("Upload", exact=True).click()
    upload(page, "fruit.csv", "\n".join(["text,label,shelf", *rows]).encode())
    expect(page.get_by_text("share their label")).to_be_visible()
    page.get_by_role("combobox", name="Related entries share").scroll_into_view_if_needed()
    settle(page)
    choose(page, "Related entries share", "shelf")
    expect(page.get_by_text("share their shelf")).to_be_visible()
    open_page(page, "Benchmarks")
    open_view(page, "Kernels")
    page.get_by_text("SIE loss").click()
    expect(page.locator(".rows")).to_contain_text("texts a batch")
    open_page(page, "Encrypt")
    page.get_by_text("Base64").click()
    expect(page.locator("pre")).to_be_visible()

    open_page(page, "Coverage")
    assert "share their shelf" in page.inner_text("body")
    assert page.get_by_role("slider", name="Threshold").input_value() == "0.79"
    open_page(page, "Benchmarks")
    assert "texts a batch" in page.locator(".rows").first.inner_text()
    open_page(page, "Encrypt")
    assert page.locator("pre").is_visible()
