import runpy
import sys
from pathlib import Path

import pytest
from matplotlib import pyplot as plt
from matplotlib.figure import Figure

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def example(monkeypatch, tmp_path, capsys):
    """Runs `python examples/NAME.py ARGUMENTS` in process, in an empty directory, and returns its output.

    Rendering takes most of the time, so the plots are written only with `render=True`.
    """
    plt.switch_backend("agg")
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.chdir(tmp_path)

    def run(name, *arguments, render=False):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "argv", [f"{name}.py", *map(str, arguments)])
            if not render:
                patch.setattr(Figure, "savefig", lambda *_, **__: None)
            runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        printed = capsys.readouterr()
        assert not printed.err
        return printed.out

    yield run
    plt.close("all")
