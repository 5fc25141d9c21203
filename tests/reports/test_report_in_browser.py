import os
import shutil

import pytest
from planted_runs import HOSTILE, planted_run, planted_split

from cifar_jax.console import printable
from cifar_jax.reports.build import build_report

pytestmark = pytest.mark.slow
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = shutil.which("chromium") or pytest.skip("chromium is not on the PATH")
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0  # it has no sandbox for root
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(
            executable_path=chromium, args=QUIET, chromium_sandbox=not is_root
        )


@pytest.fixture
def opened(browser):
    """Opens a run's report, and fails the test if the page fetches anything or complains."""
    page, complaints = browser.new_page(offline=True), []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", complaints.append)
    page.on("dialog", complaints.append)

    def open_report(run, width=1100):
        build_report(run)
        own = ("data:", run.report.as_uri())
        page.on("request", lambda sent: sent.url.startswith(own) or complaints.append(sent.url))
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(run.report.as_uri())
        return page

    yield open_report
    page.close()
    assert complaints == []


def test_a_click_shows_the_cells_pictures_and_names_stay_text(opened, tmp_path):
    split, logits = planted_split([10] * 5, [0.7, 0.5, 1, 1, 1])
    split.ids[7] = "<b"
    page = opened(planted_run(tmp_path, HOSTILE, test=(split, logits)))
    assert page.locator("#cell img").count() == 5  # it opens on the commonest mistake

    page.click('[data-cell="0-1"]')
    assert page.inner_text("#cell b") == f"3 pictures labelled {HOSTILE[0]}, predicted {HOSTILE[1]}"
    assert {img.get_attribute("alt") for img in page.locator("#cell img").all()} == {"<b", "8", "9"}
    page.press('[data-cell="2-2"]', "Enter")
    assert page.inner_text("#cell b") == "10 pictures labelled =1+1, predicted rightly"

    assert page.title() == "custom on cifar10"
    assert all(printable(name) in page.inner_text("body") for name in HOSTILE)
    page.evaluate("Promise.all([...document.images].map(image => image.decode()))")


@pytest.mark.parametrize("count", [2, 10, 100])
def test_it_fits_a_phone(opened, tmp_path, count):
    classes = [f"a_class_with_a_name_as_long_as_this_one_{index}" for index in range(count)]
    page = opened(planted_run(tmp_path, classes), width=360)
    page.click(f'[data-cell="{count - 1}-0"]')
    assert page.inner_text("#cell b").startswith(f"20 pictures labelled {classes[-1]}")
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_printing_unfolds_every_table(opened, tmp_path):
    page = opened(planted_run(tmp_path))
    page.pdf()
    assert page.locator("details[open]").count() == page.locator("details").count() > 0
