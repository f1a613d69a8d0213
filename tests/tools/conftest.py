import pytest

from kt import cli


@pytest.fixture
def command(capsys):
    """Return a function that runs `kt`, and returns its exit status and all that it printed."""

    def run(*words):
        status = cli.main(list(map(str, words)))
        return status, "".join(capsys.readouterr())

    return run
