import pytest

from rigray.testing import ScriptedServer


@pytest.fixture
def model():
    with ScriptedServer() as server:
        yield server
