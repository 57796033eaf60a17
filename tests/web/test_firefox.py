"""The page in Firefox. Playwright drives only its own patched build, so these use Marionette."""

import subprocess

import pytest
from marionette_driver import By, Wait
from marionette_driver.keys import Keys
from marionette_driver.marionette import Marionette

from edgeser import SAMPLE
from edgeser.audio import read_audio

from .helpers import (
    ESSENTIAL_ELEMENTS,
    HIDDEN_ELEMENTS_SCRIPT,
    RECORD_HEADLINES_SCRIPT,
    SPY_SCRIPT,
    VIEWPORTS,
    assert_headlines_match_python,
    compute_expected_utterances,
    write_wav,
)

TIMEOUT_S = 60
PREFERENCES = {
    "network.dns.disabled": True,  # Neither the page nor Firefox's services can reach another host.
    "media.navigator.permission.disabled": True,
    # Each of these saves the CPU time of starting processes or compiling unused code.
    "dom.ipc.processPrelaunch.enabled": False,
    "fission.autostart": False,
    "javascript.options.wasm_optimizingjit": False,
}
# A Firefox window cannot be as narrow as a phone, but a frame can.
OPEN_FRAME_SCRIPT = """(url) => new Promise((resolve) => {
  const frame = Object.assign(document.createElement("iframe"), { src: url, width: 320 });
  Object.assign(frame, { height: 568, frameBorder: 0, onload: () => resolve() });
  document.body.replaceChildren(frame);
})"""


class FirefoxPage:
    def __init__(self, driver):
        self.driver = driver

    def evaluate(self, function, *arguments):
        script = f"return ({function})(...arguments)"
        return self.driver.execute_script(script, arguments, sandbox=None)

    def wait_until(self, expression):
        wait = Wait(self.driver, timeout=TIMEOUT_S, interval=0.25)
        wait.until(lambda _: self.evaluate(f"() => Boolean({expression})"), message=expression)

    def wait_for_text(self, selector, text):
        self.wait_until(f"document.querySelector({selector!r})?.textContent.includes({text!r})")

    def read_texts(self, selector):
        script = "(query) => [...document.querySelectorAll(query)].map((node) => node.textContent)"
        return self.evaluate(script, selector)

    def send_keys(self, element_id, keys):
        self.driver.find_element(By.ID, element_id).send_keys(keys)

    def press_keys(self, *keys):
        self.driver.actions.sequence("key", "keyboard").send_keys(keys).perform()

    def wait_for_model(self):
        self.wait_until("!offline.hidden")
        self.evaluate(f"() => {{ {SPY_SCRIPT} }}")


@pytest.fixture(scope="module")
def page(audio_environment, require_program, tmp_path_factory):
    directory = str(tmp_path_factory.mktemp("firefox"))
    options = {"workspace": directory, "gecko_log": directory, "prefs": PREFERENCES}
    program = require_program("firefox-esr")
    with pytest.MonkeyPatch.context() as monkeypatch:
        for name in ("HOME", "XDG_RUNTIME_DIR", "PULSE_SERVER"):
            monkeypatch.setenv(name, audio_environment[name])
        driver = Marionette(port=0, app="fxdesktop", bin=program, headless=True, **options)
    try:
        driver.start_session({"strictFileInteractability": False})
        yield FirefoxPage(driver)
    finally:
        driver.cleanup()


def test_recordings_play_by_keyboard_in_every_viewport(page, server, tmp_path, unusual_labels):
    page.driver.navigate(f"{server.url}blank")
    page.evaluate(OPEN_FRAME_SCRIPT, server.url)
    page.driver.switch_to_frame(0)
    page.wait_for_model()
    page.send_keys("listen", Keys.TAB)
    page.press_keys(Keys.ENTER)
    page.wait_for_text("#clock", "/ 0:06")
    page.wait_until("player.currentTime > 0")
    page.send_keys("play", Keys.SPACE)
    expected = compute_expected_utterances(page)
    assert page.read_texts("#utterances strong") == [result.top for result in expected] != []

    for width, height in VIEWPORTS:
        resize = "(width, height) => void Object.assign(frameElement, { width, height })"
        page.evaluate(resize, width, height)
        page.wait_until(f"innerWidth === {width}")
        assert page.evaluate(HIDDEN_ELEMENTS_SCRIPT, ESSENTIAL_ELEMENTS) == [], (width, height)

    page.send_keys("model", Keys.END)  # This model runs on onnxruntime-web.
    options = "-v", "error", "-i", SAMPLE, "-ar", "48000", "-ac", "2", tmp_path / "memo.opus"
    subprocess.run(["ffmpeg", *options], check=True)
    page.send_keys("file", str(tmp_path / "memo.opus"))
    page.wait_for_text("#status", "memo.opus")
    page.wait_for_text("#clock", "/ 0:06")
    assert page.read_texts(".label") == unusual_labels
    assert len(page.read_texts("#utterances li")) == len(expected)


def test_microphone_shows_the_utterance_and_stops(page, server, audio_environment, tmp_path):
    sentence = write_wav(tmp_path / "sentence.wav", read_audio(SAMPLE)[:24_000])
    page.driver.navigate(server.url)
    page.wait_for_model()
    page.evaluate(RECORD_HEADLINES_SCRIPT)
    page.send_keys("listen", Keys.SPACE)
    page.wait_until("sent.some(([action]) => action === 'feed')")
    subprocess.run(["paplay", sentence], env=audio_environment, check=True)
    page.wait_until("utterances.children.length")
    page.press_keys(Keys.SPACE)
    page.wait_for_text("#top", "No speech")
    assert page.evaluate("() => track.readyState") == "ended"
    assert_headlines_match_python(page)


def test_failed_downloads_recover_and_the_page_then_works_offline(page, server):
    server.faults = {"models/index.json": "missing"}
    page.driver.navigate(server.url)
    page.wait_for_text("#error", "HTTP 404")
    for faults, message in [
        ({"worker.js": "html"}, "worker.js as text/html"),
        ({"models/default.wasm": "cut"}, "models/default.wasm should have"),
    ]:
        server.faults = faults
        page.send_keys("retry", Keys.ENTER)
        page.wait_for_text("#error", message)
    server.faults = {}
    page.send_keys("retry", Keys.ENTER)
    page.wait_for_model()

    server.faults = {"*": "unreachable"}
    page.driver.navigate(f"{server.url}?visit=2")  # Marionette's refresh bypasses service workers.
    page.send_keys("sample", Keys.ENTER)
    page.wait_until("utterances.children.length")


def test_page_opened_from_disk_says_how_to_serve_it(page, site_directory):
    page.driver.navigate((site_directory / "index.html").as_uri())
    page.wait_for_text("#error", "opened from disk")
