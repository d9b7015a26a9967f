"""How quickly the app paints, and a screenshot of every page in light and dark.

    python -m benchmarks.app_pages WORKSPACE [SCREENSHOT_FOLDER]

A time runs until the page's script has ended and its plots are drawn.
"""

import sys
import time
from pathlib import Path

from playwright.sync_api import expect

from tests.browser import TITLES, chromium, running_app

_DRAWN = """title => document.querySelector('h1')?.innerText.trim() === title
    && document.querySelector('[data-testid=stApp]').dataset.testScriptState === 'notRunning'
    && !document.querySelector('[data-stale=true], [data-testid=stSkeleton]')
    && [...document.querySelectorAll('[data-testid=stPlotlyChart]')].every(plot => plot.querySelector('.main-svg'))"""


def open_page(page, title):
    started = time.perf_counter()
    page.get_by_test_id("stSidebarNav").get_by_role("link", name=title).click()
    page.wait_for_function(_DRAWN, arg="CLMTracing" if title == "Home" else title)
    return time.perf_counter() - started


def redraw(page):
    open_page(page, "Select")
    if page.get_by_role("slider").count():
        before, started = page.get_by_test_id("stPlotlyChart").first.inner_text(), time.perf_counter()
        page.get_by_role("slider").nth(1).press("ArrowRight")
        page.wait_for_function(
            "old => document.querySelector('[data-testid=stPlotlyChart]').innerText !== old", arg=before
        )
        page.wait_for_function(_DRAWN, arg="Select")
        print(f"redraw after moving beta: {time.perf_counter() - started:.2f} s")
        page.get_by_role("slider").nth(1).press("ArrowLeft")


def main(workspace, screenshots=None):
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1400, "height": 1000})
        with running_app(workspace) as app:
            started = time.perf_counter()
            page.goto(app.link(), wait_until="commit")
            page.wait_for_function(_DRAWN, arg="CLMTracing")
            print(f"first paint: {time.perf_counter() - started:.2f} s")
            expect(page.get_by_text("trains in")).to_be_visible()
            page.wait_for_selector(".main-svg", state="attached")
            for visit in ("first visit", "second visit"):
                print(visit, {title: round(open_page(page, title), 2) for title in [*TITLES.values()][::-1]})
            redraw(page)
            for scheme in ("light", "dark") if screenshots else ():
                page = browser.new_page(viewport={"width": 1400, "height": 1250}, color_scheme=scheme)
                page.goto(app.link())
                for title in TITLES.values():
                    open_page(page, title)
                    page.wait_for_timeout(500)
                    page.screenshot(path=Path(screenshots, f"{title.lower()}-{scheme}.png"))


if __name__ == "__main__":
    main(*sys.argv[1:])
