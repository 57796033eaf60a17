import json
import subprocess
import threading
from contextlib import suppress
from urllib.parse import unquote, urlsplit

import onnx
import pytest
from playwright.sync_api import expect, sync_playwright

from benchmarks.browser import launch_chromium
from benchmarks.virtual_microphone import create_virtual_microphone
from edgeser.model import find_model
from firmware_notes.web.server import SiteHandler, serve_directory
from firmware_notes.web.site_builder import build_site, list_page_models

TIMEOUT_MS = 60_000
UNUSUAL_LABELS = [
    "<img src=x onerror=alert(1)>",
    "frustrated customer",
    "__proto__",
    "ärger 怒",
    "x" * 60,
    "</li> a & b",
]

expect.set_options(timeout=TIMEOUT_MS)


@pytest.fixture(scope="session")
def unusual_labels():
    return UNUSUAL_LABELS


@pytest.fixture(scope="session")
def write_model_variant():
    """A function that writes `default` with other metadata. A value of None removes its key."""

    def write_model(path, **overrides):
        model = onnx.load(find_model("default"))
        metadata = {entry.key: entry.value for entry in model.metadata_props} | overrides
        onnx.helper.set_model_props(model, {k: v for k, v in metadata.items() if v is not None})
        onnx.save(model, path)
        return path

    return write_model


@pytest.fixture(scope="session")
def site_directory(tmp_path_factory, require_program, write_model_variant):
    """A site with every bundled model, and one with unusual labels."""
    require_program("npm")
    directory = tmp_path_factory.mktemp("web")
    model = write_model_variant(directory / "my #1 <b>.onnx", labels=json.dumps(UNUSUAL_LABELS))
    build_site(directory / "site", [*list_page_models(), model])
    return directory / "site"


class FaultyServer:
    """`faults` maps a path, or "*", to "missing", "html", "cut", "stall" or "unreachable"."""

    def __init__(self):
        self.faults = {}
        self.requested_paths = []
        self.stall_ended = threading.Event()

    def create_handler(self):
        server = self

        class Handler(SiteHandler):
            def do_GET(self):
                path = unquote(urlsplit(self.path).path[1:])
                server.requested_paths.append(path)
                match fault := server.faults.get(path, server.faults.get("*")):
                    case "missing":
                        self.send_error(404)
                    case "html":  # As from a host that answers unknown paths with its home page.
                        self.path = "/"
                        del self.headers["If-Modified-Since"]
                        super().do_GET()
                    case "cut" | "stall":
                        with self.send_head() as file:
                            content = file.read()
                        self.wfile.write(content[: len(content) // 2])
                        if fault == "stall":
                            server.stall_ended.wait(TIMEOUT_MS / 1000)
                    case None:
                        with suppress(ConnectionError):
                            super().do_GET()

        return Handler


@pytest.fixture
def server(site_directory):
    """A server on a new port, so that each test has an origin with empty storage."""
    server = FaultyServer()
    with serve_directory(site_directory, handler=server.create_handler()) as server.url:
        yield server
        server.stall_ended.set()


# Package scope, because no other test can start an event loop while Playwright is open.
@pytest.fixture(scope="package")
def playwright():
    with sync_playwright() as playwright:
        yield playwright


@pytest.fixture(scope="package")
def audio_environment(require_program):
    """Environment variables with which a browser's microphone records what `paplay` plays."""
    require_program("pulseaudio")
    with create_virtual_microphone() as environment:
        # Browsers do not list a sink's monitor as a microphone.
        for arguments in (
            ["load-module", "module-remap-source", "master=null.monitor", "source_name=microphone"],
            ["set-default-source", "microphone"],
        ):
            subprocess.run(["pactl", *arguments], env=environment, check=True, capture_output=True)
        yield environment


@pytest.fixture(scope="package")
def chromium(playwright, audio_environment, require_program):
    require_program("chromium")
    with launch_chromium(playwright, env=audio_environment) as browser:
        yield browser


@pytest.fixture
def page(chromium, server):
    """A blank page. The test fails on a script error, or on a request to another origin."""
    viewport = {"width": 320, "height": 568}
    with chromium.new_context(viewport=viewport, permissions=["microphone"]) as context:
        context.set_default_timeout(TIMEOUT_MS)
        page, errors, urls = context.new_page(), [], []
        page.on("request", lambda request: urls.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("dialog", lambda dialog: errors.append(dialog))
        page.on("console", lambda line: "Security" in line.text and errors.append(line.text))
        yield page
        assert errors == []
        assert [url for url in urls if url.startswith("http") and server.url not in url] == []
