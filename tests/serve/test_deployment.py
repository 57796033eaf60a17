"""The systemd unit and the guide's configuration blocks."""

import argparse
import re
import shlex
import subprocess
import sys
from pathlib import Path

import yaml

from benchmarks.voice_assistant_harness import LOOPBACK, TIMEOUT_S, run_process
from edgeser import Recognizer
from edgeser.commands.serve import add_arguments
from edgeser.serve import PASSWORD_VARIABLE
from edgeser.serve.discovery import Device, generate_discovery_messages

UNIT_PATH = Path(__file__).parents[2] / "firmware_notes/edgeser-serve.service"
LOCAL_UNIT = UNIT_PATH.read_text().replace("/opt/edgeser", sys.prefix)


def test_unit_passes_systemd_verification(require_program, tmp_path):
    (tmp_path / UNIT_PATH.name).write_text(LOCAL_UNIT)
    command = [require_program("systemd-analyze"), "verify", tmp_path / UNIT_PATH.name]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0 and UNIT_PATH.name not in process.stderr, process.stderr


def test_unit_command_runs_with_the_guide_environment_file(get_guide_block, stt_server, broker):
    environment = dict(line.split("=") for line in shlex.split(get_guide_block("EDGESER_OPTIONS")))
    options = (
        environment["EDGESER_OPTIONS"]
        .replace("0.0.0.0", f"{LOOPBACK} --port 0")
        .replace("tcp://homeassistant.local:10300", f"tcp://{LOOPBACK}:{stt_server.port}")
        .replace("@homeassistant.local", f"@{LOOPBACK}:{broker.port}")
    )
    assert re.findall(r"(?:--host |://(?:\w+@)?)([\w.]+)", options) == [LOOPBACK] * 3
    [command] = re.findall(r"^ExecStart=(.*)", LOCAL_UNIT, re.M)
    password = {PASSWORD_VARIABLE: environment[PASSWORD_VARIABLE]}
    with run_process(*command.replace("$EDGESER_OPTIONS", options).split(), env=password) as proxy:
        proxy.wait_for_line("edgeser: publishing to edgeser/voice/utterance")
        proxy.process.terminate()
        assert proxy.process.wait(TIMEOUT_S) == 0  # So that Restart=on-failure does not apply.


def test_compose_service_publishes_the_listening_port(get_guide_block):
    service = yaml.safe_load(get_guide_block("services:"))["services"]["edgeser"]
    add_arguments(parser := argparse.ArgumentParser())
    arguments = parser.parse_args(service["command"].split())
    assert service["ports"] == [f"127.0.0.1:10301:{arguments.port}"]
    assert service["environment"] == [PASSWORD_VARIABLE]


def test_automation_names_a_discovered_entity_and_event_type(get_guide_block):
    [trigger] = yaml.safe_load(get_guide_block("alias:"))["triggers"]
    configs = dict(generate_discovery_messages(Device("voice", Recognizer().labels)))
    config = configs["homeassistant/event/edgeser_voice/emotion/config"]
    expected_id = f"event.{config['device']['name']} {config['name']}".replace(" ", "_").lower()
    assert trigger["target"]["entity_id"] == expected_id
    assert set(trigger["options"]["event_type"]) <= set(config["event_types"])


def test_without_the_extra_help_works_and_serving_names_the_extra():
    script = """
import sys
sys.modules.update(paho=None, wyoming=None)
from edgeser.cli import main
assert main(["serve", "--stt", "", "--mqtt", ""]) == 1
main(["serve", "--help"])
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert "--mqtt" in process.stdout
    assert 'pip install ".[serve]"' in process.stderr
