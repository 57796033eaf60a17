"""`python -m edgeser`."""

import sys

from edgeser.cli import main

if __name__ == "__main__":
    sys.exit(main())
