"""How a command ends."""

import enum

from kt._core.errors import Error


class Status(enum.IntEnum):
    OK = 0
    FAILED = 1
    USAGE = 2  # as argparse has it
    INTERRUPTED = 130  # as shells report SIGINT
    READER_LEFT = 141  # and SIGPIPE


class UsageError(Error):
    """The command line is at fault, not the kernel."""
