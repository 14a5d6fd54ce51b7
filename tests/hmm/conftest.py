import re

import pytest


@pytest.fixture(scope="module")
def alice(shared):
    return re.sub("[^a-z]+", " ", (shared / "text" / "alice.txt").read_text("utf-8").lower())
