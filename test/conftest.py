import gc

import pytest

pytest.register_assert_rewrite("support")


def has_gpu(item):
    if item.path.parent.name == "jax":
        import jax

        return jax.default_backend() == "gpu"
    import torch

    return torch.cuda.is_available()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu(item):
        pytest.skip("there is no GPU")


@pytest.fixture(autouse=True)
def _no_garbage_from_earlier_tests():
    """Collected inside a profile, an earlier test's tensors would be frees of older blocks."""
    gc.collect()
