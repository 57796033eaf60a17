"""The page's results, controls and layout, with a recording and with a virtual microphone."""

import re
import subprocess

import numpy as np
import pytest
from playwright.sync_api import expect

from edgeser import SAMPLE, Recognizer
from edgeser.audio import read_audio
from edgeser.palette import assign_label_colors
from firmware_notes.web.site_builder import list_page_models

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


@pytest.fixture
def page(page, server):
    page.add_init_script(SPY_SCRIPT)
    page.goto(server.url)
    expect(page.locator("#offline")).to_be_visible()
    return page


def open_sample(page):
    page.get_by_role("button", name="Play sample").click()
    expect(page.locator("#clock")).to_contain_text("/ 0:06")
    page.evaluate("player.pause()")


def read_percentages(locator):
    return [int(re.search(r"(\d+)%", text)[1]) for text in locator.all_text_contents()]


def assert_displays_result(page, expected):
    expect(page.locator("#prefix")).to_have_text("This utterance sounds like")
    expect(page.locator("#top")).to_have_text(expected.top)
    percentages = [100 * probability for probability in expected.probabilities.values()]
    assert read_percentages(page.locator(".percentage")) == pytest.approx(percentages, abs=0.7)


def test_sample_matches_python_and_plays_by_keyboard(page):
    page.get_by_label("Model").focus()
    for key in ("Tab", "Tab", "Enter"):  # Start listening, then Play sample.
        page.keyboard.press(key)
    expect(page.locator("#clock")).to_contain_text("/ 0:06")
    page.wait_for_function("() => player.currentTime > 0")
    page.get_by_role("button", name="Pause").press("Space")
    expected = compute_expected_utterances(page)
    assert len(expected) == len(list(Recognizer().segments(SAMPLE))) > 1
    expect(page.locator("#utterances strong")).to_have_text([result.top for result in expected])
    confidences = [100 * result.confidence for result in expected]
    assert read_percentages(page.locator(".confidence")) == pytest.approx(confidences, abs=0.7)

    page.get_by_role("button", name="Play from").last.press("Enter")
    assert page.evaluate("player.pause(), player.currentTime") >= expected[-1].start_s - 0.01
    assert_displays_result(page, expected[-1])
    page.get_by_label("Playback position").press("Home")
    page.wait_for_function("() => player.currentTime === 0")
    page.get_by_label("Playback position").press("PageUp")
    assert_displays_result(page, expected[0])

    colours = page.evaluate(
        "[...bars.children].map((bar) => bar.style.getPropertyValue('--colour'))"
    )
    assert colours == [color.rgb for color in assign_label_colors(Recognizer().labels).values()]


def test_microphone_shows_the_utterance_and_then_no_speech(page, audio_environment, tmp_path):
    sentence = write_wav(tmp_path / "sentence.wav", read_audio(SAMPLE)[:24_000])
    page.get_by_role("button", name="Start listening").press("Space")
    page.wait_for_function("() => sent.some(([action]) => action === 'feed')")
    page.evaluate(RECORD_HEADLINES_SCRIPT)
    subprocess.run(["paplay", sentence], env=audio_environment, check=True)
    expect(page.locator("#utterances li").first).to_be_attached()
    expect(page.locator("#top")).to_have_text("No speech")
    assert set(page.locator(".percentage").all_text_contents()) == {"\N{EN DASH}"}

    page.keyboard.press("Space")
    expect(page.locator("#status")).to_have_text("Microphone off")
    assert page.evaluate("track.readyState") == "ended"
    settings = page.evaluate("track.getSettings()")
    assert (settings["autoGainControl"], settings["noiseSuppression"]) == (False, False)
    assert_headlines_match_python(page)


def test_stop_ends_the_open_utterance(page, audio_environment, tmp_path):
    speech = write_wav(tmp_path / "speech.wav", np.tile(read_audio(SAMPLE)[:19_000], 30))
    page.locator("#listen").click()
    with subprocess.Popen(["paplay", speech], env=audio_environment) as playback:
        try:
            page.wait_for_function("() => document.querySelector('#prefix').textContent")
            page.wait_for_timeout(1000)
            page.locator("#listen").click()
        finally:
            playback.kill()
    expect(page.locator("#utterances li").first).to_be_attached()
    expect(page.locator("#top")).to_have_text("No speech")
    assert page.evaluate("sent.at(-1)[0]") == "flush"


def test_microphone_survives_suspension_and_a_model_change(page):
    page.locator("#listen").click()
    expect(page.locator("#status")).to_have_text("Listening")
    page.evaluate("window.isInterrupted = true, audioContext.suspend()")
    expect(page.locator("#top")).to_have_text("Audio is suspended")
    page.evaluate("window.isInterrupted = false")
    expect(page.locator("#status")).to_have_text("Listening")

    model_list = page.get_by_label("Model")
    model_list.select_option("hcs")
    for key in ("ArrowDown", "ArrowUp"):
        model_list.press(key)
    page.wait_for_function("""() => {
      const index = sent.findLastIndex(([action]) => action === "load");
      return index > 0 && sent.slice(index).some(([action]) => action === "feed");
    }""")
    expect(model_list).to_be_focused()
    assert page.evaluate("track.readyState") == "live"

    page.evaluate("track.dispatchEvent(new Event('ended'))")
    expect(page.get_by_role("alert")).to_contain_text("disconnected")
    page.context.clear_permissions()
    page.get_by_role("button", name="Start listening").click()
    expect(page.get_by_role("alert")).to_contain_text("blocked. Allow it")

    page.reload()
    expect(model_list).to_have_value("hcs")
    expect(page.locator("#model-description")).to_contain_text("handcrafted")
    options = [re.escape(name) + r" · \d+\.\d MB" for name in [*list_page_models(), "my #1 <b>"]]
    expect(page.locator("option")).to_have_text([re.compile(option) for option in options])


def test_results_and_controls_are_visible_in_every_viewport(page):
    open_sample(page)
    page.evaluate("document.body.style.fontFamily = 'DejaVu Sans'")  # An unusually wide font.
    for width, height in VIEWPORTS:
        page.set_viewport_size({"width": width, "height": height})
        page.evaluate("scrollTo(0, 0)")
        assert page.evaluate(HIDDEN_ELEMENTS_SCRIPT, ESSENTIAL_ELEMENTS) == [], (width, height)
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_labels_and_file_names_are_complete_text(page, unusual_labels, tmp_path):
    page.get_by_label("Model").select_option("my #1 <b>")
    recording = write_wav(tmp_path / "<i>memo.wav", read_audio(SAMPLE)[:24_000])
    page.locator("#file").set_input_files(recording)
    expect(page.locator("#utterances strong")).to_have_count(1)
    expect(page.locator(".label")).to_have_text(unusual_labels)
    expect(page.locator("#status")).to_have_text("<i>memo.wav")
    assert page.locator("#top").text_content() in unusual_labels
    assert page.locator("section img, b, i").count() == 0
    page.set_viewport_size({"width": 320, "height": 1200})
    assert page.evaluate(HIDDEN_ELEMENTS_SCRIPT, "#top, .label, .emotions, .confidence") == []


def test_file_picker_reads_a_phone_recording_and_rejects_others(page, tmp_path, require_program):
    (notes := tmp_path / "notes.mp3").write_text("This is not audio.")
    long_recording = write_wav(tmp_path / "long.wav", np.zeros(21 * 60 * 8000, np.float32), 8000)
    for path, message in [(notes, "no audio in notes.mp3"), (long_recording, "lasts 21:00")]:
        page.locator("#file").set_input_files(path)
        expect(page.get_by_role("alert")).to_contain_text(message)

    page.locator("#file").set_input_files(write_wav(tmp_path / "silence.wav", np.zeros(8000)))
    expect(page.locator("#detail")).to_have_text("This recording has no utterance.")

    options = "-v", "error", "-i", SAMPLE, "-ar", "44100", "-ac", "2", tmp_path / "memo.m4a"
    subprocess.run([require_program("ffmpeg"), *options], check=True)
    page.locator("#file").set_input_files(tmp_path / "memo.m4a")
    expect(page.locator("#utterances li")).to_have_count(len(list(Recognizer().segments(SAMPLE))))
    expect(page.locator("#error-message")).to_be_empty()
