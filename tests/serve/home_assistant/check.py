"""The guide's set-up against real Home Assistant Core. It runs only when named on the command line.

firmware_notes/smart_speakers.md has the commands.
"""

import json
import os
import subprocess
import textwrap
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from benchmarks.voice_assistant_harness import (
    LOOPBACK,
    TIMEOUT_S,
    find_free_port,
    run_broker,
    run_proxy,
)
from edgeser import Recognizer
from edgeser.timing import read_sample_pcm

EVENT_ID, SENSOR_ID = "event.edgeser_voice_emotion", "sensor.edgeser_voice_emotion"
STT_ID = "stt.faster_whisper_2"
ANGRY_PCM, HAPPY_PCM = read_sample_pcm()[:24_000], read_sample_pcm()[72_000:]
# A state trigger on the sensor, for comparison with the guide's automation.
SENSOR_AUTOMATION = f"""
triggers: [{{trigger: state, entity_id: {SENSOR_ID}, to: anger}}]
actions: [{{action: persistent_notification.create, data: {{message: sensor}}}}]
mode: queued
"""


def wait_until(predicate):
    deadline = time.monotonic() + 2 * TIMEOUT_S
    while not predicate():
        assert time.monotonic() < deadline, "timeout"
        time.sleep(0.2)


class Deployment:
    """Home Assistant, mosquitto and the proxy, each of which can be restarted."""

    def __init__(self, directory, stt_port, stack):
        self.directory, self.stt_port, self.stack = directory, stt_port, stack
        self.broker_port, self.proxy_port = find_free_port(), find_free_port()
        self.log_path = directory / "stderr.log"

    def start_broker(self):
        self.broker = self.stack.enter_context(run_broker(self.broker_port))

    def start_proxy(self):
        url, options = f"mqtt://{LOOPBACK}:{self.broker_port}", ("--port", str(self.proxy_port))
        self.proxy = self.stack.enter_context(run_proxy(self.stt_port, url, *options))

    def start_home_assistant(self):
        driver_path = Path(__file__).with_name("driver.py")
        self.home_assistant = subprocess.Popen(
            [os.environ["HOME_ASSISTANT_PYTHON"], driver_path, self.directory],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.stack.enter_context(self.log_path.open("a")),
            text=True,
        )
        self.stack.enter_context(self.home_assistant)
        self.stack.callback(self.home_assistant.kill)

    def call_driver(self, *request):
        print(json.dumps(request), file=self.home_assistant.stdin, flush=True)
        response = self.home_assistant.stdout.readline()
        assert response, self.log_path.read_text()
        return json.loads(response)

    def get_state(self, entity_id):
        return self.call_driver("get_states").get(entity_id, {}).get("state", "unavailable")

    def wait_for_availability(self, is_available):
        for entity_id in (EVENT_ID, SENSOR_ID):
            wait_until(lambda id=entity_id: (self.get_state(id) != "unavailable") == is_available)

    def send_voice_command(self, pcm, stt_entity_id=STT_ID):
        """Run the Assist pipeline on `pcm`, and return the attributes of the event it causes."""
        previous_timestamp, pcm_path = self.get_state(EVENT_ID), self.directory / "command.pcm"
        pcm.tofile(pcm_path)
        assert len(self.call_driver("run_assist_pipeline", stt_entity_id, str(pcm_path))) == 1
        wait_until(lambda: self.get_state(EVENT_ID) != previous_timestamp)
        return self.call_driver("get_states")[EVENT_ID]["attributes"]

    def count_notifications(self):
        """Return the run counts of the guide's automation and of `SENSOR_AUTOMATION`."""
        time.sleep(1)  # Any spurious trigger has time to run.
        messages = self.call_driver("get_notifications")
        return len(messages) - messages.count("sensor"), messages.count("sensor")


@pytest.fixture(scope="module")
def deployment(tmp_path_factory, stt_server, get_guide_block):
    assert "HOME_ASSISTANT_PYTHON" in os.environ, "set HOME_ASSISTANT_PYTHON, as the guide shows"
    directory = tmp_path_factory.mktemp("home-assistant")
    automations = get_guide_block("alias:"), SENSOR_AUTOMATION
    (directory / "configuration.yaml").write_text(
        f"http: {{server_host: {LOOPBACK}, server_port: {find_free_port()}}}\nautomation:\n"
        + "".join(f"  -\n{textwrap.indent(text, '    ')}" for text in automations)
    )
    with ExitStack() as stack:
        deployment = Deployment(directory, stt_server.port, stack)
        deployment.start_broker()
        deployment.start_proxy()
        deployment.start_home_assistant()
        broker_form = {
            "broker": LOOPBACK,
            "port": deployment.broker_port,
            "other_settings": {"set_client_cert": False, "set_ca_cert": "off"},
        }
        deployment.call_driver("add_integration", "mqtt", {"next_step_id": "broker"}, broker_form)
        for port in (stt_server.port, deployment.proxy_port):
            deployment.call_driver("add_integration", "wyoming", {"host": LOOPBACK, "port": port})
        deployment.wait_for_availability(True)
        yield deployment


def test_entities_have_the_documented_ids(deployment):
    states = deployment.call_driver("get_states")
    labels = list(Recognizer().labels)
    sensor_ids = [SENSOR_ID, *(f"sensor.edgeser_voice_{label}" for label in labels)]
    assert {key for key in states if "edgeser" in key} == {EVENT_ID, *sensor_ids}
    assert states[EVENT_ID]["attributes"]["event_types"] == labels
    for entity_id in ("stt.faster_whisper", STT_ID):
        assert states[entity_id]["attributes"]["friendly_name"] == "faster-whisper"


def test_each_angry_command_runs_the_automation_once(deployment):
    event_count, sensor_count = deployment.count_notifications()
    assert deployment.send_voice_command(HAPPY_PCM)["event_type"] == "happiness"
    for _ in range(3):
        attributes = deployment.send_voice_command(ANGRY_PCM)
        assert attributes["event_type"] == "anger"
    assert deployment.count_notifications() == (event_count + 3, sensor_count + 3)
    percent = 100 * attributes["probabilities"]["anger"]
    expected_message = f"A voice command sounded angry ({round(percent)} %)."
    assert expected_message in deployment.call_driver("get_notifications")
    assert deployment.get_state(SENSOR_ID) == "anger"
    assert float(deployment.get_state("sensor.edgeser_voice_anger")) == round(percent, 1)


def test_command_without_speech_resets_the_sensors_and_fires_no_event(deployment, tmp_path):
    deployment.send_voice_command(ANGRY_PCM)
    timestamp = deployment.get_state(EVENT_ID)
    (tmp_path / "empty.pcm").touch()
    deployment.call_driver("run_assist_pipeline", STT_ID, str(tmp_path / "empty.pcm"))
    wait_until(lambda: deployment.get_state(SENSOR_ID) == "unknown")
    assert deployment.get_state("sensor.edgeser_voice_anger") == "unknown"
    assert deployment.get_state(EVENT_ID) == timestamp


def test_server_that_detects_the_end_of_speech(deployment, stt_server, monkeypatch):
    monkeypatch.setattr(stt_server, "endpoint_bytes", 64_000)
    form = {"host": LOOPBACK, "port": deployment.proxy_port}
    deployment.call_driver("add_integration", "wyoming", form)
    event_count, _ = deployment.count_notifications()
    stt_server.received_event_types.clear()
    assert deployment.send_voice_command(ANGRY_PCM, "stt.faster_whisper_3")["event_type"] == "anger"
    assert deployment.count_notifications()[0] == event_count + 1
    assert "audio-stop" not in stt_server.received_event_types


@pytest.mark.parametrize("stop_method", ["terminate", "kill"])
def test_proxy_restart_triggers_nothing(deployment, stop_method):
    deployment.send_voice_command(ANGRY_PCM)
    expected_counts = deployment.count_notifications()
    getattr(deployment.proxy.process, stop_method)()
    deployment.proxy.process.wait(TIMEOUT_S)
    deployment.wait_for_availability(False)
    deployment.start_proxy()
    deployment.wait_for_availability(True)
    assert deployment.count_notifications() == expected_counts
    assert deployment.get_state(SENSOR_ID) == "unknown"


def test_broker_restart_does_not_run_the_automation(deployment):
    deployment.send_voice_command(ANGRY_PCM)
    event_count, _ = deployment.count_notifications()
    deployment.broker.process.kill()
    deployment.wait_for_availability(False)
    deployment.start_broker()
    deployment.broker.wait_for_line("New client connected", count=2)
    time.sleep(3)  # Home Assistant delays its subscriptions after it connects.
    deployment.wait_for_availability(True)
    assert deployment.count_notifications()[0] == event_count
    deployment.send_voice_command(ANGRY_PCM)
    assert deployment.count_notifications()[0] == event_count + 1


def test_home_assistant_restart_triggers_nothing(deployment):
    deployment.send_voice_command(ANGRY_PCM)
    deployment.home_assistant.communicate(timeout=2 * TIMEOUT_S)
    deployment.start_home_assistant()
    deployment.wait_for_availability(True)
    assert deployment.count_notifications() == (0, 0)
    deployment.send_voice_command(ANGRY_PCM)
    assert deployment.count_notifications() == (1, 1)


def test_home_assistant_logged_nothing_about_the_entities(deployment):
    log = deployment.log_path.read_text()
    assert "edgeser" not in log and "refused socket." not in log, log
