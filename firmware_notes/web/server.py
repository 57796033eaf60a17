"""A static file server for trying the site."""

import functools
import ssl
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, ClassVar

from edgeser import EdgeserError
from firmware_notes.web.site_builder import run_program

LOOPBACK = "127.0.0.1"


class _Server(ThreadingHTTPServer):
    def handle_error(self, *args: Any) -> None:
        # A browser closes the connection until its user accepts the self-signed certificate.
        if not isinstance(sys.exception(), OSError):
            super().handle_error(*args)


class SiteHandler(SimpleHTTPRequestHandler):
    timeout = 60
    # Browsers require these MIME types, which some systems' tables lack.
    extensions_map: ClassVar[dict[str, str]] = {  # type: ignore[misc]
        ".js": "text/javascript",
        ".wasm": "application/wasm",
    }

    def end_headers(self) -> None:
        # The page has this policy in a meta tag, but only the header applies to its worker.
        self.send_header(
            "Content-Security-Policy", "default-src 'self' 'wasm-unsafe-eval'; media-src blob:"
        )
        self.send_header("Cache-Control", "no-cache")
        super().end_headers()

    def log_message(self, format: str, *args: Any) -> None:
        """Disable the access log."""


@contextmanager
def serve_directory(
    directory: Path,
    host: str = LOOPBACK,
    port: int = 0,
    tls: ssl.SSLContext | None = None,
    handler: type[SiteHandler] = SiteHandler,
) -> Iterator[str]:
    """Serve `directory` from a thread, and yield its URL."""
    try:
        server = _Server((host, port), functools.partial(handler, directory=str(directory)))
    except (OSError, OverflowError) as error:
        raise EdgeserError(
            f"cannot listen on {host}:{port} ({error}); choose another --host or --port"
        ) from error
    with server:
        if tls:
            # Defer the TLS handshake to the client's thread, so a stalled one blocks no others.
            server.socket = tls.wrap_socket(server.socket, True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"{'https' if tls else 'http'}://{host}:{server.server_port}/"
        finally:
            server.shutdown()


def create_tls_context(cert: Path | None, key: Path | None, directory: Path) -> ssl.SSLContext:
    if cert is None:
        cert, key = directory / "cert.pem", directory / "key.pem"
        request = "req -x509 -newkey rsa:2048 -nodes -days 30 -subj /CN=edgeser"
        run_program("openssl", *request.split(), "-out", str(cert), "-keyout", str(key))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(cert, key)
    except OSError as error:
        raise EdgeserError("--cert and --key did not load; give a matching PEM pair") from error
    return context
