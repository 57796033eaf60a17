"""Build the bundled models from scratch. Finished stages in the run directory are reused."""

import argparse
import sys
from pathlib import Path

from edgeser.errors import EdgeserError
from edgeser.logging_setup import configure_logging
from edgeser.model import BUNDLED_MODEL_DIRECTORY
from edgeser_training.bundle.build import build_model
from edgeser_training.bundle.data_sources import check_data_root
from edgeser_training.cache.run_directory import RunDirectory

# The handcrafted models come after `default`, because they use its voice activity detector.
MODEL_NAMES = ("default", "tiny", "large", "hcw", "hcs")


def main() -> None:
    parser = argparse.ArgumentParser("python -m edgeser_training.bundle", description=__doc__)
    parser.add_argument("data_root", metavar="DATA_ROOT", type=Path)
    parser.add_argument("--only", nargs="+", choices=MODEL_NAMES, default=MODEL_NAMES)
    parser.add_argument("--run", type=Path, default=Path("runs/bundled"), metavar="DIR")
    parser.add_argument("--output", type=Path, default=BUNDLED_MODEL_DIRECTORY, metavar="DIR")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    args = parser.parse_args()
    configure_logging()
    check_data_root(args.data_root)
    for name in filter(args.only.__contains__, MODEL_NAMES):
        build_model(name, args.data_root, RunDirectory(args.run), args.output, args.set)


if __name__ == "__main__":
    try:
        main()
    except (EdgeserError, OSError) as error:
        sys.exit(str(error))
