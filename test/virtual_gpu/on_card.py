"""Checks that share one process on two virtual H100s. test_card.py runs them."""

import pickle

import opmem
import pytest
import torch
from opmem._virtual_gpu import guesses
from support import M, here, kinds_of
from torch import nn
from torch.nn import functional

cuda = torch.cuda


@pytest.fixture
def guessed(monkeypatch):
    """The guesses of a test, each after its line."""
    lines = {}
    monkeypatch.setattr(guesses, "_numbers", lines)
    monkeypatch.setattr(guesses, "_warned", set())
    return lines


def extra_peak(function):
    cuda.reset_peak_memory_stats()
    before = cuda.memory_allocated()
    function()
    return cuda.max_memory_allocated() - before


def large(*shape):
    return torch.randn(shape or (1 << 16,), device="cuda")


def test_the_cards_are_as_described():
    card = cuda.get_device_properties(1)
    assert cuda.device_count() == 2
    assert (card.name, card.total_memory) == ("NVIDIA H100 80GB HBM3", 84_942_979_072)
    assert (card.major, card.minor, card.multi_processor_count) == (9, 0, 132)


def test_each_card_fills_up_at_its_capacity(monkeypatch):
    held = [torch.empty(70 << 30, dtype=torch.uint8, device=f"cuda:{i}") for i in range(2)]
    with pytest.raises(torch.OutOfMemoryError):
        torch.empty(10 << 30, dtype=torch.uint8, device="cuda:1")
    monkeypatch.setenv("OPMEM_VIRTUAL_GPU_REQUEST", f'{{"margin": {1 << 30}}}')
    assert cuda.mem_get_info(1)[0] == 84_942_979_072 - (71 << 30)
    del held
    cuda.empty_cache()


def test_late_events_hold_a_block_until_a_synchronisation(monkeypatch):
    monkeypatch.setenv("OPMEM_VIRTUAL_GPU_REQUEST", '{"late_events": 1}')
    stream = cuda.Stream()
    event = stream.record_event()
    assert not event.query()
    cuda.current_stream().synchronize()
    assert not event.query()
    stream.synchronize()
    assert event.query()


@pytest.mark.parametrize(
    "program",
    [
        lambda x: (x * 3 + 1).cumsum(0).sum(),
        lambda x: x[x % 3 == 0],
        lambda x: torch.unique(x % 7, return_counts=True)[1],
        lambda x: torch.unique_consecutive(x // 9),
        lambda x: torch.unique(x > 4),
        lambda x: x.repeat_interleave(x % 3),
        lambda x: torch.bincount(x % 5),
        lambda x: x.clone().index_add_(0, x % 4, x).add_(1).sort(descending=True)[0],
        lambda x: torch.cat([x, x.flip(0)]).view(10, 10).tril().t().contiguous(),
        lambda x: (x.float().view(5, 10) @ x.float().view(10, 5)).long(),
        lambda x: x.repeat(2000),
        lambda x: x.float().topk(3).indices,
        lambda x: functional.one_hot(x % 4).nonzero(),
    ],
)
def test_small_tensors_equal_the_cpus(program, guessed):
    assert torch.equal(program(torch.arange(50, device="cuda")).cpu(), program(torch.arange(50)))
    assert not guessed


def test_a_small_model_learns_as_on_the_cpu(guessed):
    def losses(device):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1)).to(device)
        optimizer = torch.optim.AdamW(model.parameters(), lr=0.1)
        x = torch.randn(16, 4).to(device)
        for _ in range(4):
            optimizer.zero_grad()
            loss = model(x).square().mean()
            loss.backward()
            optimizer.step()
            yield loss.item()

    assert list(losses("cuda")) == pytest.approx(list(losses("cpu")), rel=1e-4)
    assert not guessed


def test_draws_follow_the_cards_seed_and_leave_the_cpus_generator():
    torch.manual_seed(1)
    state = torch.get_rng_state()
    first, second = (torch.rand(8, device="cuda").tolist() for _ in range(2))
    assert torch.equal(state, torch.get_rng_state())
    torch.manual_seed(1)
    assert torch.rand(8, device="cuda").tolist() == first != second


def test_computing_takes_none_of_the_programs_cpu_memory():
    with opmem.profile() as profile:
        torch.arange(1000, device="cuda").cumsum(0).sum()
    assert profile.peak("cpu").bytes == 0


def test_reading_what_was_not_computed_is_a_guess_at_that_line(guessed):
    with opmem.profile() as profile:
        total = large().sum() + 1
        assert not guessed
        assert torch.isfinite(total)
    assert list(guessed) == [f"{here(-1)} reads a value that was not computed"]
    assert "guess" in kinds_of(profile)


def test_sizes_that_depend_on_unknown_values_take_their_upper_bound(guessed):
    x = large()
    assert len(x[x > 0]) == len(x.unique()) == len(x.nonzero()) == 1 << 16
    assert len((x[:10] > 0).nonzero()) == 10
    assert all("upper bound" in line for line in guessed)
    assert len(guessed) == 2


def test_experts_are_chosen_evenly(guessed):
    chosen = large(4096, 8).topk(2).indices
    assert [len((chosen == expert).nonzero()) for expert in range(8)] == [1024] * 8
    assert ["evenly" in line for line in guessed] == [True]


def test_an_unknown_token_is_none_of_the_special_ones():
    scores = large(2, 50_000)
    assert scores.argmax(-1).tolist() == scores.multinomial(1)[:, 0].tolist() == [25_000] * 2
    assert scores.argmax().item() == 50_000


def test_a_graph_has_its_pool_and_leaves_guesses(guessed):
    counter = torch.zeros(1, device="cuda")
    graph = cuda.CUDAGraph()
    with cuda.graph(graph):
        counter += 1
        kept = torch.empty(30 * M, dtype=torch.uint8, device="cuda")
    graph.replay()
    pools = {part["address"]: part["segment_pool_id"] for part in cuda.memory_snapshot()}
    assert pools[kept.data_ptr()] == graph.pool()
    counter.item()
    assert len(guessed) == 1


def test_cudnn_plans_a_workspace():
    x, weight = large(1, 32, 6, 128, 128), large(32, 32, 3, 3, 3)
    result = 32 * 4 * 126 * 126 * 4
    # Its engines take the input with the channels last.
    assert extra_peak(lambda: functional.conv3d(x, weight)) >= result + x.nbytes


@pytest.mark.parametrize("backend", ["FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION"])
def test_attention_never_holds_its_matrix(backend, guessed):
    q = large(2, 8, 4096, 64).bfloat16().requires_grad_()
    with nn.attention.sdpa_kernel(getattr(nn.attention.SDPBackend, backend)):
        peak = extra_peak(lambda: functional.scaled_dot_product_attention(q, q, q).sum().backward())
    assert 4 * q.nbytes <= peak < 2 * 8 * 4096 * 4096
    assert not guessed


@pytest.mark.parametrize("fused", [False, True])
def test_mixed_precision_takes_its_steps(fused):
    model = nn.Linear(512, 512).cuda()
    optimizer = torch.optim.AdamW(model.parameters(), fused=fused)
    scaler = torch.amp.GradScaler()
    for _ in range(2):
        with torch.autocast("cuda"):
            loss = model(large(64, 512)).mean()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
    assert optimizer.state[model.weight]["exp_avg"].is_cuda
    assert scaler.get_scale() == 65536


def benchmarked_convolution():
    with torch.backends.cudnn.flags(enabled=True, benchmark=True):
        functional.conv2d(large(2, 8, 32, 32), large(8, 8, 3, 3))


@pytest.mark.parametrize(
    ("program", "word", "kind"),
    [
        (
            lambda: nn.LSTM(64, 64, 2, dropout=0.1).cuda()(large(9, 9, 64))[0].sum().backward(),
            "RNN",
            "not_modelled",
        ),
        (lambda: torch.fft.rfft(large()), "FFT", "not_modelled"),
        (benchmarked_convolution, "cudnn.benchmark", "not_modelled"),
        (lambda: nn.BatchNorm2d(8).cuda()(large(8, 8, 32, 32)), "batch norm", "guess"),
        (lambda: nn.Linear(512, 512)(torch.ones(2, 512)), "left zero", "guess"),
    ],
)
def test_what_is_not_modelled_says_so(program, word, kind, guessed):
    with opmem.profile() as profile:
        program()
    assert any(word in line and line.startswith(__file__) for line in guessed)
    assert kind in kinds_of(profile)


def test_solvers_are_refused():
    with pytest.raises(RuntimeError, match="virtual GPU cannot run cuSOLVER"):
        torch.linalg.qr(large(128, 128))


def test_data_on_the_cpu_is_real_and_can_be_saved(tmp_path):
    large()
    data = torch.randn(1 << 18)
    assert data.half().std().item() == pytest.approx(1, abs=0.02)
    assert torch.equal(pickle.loads(pickle.dumps(data)), data)
    torch.save({"tokens": torch.arange(9)}, tmp_path / "tokens")
    assert torch.load(tmp_path / "tokens")["tokens"].sum() == 36


def test_torchs_profiler_runs_with_its_default_activities():
    with torch.profiler.profile() as theirs:
        torch.ones(4, device="cuda")
    assert "aten::ones" in [row.key for row in theirs.key_averages()]
