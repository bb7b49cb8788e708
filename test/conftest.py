import gc

import pytest

pytest.register_assert_rewrite("support")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("there is no GPU")


@pytest.fixture(autouse=True)
def _no_garbage_from_earlier_tests():
    """Collected inside a profile, an earlier test's tensors would be frees of older blocks."""
    gc.collect()
