"""`python -m kt` is the `kt` command."""

import sys

from kt.cli import main

if __name__ == "__main__":
    sys.exit(main())
