import sys

import pytest

import probkit as pk
from probkit._em import progress


@pytest.mark.parametrize(
    ("enabled", "is_terminal", "delay_seconds", "is_displayed"),
    [
        (True, False, 99, True),
        (None, True, 0, True),
        (None, True, 99, False),
        (None, False, 0, False),
        (False, True, 0, False),
    ],
)
def test_bar_is_displayed_if_enabled_or_after_a_delay_on_a_terminal(
    capsys, monkeypatch, enabled, is_terminal, delay_seconds, is_displayed
):
    monkeypatch.setattr(progress, "_DISPLAY_DELAY_SECONDS", delay_seconds)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    pk.Mixture(pk.Poisson([1, 5]), progress=enabled).fit([0, 1, 6, 7])
    assert ("updates" in capsys.readouterr().err) == is_displayed
