"""`stealth demo`, from another folder, in real Chromium."""

import pytest

pytest.importorskip("playwright", reason="Playwright is not installed")

from playwright.sync_api import expect

from scripts.app_driver import CHROMIUM, chromium, new_visitor, open_page, send, serving, settle

SECRET = "<b>zebra</b> ![stripes](zebra.png) in my garden"


@pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not on PATH")
def test_encrypt_reconstruct_coverage_and_an_attack(small_index, tmp_path):
    folder, requests = tmp_path / "elsewhere", []
    folder.mkdir()
    with serving(folder, STEALTH_APP_INDEX=str(small_index)) as server, chromium() as browser:
        page = new_visitor(browser)
        page.on("request", lambda request: requests.append(request.url))
        page.goto(f"{server.url}/encrypt")
        settle(page)
        send(page, SECRET)
        expect(page.locator(".figure").first).to_have_text(f"{len(SECRET)} bytes")
        settle(page)
        with page.expect_download() as download:
            page.get_by_role("button", name="Envelopes").click()
        download.value.save_as(envelopes := tmp_path / "envelopes.jsonl")

        open_page(page, "Reconstruct")
        expect(page.get_by_label("Messages, one a line")).to_have_value(SECRET)
        expect(page.locator(".answer")).to_contain_text("No match")
        page.get_by_role("button", name="Put this sentence in the corpus").click()
        expect(page.locator(".answer .entry")).to_have_text(SECRET)

        other = new_visitor(browser)
        other.goto(f"{server.url}/reconstruct")
        expect(other.locator(".answer")).to_be_visible()
        assert "zebra" not in other.content()
        other.close()

        page.get_by_text("Upload", exact=True).first.click()
        expect(page.get_by_text("No envelopes yet")).to_be_visible()
        page.locator("input[type=file]").first.set_input_files(envelopes)
        expect(page.locator(".answer .entry")).to_have_text(SECRET)

        open_page(page, "Coverage")
        expect(page.locator(".good .figure")).to_have_text("50%")
        page.get_by_role("slider", name="Coverage").press("ArrowLeft")
        expect(page.locator(".good .figure")).to_have_text("45%")
        expect(page.locator(".vega-embed :is(svg, canvas)").first).to_be_visible()

        open_page(page, "Attacks")
        page.get_by_text("Linkage", exact=True).click()
        settle(page)
        page.get_by_role("button", name="Rerun live").click()
        expect(page.get_by_text("What was recovered")).to_be_visible()
        settle(page)
        bar = page.locator(".vega-embed .mark-rect path").first.bounding_box()
        assert bar["width"] > 100  # a stacked axis would leave the attacker's bar undrawn

    assert [url for url in requests if not url.startswith((server.url, "data:", "blob:"))] == []
    assert [url for url in requests if "zebra" in url] == []
    log = (folder / "server.log").read_text()
    assert "zebra" not in log
    assert "Traceback" not in log
    assert "Network URL" not in log  # which Streamlit prints if it binds to more than localhost
    assert [path.name for path in folder.iterdir()] == ["server.log"]
