"""Partial evaluation of Python into the IR. The only package that knows libcst."""
