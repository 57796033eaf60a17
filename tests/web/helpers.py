"""Scripts and checks that the Chromium and Firefox tests share."""

import wave

import numpy as np
import pytest

from edgeser import Recognizer

VIEWPORTS = [(320, 568), (568, 320), (390, 664), (844, 340), (768, 900), (1280, 620)]
ESSENTIAL_ELEMENTS = "#top, #bars li, .label, #plot, #play, #controls button"

# Records each headline by its prefix, because a busy test process could miss one.
RECORD_HEADLINES_SCRIPT = """() => {
  window.headlines = {};
  const record = () => (headlines[prefix.textContent] = headline.children[1].textContent);
  new MutationObserver(record).observe(headline, { childList: true, subtree: true });
}"""
# Records the page's messages to its workers, and the audio objects that it creates.
SPY_SCRIPT = """
window.sent = [];
const post = Worker.prototype.postMessage;
Worker.prototype.postMessage = function (message) { sent.push(message); post.call(this, message); };
const open = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
navigator.mediaDevices.getUserMedia = async (options) =>
  ([window.track] = (window.media = await open(options)).getTracks()) && media;
window.AudioContext = class extends AudioContext {
  constructor() { super(); window.audioContext = this; }
  resume() { return window.isInterrupted ? Promise.reject(new Error()) : super.resume(); }
};
"""
STREAM_INPUT_SCRIPT = """() => {
  const messages = sent.slice(sent.findLastIndex(([action]) => action === "start"));
  const blocks = messages.filter(([action]) => action === "feed").map(([, block]) => block);
  return [messages[0][1], blocks.flatMap((block) => [...block]).join()];
}"""
# Lists the elements that are clipped, outside the viewport, or covered by another element.
HIDDEN_ELEMENTS_SCRIPT = """(query) => [...document.querySelectorAll(query)].filter((node) => {
  const { left, right, top, bottom } = node.getBoundingClientRect();
  const isCovered = (y) => !node.contains(document.elementFromPoint((left + right) / 2, y));
  const isClipped = node.scrollWidth > node.clientWidth + 1;
  return left < 0 || right > innerWidth || isClipped || [top + 2, bottom - 2].some(isCovered);
}).map((node) => node.id || node.textContent)"""


def write_wav(path, samples, sample_rate=16_000):
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, sample_rate, 0, "NONE", ""))
        file.writeframes((samples * 2**15).astype("<i2").tobytes())
    return path


def compute_expected_utterances(page):
    """Return Python's segments of the audio that the page sent to its latest stream."""
    sample_rate, text = page.evaluate(STREAM_INPUT_SCRIPT)
    return list(Recognizer().segments(np.array(text.split(","), np.float32), sample_rate))


def assert_headlines_match_python(page):
    """Check that the page showed a live result, and then the last utterance's result."""
    probabilities = compute_expected_utterances(page)[-1].probabilities
    headlines = page.evaluate("() => headlines")
    assert headlines["Sounds like"] in probabilities
    # The two resamplers differ slightly, so a tie may resolve differently.
    top_probability = probabilities[headlines["This utterance sounds like"]]
    assert top_probability == pytest.approx(max(probabilities.values()), abs=0.03)
