"""Compiles kernels with some passes replaced."""

import contextlib
import dataclasses
from unittest import mock

from kt._cache import programs
from kt.transpiler import pipeline


def _named(run):
    """The pipeline reports a pass by its name, which a partial lacks."""
    return run if hasattr(run, "__name__") else lambda kernel: run(kernel)


@contextlib.contextmanager
def replacing_passes(replacements):
    """Run a list of passes in place of each key, and yield the programs that are made.

    Nothing reads or fills the cache of programs, whose keys know nothing of this. Make kernels afresh within it.
    """
    made = []

    def obtain(function, signature, options):
        program, manifest = programs.transpile(function, signature, options)
        made.append(program)
        return program, manifest

    def changed(phase):
        passes = [_named(new) for old in phase.passes for new in replacements.get(old, [old])]
        return dataclasses.replace(phase, passes=passes)

    with (
        mock.patch.object(pipeline, "PHASES", list(map(changed, pipeline.PHASES))),
        mock.patch.object(programs, "obtain", obtain),
    ):
        yield made
