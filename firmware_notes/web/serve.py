"""Serve the live page, or write it to a directory for any static host."""

import argparse
import sys
import tempfile
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

# As a script, this file needs the repository's root in order to import the modules beside it.
sys.path.append(str(Path(__file__).resolve().parents[2]))

from edgeser import EdgeserError
from edgeser.cli import print_error
from firmware_notes.web.server import LOOPBACK, create_tls_context, serve_directory
from firmware_notes.web.site_builder import build_site, list_page_models


def _serve_site(args: argparse.Namespace, models: Sequence[str]) -> None:
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        build_site(directory / "site", models)
        # Browsers allow a microphone without HTTPS only on loopback addresses.
        tls = create_tls_context(args.cert, args.key, directory) if args.host or args.cert else None
        with serve_directory(directory / "site", args.host or LOOPBACK, args.port, tls) as url:
            print(f"Open {url} (Ctrl-C stops the server)", flush=True)
            with suppress(KeyboardInterrupt):
                threading.Event().wait()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_argument = parser.add_argument
    add_argument(
        "--model", action="append", help="a name or file; repeat it for more (default: bundled)"
    )
    add_argument(
        "--host", help="serve by HTTPS on this address, for a phone (default: HTTP on loopback)"
    )
    add_argument("--port", type=int, default=8000, help="default: %(default)s")
    add_argument(
        "--cert", type=Path, help="a PEM certificate (default: a self-signed one for this run)"
    )
    add_argument("--key", type=Path, help="the certificate's private key")
    add_argument(
        "--export",
        type=Path,
        metavar="DIR",
        help="write the site to a new or empty directory and exit",
    )
    args = parser.parse_args()
    if args.key and not args.cert:
        parser.error("--key needs --cert")
    models = args.model or list_page_models()
    try:
        if args.export:
            build_site(args.export, models)
        else:
            _serve_site(args, models)
    except (EdgeserError, OSError) as error:
        print_error(error)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
