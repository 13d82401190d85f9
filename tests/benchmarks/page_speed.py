"""Measures the CPU time of the page's main thread in Chromium, for a table and for its roll.

python tests/benchmarks/page_speed.py SRC...

The roll is that of the piece with the most notes.
"""

import shutil
import sys
from threading import Thread

from playwright.sync_api import sync_playwright

from midifaithful.web.server import Server

FRAME_COUNT = 60
WHEEL_SCRIPT = """async ([frameCount, ctrlKey]) => {
    const roll = document.querySelector('[aria-label="Piano roll"]');
    for (let frame = 0; frame < frameCount; frame++) {
        const deltaY = frame % 2 ? 10 : -10;
        roll.dispatchEvent(new WheelEvent("wheel", { deltaY, ctrlKey, bubbles: true }));
        await new Promise(requestAnimationFrame);
    }
}"""


def measure_page(page):
    session = page.context.new_cdp_session(page)
    session.send("Performance.enable", {"timeDomain": "threadTicks"})

    def get_task_seconds():
        metrics = session.send("Performance.getMetrics")["metrics"]
        return next(metric["value"] for metric in metrics if metric["name"] == "TaskDuration")

    def measure(name, action, count=1):
        before = get_task_seconds()
        action()
        page.wait_for_timeout(300)
        print(f"{name:<32}{1000 * (get_task_seconds() - before) / count:6.1f} ms")

    def turn_wheel(is_zoom):
        page.evaluate(WHEEL_SCRIPT, [FRAME_COUNT, is_zoom])

    def open_first_piece():
        page.locator("tbody tr").first.click()
        page.get_by_label("Piano roll").wait_for()

    print(page.locator("output").inner_text())
    measure("search", lambda: page.get_by_label("Search pieces").fill("i"))
    page.get_by_label("Search pieces").fill("")
    for column in ("Instruments", "Notes", "Notes"):
        measure(f"sort by {column}", page.get_by_role("button", name=column, exact=True).click)
    measure("open", open_first_piece)
    page.get_by_role("button", name="Compose").click()
    print(page.locator(".properties").inner_text())
    measure("a frame of scrolling", lambda: turn_wheel(False), FRAME_COUNT)
    page.keyboard.press("f")
    measure("a frame of zooming, all in view", lambda: turn_wheel(True), FRAME_COUNT)


if __name__ == "__main__":
    server = Server(sys.argv[1:])
    Thread(target=server.serve_forever, daemon=True).start()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1366, "height": 768})
        page.goto(server.access.url)
        measure_page(page)
