"""Show or clear the cache of compiled kernels and tuning results. KT_CACHE_DIR chooses it."""

from __future__ import annotations

import argparse

from kt._core.errors import SetupError
from kt.runtime.cache import store

SUMMARY = "show or clear the cache"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=("info", "clear"), default="info")


def describe(usage: store.Usage) -> str:
    return f"{usage.entries} entr{'y' if usage.entries == 1 else 'ies'}, {usage.size_bytes / 2**20:.1f} MB"


def run(options: argparse.Namespace) -> None:
    usage = store.usage()
    if usage.directory is None:
        raise SetupError("there is no home directory for the cache to live in", help="set KT_CACHE_DIR")
    if options.action == "info":
        print(f"{usage.directory}: {describe(usage)} of at most {usage.limit_bytes >> 20} MB")
        return
    store.clear()
    if (left := store.usage()).entries:
        raise SetupError(
            f"{usage.directory} still has {describe(left)}",
            help="check that you can write there, and that no program is filling it",
        )
    print(f"{usage.directory}: deleted {describe(usage)}")
