import shutil

import pytest


@pytest.fixture
def promtool():
    return shutil.which("promtool") or pytest.skip("promtool is not installed")
