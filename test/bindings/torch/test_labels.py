"""A block's shape, module and role are the ones that the program would name."""

import copy

import opmem
import pytest
import torch
import transformers
from support import EVERYTHING
from torch import nn
from torch.utils.data import default_collate


def paths_in(model):
    return {path for path, _ in model.named_modules(prefix=type(model).__name__)}


def modules_seen(prof):
    return {*prof.peak().by("module"), *prof.live().by("module")} - {"[unknown]"}


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: default_collate([torch.ones(3, 32, 32)] * 16), "f32[16,3,32,32]"),
        (lambda: torch.ones(2, 5, 8) @ torch.ones(8, 7), "f32[2,5,7]"),
        (lambda: torch.ones(4, 6).t().reshape(2, 12), "f32[2,12]"),
        (lambda: torch.ones(2, 3).repeat(4, 5), "f32[8,15]"),
        (lambda: torch.ones(4, 6).view(24), "f32[4,6]"),
        (lambda: torch.ones(1).set_(torch.UntypedStorage(96)).resize_(2, 12), "f32[2,12]"),
    ],
    ids=["collate", "matmul", "reshape", "repeat", "a later view", "a worker's batch"],
)
def test_a_block_has_the_shape_that_its_op_returned(make, shape):
    with opmem.profile(with_tensors=True) as prof:
        kept = make()
    assert prof.live().by("shape") == {shape: kept.nbytes}


@pytest.mark.gpu
def test_each_block_at_one_address_has_its_own_shape():
    addresses = set()
    with opmem.profile(with_tensors=True) as prof:
        for shape in [(4, 32), (32, 4), (128,)]:
            block = torch.ones(shape, device="cuda").neg_().neg_()
            addresses.add(block.data_ptr())
            assert prof.live("cuda").by("shape") == {f"f32[{','.join(map(str, shape))}]": 512}
            del block
    assert len(addresses) == 1


def test_what_an_op_frees_before_it_returns_has_a_shape():
    logits, targets = torch.ones(32, 1000), torch.zeros(32, dtype=torch.long)
    with opmem.profile(with_tensors=True) as prof:
        nn.functional.cross_entropy(logits, targets)
    assert prof.peak().by("shape")["f32[32,1000]"] == logits.nbytes


def test_an_op_of_more_tensors_than_can_wait_describes_them_all():
    with opmem.profile(with_tensors=True) as prof:
        kept = torch.unbind_copy(torch.ones(100, 3))
    assert prof.live().by("shape") == {"f32[3]": len(kept) * 12}


class Doubling(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2


@pytest.mark.parametrize("op", [lambda a: a * 2, lambda a: a @ a, torch.relu, Doubling.apply])
def test_outside_a_module_only_what_autograd_records_is_an_activation(op):
    def role_after(a):
        with opmem.profile(with_modules=True) as prof:
            _kept = op(a)
        return prof.live().blocks[0].role

    weight = torch.ones(64, 64, requires_grad=True)
    assert role_after(weight) == "activation"
    with torch.no_grad():
        assert role_after(weight) == "other"
    if op != Doubling.apply:  # torch makes its node even when no input needs one.
        assert role_after(weight.detach()) == "other"


def test_a_llama_has_only_the_paths_of_named_modules():
    config = transformers.LlamaConfig(
        vocab_size=64,
        hidden_size=32,
        intermediate_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
    )
    model, tokens = transformers.LlamaForCausalLM(config), torch.ones(2, 16, dtype=torch.long)
    with opmem.profile(**EVERYTHING) as prof:
        _output = model(tokens)
    assert "LlamaForCausalLM.model.layers.1.self_attn" in modules_seen(prof)
    assert modules_seen(prof) <= paths_in(model)


SHARED = nn.Sequential(nn.Tanh())


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8))

    def forward(self, x):
        return [self.layers[1:](x), SHARED(x), nn.Sigmoid()(x)]


def test_a_module_that_the_model_does_not_hold_has_its_callers_path():
    class Pair(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = Block(), Block()

        def forward(self, x):
            self.late = nn.ReLU()
            return self.first(x), self.second(x), self.late(x)

    model, x = Pair(), torch.ones(8)
    with opmem.profile(with_modules=True) as prof:
        _kept = model(x)
    assert sorted(block.module for block in prof.live().blocks if block.role == "activation") == [
        *("Pair.first", "Pair.first", "Pair.first.layers.1", "Pair.late"),
        *("Pair.second", "Pair.second", "Pair.second.layers.1"),
    ]
    assert modules_seen(prof) <= paths_in(model)


class Backbone(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Linear(8, 8)
        self.stages = nn.ModuleList([nn.Sequential(nn.Linear(8, 8), nn.Tanh())])

    def forward_features(self, x):
        return self.stages[0](self.stem(x))


@pytest.mark.parametrize("make", [lambda model: model, lambda _: Backbone(), copy.deepcopy])
def test_a_method_that_is_called_directly_keeps_the_models_path(make):
    older = Backbone()
    with opmem.profile(with_modules=True) as prof:
        model = make(older)
        _kept = model.forward_features(torch.ones(8))
    assert modules_seen(prof) == {"Backbone.stem", "Backbone.stages.0.0", "Backbone.stages.0.1"}


def test_models_that_earlier_profiles_made_cost_a_later_one_no_path():
    with opmem.profile(with_modules=True):
        for _ in range(10):
            nn.Linear(8, 8)(torch.ones(8))
    with opmem.profile(with_modules=True) as prof:
        model = Backbone()
        _kept = model.stem(torch.ones(8))
    assert modules_seen(prof) == {"Backbone.stem"}


def test_a_half_made_module_elsewhere_changes_no_path():
    class Forwarding(nn.Module):
        def __getattr__(self, name):
            raise AssertionError("the program's code ran")

    _half_made, model = Forwarding.__new__(Forwarding), Backbone()
    with opmem.profile(with_modules=True) as prof:
        model.stem(torch.ones(8))
    assert modules_seen(prof) == {"Backbone.stem"}


def test_what_a_composite_op_makes_before_its_node_is_an_activation():
    weight = torch.ones(1000, requires_grad=True)
    with opmem.profile(with_modules=True) as prof:
        kept = torch.nn.functional.dropout(weight), torch.nn.functional.dropout(weight.detach())
    assert prof.live().by("role") == {"activation": 8000, "other": kept[1].nbytes}
