"""Typing, pointing and reviewing, in real Chromium."""

import json
import re

import pytest

pytest.importorskip("playwright", reason="Playwright is not installed")

from playwright.sync_api import expect

from scripts.measure.app_driver import choose, download, new_visitor, open_page, settle, text_box

LONG_NOTE = "Migraine.\n" + "The weather was discussed.\n" * 40 + "Asthma."


@pytest.fixture
def touch(tab, server):
    def visitor(page, width):
        opened.append(new_visitor(tab.context.browser, width, 800, touch=True))
        opened[-1].goto(f"{server.url}/{page}")
        settle(opened[-1])
        return opened[-1]

    opened = []
    yield visitor
    for page in opened:
        page.close()


def test_text_typed_just_before_leaving_a_page_is_kept(touch):
    page = touch("encrypt", 1100)
    sidebar, box = page.get_by_test_id("stSidebar"), text_box(page)

    def arrives(name, text):
        expect(page).to_have_title(f"{name} · STEALTH")
        expect(page.locator("h1")).to_have_text(name)
        settle(page)
        assert box.input_value() == text

    box.fill("Asthma")
    sidebar.get_by_text("Reconstruct", exact=True).tap()
    arrives("Reconstruct", "Asthma")
    expect(page.locator(".words")).to_have_text("Asthma")
    box.fill("Gout")
    sidebar.get_by_text("Encrypt", exact=True).click(delay=15)
    arrives("Encrypt", "Gout")
    box.fill("Migraine")
    expect(page.get_by_text("for 8 bytes of text")).to_be_visible(timeout=30_000)  # with no blur
    page.go_back()
    arrives("Reconstruct", "Migraine")

    def pick(sample, text):
        page.get_by_text(sample, exact=True).tap()
        expect(box).to_have_value(text, timeout=30_000)
        settle(page)

    pick("In other words", "broken thigh bone")
    box.fill("broken left thigh bone")
    pick("In the corpus", "Type 2 diabetes mellitus")
    pick("Your text", "Migraine")
    pick("Your text 2", "broken left thigh bone")

    page.get_by_text("Each line is a message").tap()
    for count in (2, 3):  # the picker's labels change under it
        box.fill("Asthma\n" * count)
        expect(page.get_by_role("combobox")).to_have_value(f"Message 1 of {count}", timeout=30_000)


def test_a_code_shows_its_evidence_to_a_pointer_a_key_and_a_finger(touch, least_contrast):
    page = touch("reconstruct", 390)
    lit, codes = page.locator("mark[data-lit]"), page.locator(".codes .code")
    for theme in ("dark", "light"):
        page.emulate_media(color_scheme=theme)
        expect(page.locator(".stApp")).to_have_css("color-scheme", theme)
        codes.first.hover()
        expect(lit).to_have_text("Asthma exacerbation")
        assert least_contrast(page, "mark, .chip, .tag") >= 4.5
    strokes = page.locator(".legend mark").evaluate_all(
        """marks => marks.map(mark => getComputedStyle(mark))
            .map(style => style.textDecorationLine + style.textDecorationStyle)"""
    )
    assert len(set(strokes)) == 5
    codes.first.focus()
    page.keyboard.press("Tab")
    expect(lit).to_have_text("Type 2 diabetes")

    text_box(page).fill(LONG_NOTE)
    expect(codes).to_have_count(2)
    codes.last.tap()
    expect(lit).to_have_text("Asthma")
    expect(lit).to_be_in_viewport(timeout=30_000)


def test_a_coder_reviews_on_a_phone_and_goes_on_at_a_desk(touch, page, least_contrast):
    phone = touch("review", 360)
    phone.emulate_media(color_scheme="dark")
    phone.get_by_role("button", name="Try three sample visits").tap()
    expect(phone.locator("[data-tag]")).to_have_count(2)
    assert least_contrast(phone, "[data-tag]") >= 4.5
    for label in ("Code 3 visits", "Reject"):
        phone.get_by_role("button", name=label).first.tap()
    expect(phone.locator(".line.reject")).to_contain_text("J45")
    phone.get_by_role("button", name="Replace").first.tap()
    phone.get_by_label("Replace it with").fill("e1165")
    phone.get_by_role("button", name="E11.65").tap()
    expect(phone.locator(".line.replace")).to_contain_text("E11.65")
    for button in phone.locator(".st-key-steps button:visible").all():
        expect(button).to_be_in_viewport(ratio=1, timeout=30_000)
    assert phone.get_by_test_id("stMain").evaluate("main => main.scrollWidth <= innerWidth")
    worklist = download(phone, "Worklist")

    open_page(page, "Review")
    page.locator("input[type=file]").set_input_files(
        {"name": "coded.xlsx", "mimeType": "application/octet-stream", "buffer": worklist}
    )
    expect(page.get_by_text("1 of 3 done")).to_be_visible()
    settle(page)
    page.keyboard.press("a")
    expect(page.get_by_text("2 of 3 done")).to_be_visible()
    choose(page, "Encounter", "No column")
    expect(page.get_by_role("combobox", name="Visit")).not_to_have_value(re.compile("E-3"))
    choose(page, "Visit", "Visit 1 of 3 · 1001 · 2026-03-02")
    expect(page.locator(".line.replace")).to_contain_text("E11.65")
    first = json.loads(download(page, "FHIR").splitlines()[0])
    assert first["code"]["coding"][0]["code"] == "E11.65"
