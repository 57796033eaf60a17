import hashlib
import re
import socketserver
import threading
from pathlib import Path

import pytest
from wyoming.asr import Transcript
from wyoming.event import read_event, write_event
from wyoming.info import AsrModel, AsrProgram, Attribution, Info

from benchmarks import voice_assistant_harness

GUIDE_PATH = Path(__file__).parents[2] / "firmware_notes/smart_speakers.md"


def create_info(requires_external_vad):
    fields = {
        "attribution": Attribution("", ""),
        "installed": True,
        "description": "",
        "version": "",
    }
    model = AsrModel(name="tiny", languages=["en"], **fields)
    program = AsrProgram(
        name="faster-whisper", models=[model], requires_external_vad=requires_external_vad, **fields
    )
    return Info(asr=[program])


class RecordingReader:
    """A binary reader that records the bytes read."""

    def __init__(self, file):
        self.file, self.recorded_bytes = file, b""

    def readline(self):
        return self.record_bytes(self.file.readline())

    def read(self, size):
        return self.record_bytes(self.file.read(size))

    def record_bytes(self, data):
        self.recorded_bytes += data
        return data


class HashingHandler(socketserver.StreamRequestHandler):
    """A fake speech-to-text server whose transcript is the SHA-256 of the bytes received.

    It responds at `audio-stop`, or after `server.endpoint_bytes` of audio if that is set, as a
    server with its own voice activity detector does.
    """

    def handle(self):
        reader, remaining_bytes = RecordingReader(self.rfile), self.server.endpoint_bytes
        while event := read_event(reader):
            self.server.received_event_types.append(event.type)
            is_end = event.type == "audio-stop" and remaining_bytes is None
            if event.type == "audio-chunk" and remaining_bytes:
                remaining_bytes = max(remaining_bytes - len(event.payload), 0)
                is_end = not remaining_bytes
            if event.type == "describe":
                write_event(create_info(remaining_bytes is None).event(), self.wfile)
            elif is_end:
                write_event(
                    Transcript(hashlib.sha256(reader.recorded_bytes).hexdigest()).event(),
                    self.wfile,
                )
            elif event.type == "echo":
                self.wfile.write(event.payload)


@pytest.fixture(scope="module")
def stt_server():
    with socketserver.ThreadingTCPServer(
        (voice_assistant_harness.LOOPBACK, 0), HashingHandler
    ) as server:
        server.daemon_threads, server.received_event_types = True, []
        server.port, server.endpoint_bytes = server.server_address[1], None
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="session")
def get_guide_block():
    """A function that returns the guide's one fenced code block that starts with `prefix`."""
    blocks = re.findall(r"^```\w+\n(.*?)^```", GUIDE_PATH.read_text(encoding="utf-8"), re.M | re.S)

    def get_block(prefix):
        [block] = [block for block in blocks if block.startswith(prefix)]
        return block

    return get_block


@pytest.fixture(scope="module")
def broker(require_program):
    require_program(voice_assistant_harness.MOSQUITTO)
    with voice_assistant_harness.run_broker() as broker_process:
        broker_process.url = f"mqtt://{voice_assistant_harness.LOOPBACK}:{broker_process.port}"
        yield broker_process
