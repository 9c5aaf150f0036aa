import gc

import pytest

from tests.planning.asking import Asker


@pytest.fixture
def ask(tmp_path):
    thresholds = gc.get_threshold()  # The commands change them.
    yield Asker(tmp_path)
    gc.set_threshold(*thresholds)
