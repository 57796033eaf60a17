"""End-to-end tests of `edgeser serve` with a Wyoming client, a fake server and mosquitto."""

import asyncio
import hashlib
import io
import json
import signal
import socket
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor

import jinja2
import numpy as np
import onnx
import pytest
import soxr
from wyoming.asr import Transcribe, Transcript
from wyoming.audio import AudioChunk, AudioStart, AudioStop
from wyoming.client import AsyncTcpClient
from wyoming.event import Event, read_event, write_event
from wyoming.info import Describe, Info

from benchmarks import voice_assistant_harness
from benchmarks.voice_assistant_harness import LOOPBACK, TIMEOUT_S, subscribe_to_topic
from edgeser import Recognizer
from edgeser.audio import find_audio_files, read_audio
from edgeser.cli import main
from edgeser.model import find_model
from edgeser.timing import read_sample_pcm
from firmware_notes.golden.make import read_input

SPEECH_PCM = read_input()
RESULT_TOPIC = "edgeser/+/utterance"


def create_utterance_events(pcm=SPEECH_PCM, rate=16_000, width=2, channels=1, chunk_bytes=320):
    data = bytes(pcm)
    chunks = [data[start : start + chunk_bytes] for start in range(0, len(data), chunk_bytes)]
    return [
        Transcribe(language="en").event(),
        AudioStart(rate, width, channels).event(),
        *(AudioChunk(rate, width, channels, chunk).event() for chunk in chunks),
        AudioStop().event(),
    ]


def assert_transcribed(proxy, events):
    """Send `events` as Home Assistant does, and assert that the server received the same bytes."""

    async def run_client():
        async with AsyncTcpClient(LOOPBACK, proxy.port, read_timeout=TIMEOUT_S) as client:
            for event in events:
                await client.write_event(event)
            return Transcript.from_event(await client.read_event()).text

    sent_bytes = io.BytesIO()
    for event in events:
        write_event(event, sent_bytes)
    assert asyncio.run(run_client()) == hashlib.sha256(sent_bytes.getvalue()).hexdigest()


def exchange_bytes(proxy, data, *, half_close=False):
    """Send `data`, and return the bytes received until the proxy closes the connection."""
    with socket.create_connection((LOOPBACK, proxy.port), TIMEOUT_S) as connection:
        connection.sendall(data)
        if half_close:
            connection.shutdown(socket.SHUT_WR)
        return connection.makefile("rb").read()


def receive_json(messages):
    return json.loads(messages.get(timeout=TIMEOUT_S).payload)


def assert_matches_segment(published, samples, rate=16_000):
    """Assert that `published` is the result of `samples` as one segment, over their duration."""
    [expected] = Recognizer().segments(samples, rate, pause_s=30)
    assert published == expected.to_dict() | {
        "probabilities": pytest.approx(expected.probabilities, abs=1e-4),
        "confidence": pytest.approx(expected.confidence, abs=1e-3),
        "emotions": list(expected.emotions),
        "start_s": 0,
        "end_s": len(samples) / rate,
    }


def assert_no_further_result(proxy, result_messages):
    """Results are published in order, so the next one must be that of a new, silent command."""
    assert_transcribed(proxy, create_utterance_events(bytes(1600)))
    assert receive_json(result_messages)["end_s"] == 0.05


def write_relabelled_model(directory, labels):
    model = onnx.load(find_model("default"))
    entry = next(entry for entry in model.metadata_props if entry.key == "labels")
    entry.value = json.dumps(labels)
    onnx.save(model, directory / "relabelled.onnx")
    return directory / "relabelled.onnx"


@pytest.fixture(scope="module")
def proxy(stt_server, broker):
    with voice_assistant_harness.run_proxy(stt_server.port, broker.url) as proxy_process:
        proxy_process.wait_for_line("publishing to edgeser/voice/utterance")
        yield proxy_process


@pytest.fixture
def result_messages(broker):
    with subscribe_to_topic(broker.port, RESULT_TOPIC) as messages:
        yield messages


def test_concurrent_utterances_match_segments(proxy, result_messages, shared_data):
    paths = find_audio_files(shared_data / "emodb")[::70]
    clips = {len(clip): (clip * 2**14).astype(np.int16) for clip in map(read_audio, paths)}
    with ThreadPoolExecutor(len(clips)) as pool:
        list(
            pool.map(
                lambda clip: assert_transcribed(proxy, create_utterance_events(clip)),
                clips.values(),
            )
        )
    while clips:
        published = receive_json(result_messages)
        assert_matches_segment(published, clips.pop(round(published["end_s"] * 16_000)))


@pytest.mark.parametrize("rate, width, channels", [(48_000, 2, 2), (22_050, 3, 1), (8_000, 1, 1)])
def test_other_pcm_formats_with_unaligned_chunks_match_segments(
    proxy, result_messages, rate, width, channels
):
    scale = 2 ** (8 * width - 1)
    mono = np.round(soxr.resample(SPEECH_PCM / 2**16, 16_000, rate) * scale)
    frames = np.stack([mono] * channels, axis=1)
    encoded = (frames + 128 * (width == 1)).astype("<i4").view(np.uint8).reshape(-1, 4)[:, :width]
    assert_transcribed(
        proxy, create_utterance_events(encoded.tobytes(), rate, width, channels, chunk_bytes=1001)
    )
    assert_matches_segment(receive_json(result_messages), frames / scale, rate)


def test_one_connection_carries_several_utterances(proxy, result_messages):
    buffer = io.BytesIO()
    without_stop, without_start = (
        create_utterance_events(SPEECH_PCM[:20_000])[:-1],
        create_utterance_events()[2:],
    )
    for event in [
        Describe().event(),
        *without_stop,
        *create_utterance_events(bytes(32_000)),
        *without_start,
    ]:
        write_event(event, buffer)
    replies = io.BytesIO(exchange_bytes(proxy, buffer.getvalue(), half_close=True))
    assert Info.from_event(read_event(replies)).asr[0].name == "faster-whisper"
    assert [read_event(replies).type, read_event(replies).type] == ["transcript"] * 2
    assert receive_json(result_messages)["speech"] is False
    assert_matches_segment(receive_json(result_messages), SPEECH_PCM)


def test_command_with_pauses_has_one_result(proxy, result_messages):
    pcm = read_sample_pcm()
    assert len(list(Recognizer().segments(pcm, 16_000))) > 1
    assert_transcribed(proxy, create_utterance_events(pcm, chunk_bytes=3200))
    assert_matches_segment(receive_json(result_messages), pcm)
    assert_no_further_result(proxy, result_messages)


@pytest.mark.parametrize("late_event_count", [0, 1, 3], ids=["close", "chunk", "audio-stop"])
def test_transcript_ends_the_utterance(
    proxy, result_messages, stt_server, monkeypatch, late_event_count
):
    monkeypatch.setattr(stt_server, "endpoint_bytes", SPEECH_PCM.nbytes)
    late_events = create_utterance_events(bytes(640))[2:][:late_event_count]
    with (
        socket.create_connection((LOOPBACK, proxy.port), TIMEOUT_S) as connection,
        connection.makefile("rwb") as file,
    ):
        for event in create_utterance_events(chunk_bytes=3200)[:-1]:
            write_event(event, file)
        assert read_event(file).type == "transcript"
        assert_matches_segment(receive_json(result_messages), SPEECH_PCM)
        for event in late_events:
            write_event(event, file)
        connection.shutdown(socket.SHUT_WR)
        assert file.read() == b""
    monkeypatch.undo()
    assert_no_further_result(proxy, result_messages)


@pytest.mark.parametrize("is_reset", [False, True], ids=["FIN", "RST"])
def test_close_ends_the_utterance(proxy, result_messages, is_reset):
    with (
        socket.create_connection((LOOPBACK, proxy.port), TIMEOUT_S) as connection,
        connection.makefile("rwb") as file,
    ):
        for event in [*create_utterance_events(chunk_bytes=3200)[:-1], Describe().event()]:
            write_event(event, file)
        assert read_event(file).type == "info"  # All audio has arrived.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", is_reset, 0))
    assert_matches_segment(receive_json(result_messages), SPEECH_PCM)
    assert_no_further_result(proxy, result_messages)


def test_sensors_are_reset_before_each_result(proxy, broker):
    with subscribe_to_topic(broker.port, "edgeser/voice/sensors") as messages:
        for _ in range(2):
            assert_transcribed(proxy, create_utterance_events(chunk_bytes=3200))
        assert [receive_json(messages)["speech"] for _ in range(4)] == [False, True] * 2


def test_restart_resets_the_sensors_before_online_and_supersedes_a_stale_will(stt_server, broker):
    arguments = stt_server.port, broker.url, "--name", "restarted"
    with voice_assistant_harness.run_proxy(*arguments) as stale_proxy:
        stale_proxy.wait_for_line("publishing to")
        with subscribe_to_topic(broker.port, "edgeser/restarted/+") as messages:
            while messages.get(timeout=TIMEOUT_S).payload != b"online":
                pass
            stale_proxy.process.send_signal(signal.SIGSTOP)  # Its connection stays open.
            with voice_assistant_harness.run_proxy(*arguments):
                will, reset, status = (messages.get(timeout=TIMEOUT_S) for _ in range(3))
    assert (will.payload, status.payload) == (b"offline", b"online")
    assert (reset.topic, json.loads(reset.payload)["top"]) == ("edgeser/restarted/sensors", None)


def test_unknown_events_and_whitespace_are_forwarded_unchanged(proxy):
    reply = '{ "type" : "new",  "version":"9", "extra":[1.50], "data":{"é":1} }\r\n'.encode()
    request = b'{"payload_length":%d,"type":"echo"}\n' % len(reply) + reply
    assert exchange_bytes(proxy, request, half_close=True) == reply


@pytest.mark.parametrize(
    "frame",
    [
        b"GET / HTTP/1.1\r\n",
        b"[1]\n",
        b"\xff\xfe\n",
        b'{"data": {}}\n',
        b'{"type": "bad", "data": [1]}\n',
        b'{"type": "bad", "payload_length": -1}\n',
        b'{"type": "bad", "payload_length": "4"}\nabcd',
        b'{"type": "bad", "payload_length": 99999999999}\n',
        b'{"type": "bad", "data_length": 99999999999}\n',
        b'{"type": "bad", "data_length": 3}\nabc',
        pytest.param(b"[" * 20_000 + b"\n", id="deep nesting"),
        pytest.param(b"x" * 2**16, id="unterminated header"),
    ],
)
def test_invalid_frame_is_rejected_and_not_forwarded(proxy, stt_server, frame):
    stt_server.received_event_types.clear()
    error_event = read_event(io.BytesIO(exchange_bytes(proxy, frame)))
    assert error_event.type == "error"
    proxy.wait_for_line(error_event.data["text"])
    assert_transcribed(proxy, [AudioStop().event()])
    assert stt_server.received_event_types == ["audio-stop"]


@pytest.mark.parametrize(
    "events, cause",
    [
        (create_utterance_events(bytes(640), rate=1), "the sample rate is 1"),
        (create_utterance_events(bytes(640), width=0), "8- to 32-bit PCM"),
        ([Event("audio-chunk", {"rate": []}, b"ab"), AudioStop().event()], "8- to 32-bit PCM"),
        (
            create_utterance_events(bytes(640))[:-1]
            + create_utterance_events(bytes(640), 8000)[2:],
            "format changed",
        ),
        (
            create_utterance_events(bytes(4000 * 310), 4000, 1, chunk_bytes=2**21 - 1000),
            "exceeds 300 s",
        ),
    ],
)
def test_invalid_audio_is_still_transcribed(proxy, result_messages, events, cause):
    assert_transcribed(proxy, events)
    proxy.wait_for_line(cause)
    assert_transcribed(proxy, create_utterance_events())
    assert_matches_segment(receive_json(result_messages), SPEECH_PCM)


def test_discovery_templates_render_arbitrary_labels(stt_server, broker, result_messages, tmp_path):
    labels = ["a b", "a_b", "{{ 1/0 }}", "it's\\", "#/+", "怒 😠"]
    options = "--name", "hall", "--model", write_relabelled_model(tmp_path, labels)
    with voice_assistant_harness.run_proxy(stt_server.port, broker.url, *options) as proxy:
        proxy.wait_for_line("publishing to")
        assert_transcribed(proxy, create_utterance_events())
        assert_transcribed(proxy, create_utterance_events(bytes(32_000)))
        speech_result, silence_result = receive_json(result_messages), receive_json(result_messages)
        with subscribe_to_topic(
            broker.port, "homeassistant/sensor/edgeser_hall/+/config"
        ) as retained:
            sensors = [receive_json(retained) for _ in range(7)]
        with subscribe_to_topic(
            broker.port, "homeassistant/event/edgeser_hall/+/config"
        ) as retained:
            event = receive_json(retained)
        assert [path.name for path in proxy.log.parent.rglob("*")] == ["log"]  # No audio is stored.

    def render_states(result):
        return {
            sensor["name"]: jinja2.Template(sensor["value_template"]).render(value_json=result)
            for sensor in sensors
        }

    percentages = {
        label: str(round(100 * probability, 1))
        for label, probability in speech_result["probabilities"].items()
    }
    assert render_states(speech_result) == {"Emotion": speech_result["top"], **percentages}
    assert set(render_states(silence_result).values()) == {"None"}
    assert len({sensor["unique_id"] for sensor in sensors}) == 7
    assert {sensor["state_topic"] for sensor in sensors} == {"edgeser/hall/sensors"}
    assert (event["state_topic"], event["event_types"]) == ("edgeser/hall/utterance", labels)
    event_template = jinja2.Template(event["value_template"])
    expected_event = speech_result | {"event_type": speech_result["top"]}
    assert json.loads(event_template.render(value_json=speech_result)) == expected_event
    assert event_template.render(value_json=silence_result) == ""
    with subscribe_to_topic(broker.port, sensors[0]["availability_topic"]) as status:
        while status.get(timeout=TIMEOUT_S).payload != b"offline":  # The MQTT last will.
            pass


def test_transcripts_are_forwarded_when_inference_fails(
    stt_server, broker, result_messages, tmp_path
):
    invalid_model = write_relabelled_model(tmp_path, ["too", "few"])
    with voice_assistant_harness.run_proxy(
        stt_server.port, broker.url, "--model", invalid_model, "--name", "broken"
    ) as proxy:
        assert_transcribed(proxy, create_utterance_events())
        assert_transcribed(proxy, create_utterance_events())
        proxy.wait_for_line("wrong shape", count=2)
        assert result_messages.empty()


def test_transcripts_are_forwarded_during_broker_outage_and_publishing_resumes(stt_server, broker):
    with voice_assistant_harness.run_broker() as first_broker:
        port = first_broker.port
        with voice_assistant_harness.run_proxy(
            stt_server.port, f"mqtt://{LOOPBACK}:{port}"
        ) as proxy:
            proxy.wait_for_line("publishing to")
            first_broker.process.kill()
            assert_transcribed(proxy, create_utterance_events(bytes(32_000)))
            proxy.wait_for_line("cannot reach the MQTT broker")
            assert_transcribed(proxy, create_utterance_events(bytes(32_000)))
            with (
                voice_assistant_harness.run_broker(port),
                subscribe_to_topic(port, RESULT_TOPIC) as result_messages,
            ):
                proxy.wait_for_line("publishing to", count=2)
                assert_transcribed(proxy, create_utterance_events())
                assert_matches_segment(receive_json(result_messages), SPEECH_PCM)
                proxy.process.terminate()
                assert proxy.process.wait(TIMEOUT_S) == 0


@pytest.mark.parametrize(
    "password, expected_log", [("s3cret", "publishing"), ("0ther", "Not authorized")]
)
def test_password_is_read_from_environment(
    stt_server, require_program, tmp_path, password, expected_log
):
    password_file = tmp_path / "users"
    subprocess.run(
        [require_program("mosquitto_passwd"), "-c", "-b", password_file, "ha@home", "s3cret"],
        check=True,
    )
    with voice_assistant_harness.run_broker(settings=f"password_file {password_file}") as broker:
        url, env = f"mqtt://ha%40home@{LOOPBACK}:{broker.port}", {"EDGESER_MQTT_PASSWORD": password}
        with voice_assistant_harness.run_proxy(stt_server.port, url, env=env) as proxy:
            proxy.wait_for_line(expected_log)
            assert_transcribed(proxy, create_utterance_events())
            assert password not in proxy.log.read_text()


@pytest.mark.parametrize("trusted, expected_log", [(True, "publishing"), (False, "cannot reach")])
def test_mqtts_verifies_certificate(
    stt_server, broker, require_program, tmp_path, trusted, expected_log
):
    cert, key = tmp_path / "cert", tmp_path / "key"
    request = f"req -x509 -newkey ed25519 -nodes -subj /CN=t -addext subjectAltName=IP:{LOOPBACK}"
    subprocess.run([require_program("openssl"), *request.split(), "-out", cert, "-keyout", key])
    env = {"SSL_CERT_FILE": str(cert)} if trusted else {}
    with (
        voice_assistant_harness.run_broker(
            settings=f"allow_anonymous true\ncertfile {cert}\nkeyfile {key}"
        ) as tls_broker,
        voice_assistant_harness.run_proxy(
            stt_server.port, f"mqtts://{LOOPBACK}:{tls_broker.port}", env=env
        ) as proxy,
    ):
        proxy.wait_for_line(expected_log)
        assert ("New client connected" in tls_broker.log.read_text()) == trusted


def test_default_host_is_loopback(proxy):
    assert proxy.wait_for_line("listening") == f"edgeser: listening on 127.0.0.1 port {proxy.port}"


@pytest.mark.parametrize(
    "option, value, message",
    [
        ("--mqtt", "mqtt://me:s3cret@127.0.0.1:{broker_port}", "set EDGESER_MQTT_PASSWORD"),
        ("--mqtt", "me:s3cret@127.0.0.1:{broker_port}", "--mqtt must have the form"),
        ("--stt", "tcp://127.0.0.1", "has no port"),
        ("--stt", "tcp://127.0.0.1:x", "--stt must have the form"),
        ("--port", "{stt_port}", "own address"),
        ("--port", "{broker_port}", "cannot listen"),
        ("--port", "70000", "out of range"),
        ("--name", "a/#", "use letters"),
        ("--model", "absent.onnx", "no such model"),
    ],
)
def test_invalid_option_produces_one_error_line(stt_server, broker, capsys, option, value, message):
    valid_options = [
        "--stt",
        f"tcp://{LOOPBACK}:{stt_server.port}",
        "--mqtt",
        broker.url,
        "--port",
        "0",
    ]
    assert (
        main(
            [
                "serve",
                *valid_options,
                option,
                value.format(stt_port=stt_server.port, broker_port=broker.port),
            ]
        )
        == 1
    )
    [line] = capsys.readouterr().err.splitlines()
    assert message in line
    assert "s3cret" not in line
