"""The page's downloads: progress, failures, size, and use without a network."""

from playwright.sync_api import expect

from benchmarks.browser import measure_download_bytes
from firmware_notes.web.site_builder import list_page_models

MODEL_PATH = "models/default.wasm"
ENGINE_PATH = "ort/ort-wasm-simd-threaded.wasm"


def retry_with_fault(page, server, faults, message):
    server.faults = faults
    page.get_by_role("button", name="Retry").press("Enter")
    expect(page.get_by_role("alert")).to_contain_text(message)


def test_failed_downloads_name_the_cause_and_can_be_retried(page, server):
    server.faults = {"models/index.json": "missing"}
    page.goto(server.url)
    expect(page.get_by_role("alert")).to_have_text(
        "models/index.json did not download: the server answered HTTP 404."
    )
    for path, fault, message in [
        ("models/index.json", "html", "index.json is not a list of models (the server sent text/"),
        ("worker.js", "html", "sent worker.js as text/html; browsers require text/javascript"),
        ("*", "unreachable", "index.json did not download: the connection failed"),
        (MODEL_PATH, "missing", f"{MODEL_PATH} did not download: the server answered HTTP 404"),
        (MODEL_PATH, "html", f"{MODEL_PATH} should have"),
        (MODEL_PATH, "cut", f"{MODEL_PATH} did not download: the connection"),
    ]:
        retry_with_fault(page, server, {path: fault}, message)

    server.faults = {ENGINE_PATH: "missing"}
    page.get_by_label("Model").select_option("hcs")
    expect(page.get_by_role("alert")).to_contain_text(f"{ENGINE_PATH} did not download")
    retry_with_fault(page, server, {"ort/onnxruntime.js": "html"}, "onnxruntime.js as text/html")
    page.get_by_label("Model").select_option("default")
    expect(page.locator("#offline")).to_be_visible()
    expect(page.locator("#error-message")).to_be_empty()


def test_stalled_download_shows_progress_and_times_out(page, server):
    server.faults = {MODEL_PATH: "stall"}
    page.clock.install()
    page.goto(server.url)
    expect(page.locator("#loading-title")).to_have_text("Downloading default")
    page.wait_for_function("() => Math.abs(progress.value - 0.5) < 0.001")
    page.clock.fast_forward(21_000)
    expect(page.get_by_role("alert")).to_contain_text("no data for 20 s")
    server.faults = {}
    page.get_by_role("button", name="Retry").press("Enter")
    expect(page.locator("#offline")).to_be_visible()
    expect(page.get_by_label("Model")).to_be_focused()


def test_page_works_without_its_server_after_one_visit(page, server):
    page.goto(server.url)
    expect(page.locator("#offline")).to_be_visible()
    server.faults = {"*": "unreachable"}
    page.reload()
    page.get_by_role("button", name="Play sample").click()
    expect(page.locator("#utterances li").first).to_be_attached()
    page.get_by_label("Model").select_option(list_page_models()[-1])
    expect(page.get_by_role("alert")).to_contain_text("the connection failed")


def test_page_opened_from_disk_says_how_to_serve_it(page, site_directory):
    page.goto((site_directory / "index.html").as_uri())
    expect(page.get_by_role("alert")).to_contain_text("opened from disk")


def test_missing_script_shows_an_error(page, server):
    server.faults = {"app.js": "missing"}
    page.goto(server.url)
    page.evaluate("document.getAnimations().forEach((animation) => animation.finish())")
    expect(page.get_by_text("app.js did not load")).to_be_visible()


def test_first_visit_downloads_under_1_5_mb(chromium, site_directory):
    model_size = (site_directory / MODEL_PATH).stat().st_size
    assert model_size < measure_download_bytes(chromium, site_directory) < 1_500_000
