import gc
import os
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"

# No deadlines: a first example may have to compile its kernels.
_common = {"deadline": None, "database": None, "suppress_health_check": [HealthCheck.too_slow]}
settings.register_profile("quick", max_examples=30, derandomize=True, **_common)
settings.register_profile("long", max_examples=1000, **_common)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


@pytest.fixture(scope="session")
def shared():
    """The directory of reference data, whose licences keep it out of the project."""
    if not SHARED_DATA.is_dir():
        pytest.skip("the reference data is not next to this checkout")
    return SHARED_DATA


@pytest.fixture
def interruptible():
    """Lets SIGINT reach the test as a KeyboardInterrupt.

    A shell's background job ignores the signal, and Python discards one that lands in the callback
    that hypothesis gives the garbage collector.
    """
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    gc.disable()
    yield
    gc.enable()
    signal.signal(signal.SIGINT, handler)


@pytest.fixture(scope="session")
def pgmpy():
    """The pgmpy package. Tests that compare with it are skipped where it cannot be installed."""
    return pytest.importorskip("pgmpy", "1.1", reason="pgmpy 1.1 has no build for Python 3.15")
