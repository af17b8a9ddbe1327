"""`python -m etcstat` is the `etcstat` command."""

import sys

from etcstat.cli import main

if __name__ == "__main__":
    sys.exit(main())
