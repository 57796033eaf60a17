"""Time the web page's recognizer in headless Chromium: python -m benchmarks.browser [MODEL...]"""

import argparse
import base64
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import soxr
from playwright.sync_api import Browser, Page, Playwright, sync_playwright

from edgeser import EdgeserError, Recognizer
from edgeser.contract import SAMPLE_RATE
from edgeser.model import list_bundled_models
from edgeser.samples import Float32Array, convert_to_float32
from firmware_notes.golden.make import read_input
from firmware_notes.web.server import SiteHandler, serve_directory
from firmware_notes.web.site_builder import build_site

# Disables DNS, so that neither the page nor Chromium's own services can reach another host.
_OFFLINE_FLAG = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"

_SETUP_SCRIPT = """async ([name, encoded, rate, chunkSize]) => {
  const { Recognizer } = await import("./recognizer.js");
  const { models } = await (await fetch("models/index.json")).json();
  const { url } = models.find((entry) => entry.name === name);
  const samples = new Float32Array(Uint8Array.from(atob(encoded), (c) => c.charCodeAt(0)).buffer);
  const loadStart = performance.now();
  const recognizer = await Recognizer.load(url);
  const stream = recognizer.stream(rate);
  window.report = { results: [], hopMs: [], loadMs: performance.now() - loadStart };
  window.run = async () => {
    for (let offset = 0; offset < samples.length; offset += chunkSize) {
      const feedStart = performance.now();
      const results = await stream.feed(samples.subarray(offset, offset + chunkSize));
      if (results.length) report.hopMs.push(performance.now() - feedStart);
      report.results.push(...results);
    }
    await recognizer.release();
  };
}"""

_CAPTURE_MEMORY_SCRIPT = """WebAssembly.Memory = new Proxy(WebAssembly.Memory, {
  construct: (Memory, options) => (window.wasmMemory = new Memory(...options)),
});
WebAssembly.instantiate = new Proxy(WebAssembly.instantiate, {
  async apply(instantiate, target, options) {
    const instance = await instantiate(...options);
    window.wasmMemory = instance.exports?.memory ?? window.wasmMemory;
    return instance;
  },
});"""


def launch_chromium(playwright: Playwright, **options: Any) -> Browser:
    program = shutil.which("chromium") or shutil.which("google-chrome")
    if program is None:
        raise EdgeserError("chromium is not installed; install it and try again")
    return playwright.chromium.launch(executable_path=program, args=[_OFFLINE_FLAG], **options)


def open_blank_page(browser: Browser, url: str) -> Page:
    """Open a page on the origin of `url` that loads none of the site's scripts."""
    page = browser.new_page()
    page.add_init_script(_CAPTURE_MEMORY_SCRIPT)
    page.goto(f"{url}blank")
    page.evaluate("url => history.replaceState(null, '', url)", url)
    return page


def stream_in_page(
    page: Page, model: Path, samples: Float32Array, sample_rate: int, chunk_size: int = 2048
) -> Any:
    """Feed `samples` to the page's recognizer; the default `chunk_size` is capture.js's."""
    encoded = base64.b64encode(samples.astype("<f4").tobytes()).decode()
    page.evaluate(_SETUP_SCRIPT, [model.stem, encoded, sample_rate, chunk_size])
    devtools = page.context.new_cdp_session(page)
    devtools.send("Performance.enable")

    def get_thread_cpu_s() -> float:
        metrics = devtools.send("Performance.getMetrics")["metrics"]
        return float(next(metric["value"] for metric in metrics if metric["name"] == "ThreadTime"))

    start_cpu_s = get_thread_cpu_s()
    page.evaluate("run()")
    cpu_s = get_thread_cpu_s() - start_cpu_s
    return page.evaluate("report") | {"cpuS": cpu_s}


def compute_max_abs_error(
    results: Any, model: Path, samples: Float32Array, sample_rate: int
) -> float:
    """Return the largest difference between `results` and Python's probabilities on speech hops."""
    # This may have one more hop than `results`, because Python flushes a final partial hop.
    timeline = Recognizer(model).timeline(samples, sample_rate)
    errors = [
        np.abs(np.subtract(actual["probabilities"], list(expected.probabilities.values()))).max()
        for actual, expected in zip(results, timeline, strict=False)
        if expected.speech
    ]
    if not errors:
        raise EdgeserError(f"{model} detects no speech in the audio; pass a recording of speech")
    return float(max(errors))


def measure_download_bytes(browser: Browser, site: Path) -> int:
    """Return the uncompressed bytes of a first visit, until the page works offline."""
    file_sizes = []

    class CountingHandler(SiteHandler):
        def copyfile(self, source: Any, outputfile: Any) -> None:
            content = source.read()
            file_sizes.append(len(content))
            outputfile.write(content)

    with serve_directory(site, handler=CountingHandler) as url, browser.new_page() as page:
        page.goto(url)
        page.wait_for_selector("#offline", timeout=120_000)
    return sum(file_sizes)


def time_browser(
    model: Path, samples: Float32Array, sample_rate: int = SAMPLE_RATE
) -> dict[str, float]:
    """Stream `samples` through `model` on one thread. Hop and load times are wall times."""
    with tempfile.TemporaryDirectory() as directory:
        site = Path(directory, "site")
        build_site(site, [model])
        with serve_directory(site) as url, sync_playwright() as playwright:
            browser = launch_chromium(playwright)
            page = open_blank_page(browser, url)
            # The first pass includes WebAssembly compilation.
            cold = stream_in_page(page, model, samples, sample_rate)
            warm = stream_in_page(page, model, samples, sample_rate)
            return {
                "cpu_ms_per_s": 1000 * warm["cpuS"] * sample_rate / len(samples),
                "hop_p99_ms": float(np.percentile(warm["hopMs"], 99)),
                "load_ms": cold["loadMs"],
                "memory_mb": page.evaluate("wasmMemory.buffer.byteLength") / 1e6,
                "size_mb": measure_download_bytes(browser, site) / 1e6,
                "max_abs_error": compute_max_abs_error(
                    warm["results"], model, samples, sample_rate
                ),
            }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list_bundled_models())
    samples = np.resize(convert_to_float32(read_input()), 30 * SAMPLE_RATE)
    for name in parser.parse_args().models:
        for rate in (SAMPLE_RATE, 48_000):
            audio = soxr.resample(samples, SAMPLE_RATE, rate)
            metrics = time_browser(Recognizer(name).path, audio, rate)
            print(name, f"{rate} Hz", *(f"{key}={value:.3g}" for key, value in metrics.items()))


if __name__ == "__main__":
    main()
