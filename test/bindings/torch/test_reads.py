"""A tensor that is read after the peak is not idle, even if no op reads it."""

import gc
import io
import pickle

import numpy as np
import opmem
import pytest
import safetensors.torch
import torch
from support import EVERYTHING, M
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils.dlpack import to_dlpack

SIZE = 4000


def make_peak():
    torch.empty(M)


def is_idle(prof):
    (block,) = [block for block in prof.peak().blocks if block.size == SIZE]
    return block.idle


def profile_of(before=id, after=id):
    with opmem.profile(with_tensors=True) as prof:
        tensor = torch.ones(SIZE // 4)
        held = before(tensor)
        make_peak()
        after(tensor)
        del tensor, held
        gc.collect()  # torch 2.7 leaves what it saved in a cycle.
    return prof


READS = {
    "save": lambda tensor: torch.save({"weight": tensor}, io.BytesIO()),
    "pickle": pickle.dumps,
    "tolist": lambda tensor: tensor.tolist(),
}
EXPOSURES = {
    "safetensors": lambda tensor: safetensors.torch.save({"weight": tensor}),
    "numpy": lambda tensor: tensor.numpy(),
    "asarray": np.asarray,
    "data_ptr": lambda tensor: tensor.data_ptr(),
    "to_dlpack": to_dlpack,
    "from_dlpack": np.from_dlpack,
}


@pytest.mark.parametrize("name", [*READS, *EXPOSURES])
def test_a_read_after_the_peak_is_a_use(name):
    assert not is_idle(profile_of(after={**READS, **EXPOSURES}[name]))


@pytest.mark.parametrize("name", READS)
def test_a_tensor_that_was_saved_before_the_peak_is_idle(name):
    assert is_idle(profile_of(before=READS[name]))


def test_a_storage_that_is_saved_without_its_tensor_is_not_idle():
    with opmem.profile(with_tensors=True) as prof:
        storage = torch.ones(SIZE // 4).untyped_storage()
        make_peak()
        torch.save(storage, io.BytesIO())
        del storage
        gc.collect()
    assert not is_idle(prof)


def test_a_checkpoint_that_is_kept_after_loading_is_idle(tmp_path):
    torch.save(torch.ones(SIZE // 4), tmp_path / "file")
    with opmem.profile(with_tensors=True) as prof:
        loaded = torch.load(tmp_path / "file")
        loaded.sum()
        make_peak()
        del loaded
    assert is_idle(prof)


def test_overrides_see_the_same_calls_and_errors_as_with_no_profile():
    class Listening(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            calls.append(function)
            return function(*args, **(kwargs or {}))

    tensor, calls = torch.ones(2, requires_grad=True), []
    expected = [torch.Tensor.tolist, torch.Tensor.data_ptr, torch.Tensor.numpy]
    with opmem.profile(with_tensors=True), Listening():
        assert tensor.tolist() == [1, 1]
        address_of = tensor.data_ptr
        address = address_of()
        with pytest.raises(RuntimeError, match="requires grad"):
            tensor.numpy(force=False)
    assert calls == expected
    assert address == address_of() == tensor.data_ptr()


@pytest.mark.parametrize("name", EXPOSURES)
def test_memory_that_was_handed_out_before_the_peak_is_never_idle(name):
    assert not is_idle(profile_of(before=EXPOSURES[name]))


def test_an_array_that_a_tensor_has_borrowed_is_never_idle():
    with opmem.profile(with_tensors=True) as prof:
        array = np.ones(SIZE, np.uint8)
        torch.from_numpy(array).sum()
        make_peak()
        assert array.sum() == SIZE
        del array
    assert not is_idle(prof)


def test_an_older_tensor_with_an_older_array_is_never_idle():
    tensor = torch.ones(SIZE // 4)
    array = tensor.numpy()
    with opmem.profile(**EVERYTHING) as prof:
        nn.Identity()(tensor)
        make_peak()
        assert array[0] == 1
        del tensor, array
    assert not is_idle(prof)
