"""A remedy, followed as it is written, computes what the program did. Else it is not offered."""

import re

import pytest
import torch
import transformers
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from wasteful import profiled
from wasteful.models import mlp


def fixes_for(program):
    return profiled(lambda device, fixed: program(), "cpu", False).advice()


def texts(program):
    return " ".join(fix.text for fix in fixes_for(program))


def chunked_loss(text, **names):
    """Runs the code that a `chunk` fix prints."""
    call, parts, divisor = re.search(
        r"sum (checkpoint.*) over (zip.*), and divide by (.*?)\. Rounding", text
    ).groups()
    names |= {"F": functional, "checkpoint": checkpoint, "cross_entropy": functional.cross_entropy}
    if shift := re.search(r"next tokens: (.*?)\. With", text):
        names["targets"] = eval(shift[1], names).flatten()
    divisor = divisor.replace("the number of targets that are not", "targets !=")
    return eval(f"sum({call} for h, y in {parts}) / torch.as_tensor({divisor}).sum()", names)


@pytest.mark.parametrize("items", [None, 1000])
def test_chunks_give_a_causal_models_loss(items):
    config = transformers.LlamaConfig(
        vocab_size=4000,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=2,
    )
    model, labels = transformers.LlamaForCausalLM(config), torch.randint(4000, (8, 64))

    def loss():
        return model(labels, labels=labels, num_items_in_batch=items).loss

    [fix] = [fix for fix in fixes_for(lambda: loss().backward()) if fix.kind == "chunk"]
    hidden = model.model(labels).last_hidden_state.flatten(0, 1)
    names = {"head": model.lm_head, "hidden": hidden, "labels": labels, "torch": torch}
    torch.testing.assert_close(chunked_loss(fix.text, num_items_in_batch=items, **names), loss())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_chunks_keep_the_losss_ignore_index_and_precision(dtype):
    head, hidden = nn.Linear(16, 3000, dtype=dtype), torch.randn(800, 16, dtype=dtype)
    targets = torch.arange(800) % 7

    def loss():
        return functional.cross_entropy(head(hidden).float(), targets, ignore_index=0)

    [fix] = [fix for fix in fixes_for(lambda: loss().backward()) if fix.kind == "chunk"]
    names = {"head": head, "hidden": hidden, "targets": targets, "torch": torch}
    torch.testing.assert_close(chunked_loss(fix.text, **names), loss())
    assert fix.results == "same"


def test_chunks_of_a_sliced_head_may_change_results():
    def program():
        logits = nn.Linear(16, 4000)(torch.randn(512, 16))
        functional.cross_entropy(logits[:, :3000], torch.arange(512)).backward()

    assert [fix.results for fix in fixes_for(program) if fix.kind == "chunk"] == ["changed"]


@pytest.mark.parametrize("is_one_line", [False, True])
def test_no_grad_is_not_put_around_a_loss_that_is_trained(is_one_line):
    teacher, student = mlp(16, 2048, 2048, 16), mlp(16, 16)

    def distance(x, own):
        if is_one_line:
            return functional.mse_loss(own, teacher(x).detach())
        target = teacher(x).detach()
        return functional.mse_loss(own, target)

    def program():
        for _ in range(3):
            x = torch.randn(2048, 16)
            own = student(x)
            loss = distance(x, own)
            loss.backward()

    assert ("no_grad" in [fix.kind for fix in fixes_for(program)]) != is_one_line


@pytest.mark.parametrize(
    ("weigh", "is_offered"),
    [
        (lambda scores: scores.softmax(-1), True),
        (lambda scores: scores.softmax(3), True),
        (lambda scores: scores.softmax(-2), False),
        (lambda scores: scores.softmax(-1) * torch.ones(512, 512).tril(), False),
    ],
)
def test_only_attention_that_a_fused_kernel_computes_is_told_to_use_one(weigh, is_offered):
    def program():
        q, k, v = (torch.randn(2, 4, 512, 16) for _ in range(3))
        (weigh(q @ k.mT / 4) @ v).sum()

    text = texts(program)
    assert "scaled_dot_product_attention" in text if is_offered else text == ""


@pytest.mark.parametrize("op", ["softmax", "log_softmax"])
def test_the_entries_of_a_softmax_are_taken_as_they_were(op):
    x, index = torch.randn(512, 4096), torch.randint(4096, (512, 1))

    def program():
        return getattr(x, op)(-1).gather(-1, index)

    code = re.search("and take (.*), under a checkpoint", texts(program))[1]
    torch.testing.assert_close(eval(code, {"x": x, "index": index}), program())


def test_a_reduced_decomposition_may_lack_a_vector_that_is_read():
    [fix] = fixes_for(lambda: torch.linalg.svd(torch.randn(8, 1500)).Vh[-1].norm())
    assert fix.results == "changed"


def test_copies_that_are_joined_are_no_windows():
    def program():
        grey = torch.randn(64, 1, 128, 128)
        functional.conv2d(torch.cat([grey] * 3, 1), torch.ones(1, 3, 4, 4), stride=4)

    assert "windows" not in texts(program)


@pytest.mark.parametrize("heads", [1, 2])
def test_only_a_dimension_of_one_is_broadcast(heads):
    def program():
        k = torch.randn(1, heads, 4096, 64).repeat_interleave(16 // heads, 1)
        functional.scaled_dot_product_attention(torch.randn(1, 16, 4, 64), k, k)

    assert ("Use expand()" in texts(program)) == (heads == 1)
