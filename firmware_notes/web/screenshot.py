"""Regenerate the guide's screenshot: python -m firmware_notes.web.screenshot"""

import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from benchmarks.browser import launch_chromium
from edgeser.atomic import write_atomically
from firmware_notes.web.server import serve_directory
from firmware_notes.web.site_builder import WEB_DIRECTORY, build_site

with tempfile.TemporaryDirectory() as directory:
    build_site(Path(directory), ["default"])
    with serve_directory(Path(directory)) as url, sync_playwright() as playwright:
        page = launch_chromium(playwright).new_page(
            viewport={"width": 1000, "height": 720}, device_scale_factor=1.5
        )
        page.goto(url)
        page.click("#sample")
        page.wait_for_selector("#clock:has-text(' / ')")
        page.evaluate("player.pause(); player.currentTime = 1.0; document.activeElement.blur()")
        page.mouse.move(0, 0)
        page.wait_for_timeout(500)
        with write_atomically(WEB_DIRECTORY / "screenshot.png") as temporary_path:
            page.screenshot(path=temporary_path, animations="disabled")
