"""The app in real Chromium, while its index is still being built."""

import shutil
from contextlib import ExitStack

from stealth_model._io import exclusive
from stealth_model.data.builtin import builtin
from stealth_model.encoder import Space
from stealth_model.locations import cache_dir
from stealth_model.retrieval import Index
from stealth_model.retrieval.builtin import builtin_folder


def test_coverage_has_no_figure_until_the_index_is_whole(driver, clinical_index, tmp_path):
    from playwright.sync_api import expect

    indexes = tmp_path / "cache" / "indexes"
    indexes.mkdir(parents=True)
    for part in set(cache_dir().iterdir()) - {cache_dir() / "indexes"}:
        (indexes.parent / part.name).symlink_to(part)
    whole = indexes / builtin_folder(builtin("icd10"), Space.of_model("clinical")).name
    environment = {"STEALTH_CACHE": str(indexes.parent), "STEALTH_APP_INDEX": "icd10"}
    with (
        driver.serving(tmp_path, **environment) as server,
        driver.chromium() as browser,
        ExitStack() as building,
    ):
        # The app waits for whoever holds this lock, and then opens what they built.
        building.enter_context(exclusive(whole.with_name(f"{whole.name}.queue")))
        building.callback(shutil.copytree, clinical_index, whole)
        page = driver.new_visitor(browser)
        page.goto(f"{server.url}/coverage")
        page.wait_for_selector(".empty, .figure")
        assert "still being built" in page.inner_text("body")
        expect(page.get_by_role("progressbar")).to_be_visible()
        assert not page.locator(".figure").count()
        stop = page.get_by_test_id("stStatusWidget").locator("button")
        expect(stop).to_be_attached()
        assert not stop.is_visible()  # it would freeze that bar

        building.close()
        expect(page.locator(".good .figure")).to_have_text("50%")
        expect(page.get_by_text(f"the {len(Index.load(whole)):,} rows")).to_be_visible()
        assert "tuned on these texts" in page.inner_text("body")
        assert page.locator(".warn .figure").inner_text() != "0%"
        assert "still being built" not in page.inner_text("body")
