"""The one screen: `print(prof)`, the end of `opmem run`, and `opmem report`."""

import fcntl
import html
import os
import pty
import re
import struct
import subprocess
import sys
import termios

import opmem
import pytest
import torch
import transformers
from IPython.core.formatters import DisplayFormatter
from support import OPMEM, M, run, write_script
from torch import nn

size = opmem._core.format_bytes


@pytest.fixture(autouse=True)
def _a_wide_terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")


def llama():
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=4096,
        hidden_size=64,
        intermediate_size=256,
        num_hidden_layers=4,
        num_attention_heads=4,
    )
    return transformers.LlamaForCausalLM(config)


def train(path, batch):
    model, tokens = llama(), torch.randint(4096, (batch, 64))
    optimizer = torch.optim.Adam(model.parameters())
    with opmem.profile(explain=True, trace=path) as prof:
        for _ in range(2):
            model(tokens, labels=tokens, use_cache=False).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
    return prof


@pytest.fixture(scope="module")
def trace(tmp_path_factory):
    return tmp_path_factory.mktemp("screen") / "llama.opmem"


@pytest.fixture(scope="module")
def prof(trace):
    return train(trace, batch=8)


def report(trace, *flags, **options):
    return run(OPMEM, "report", trace, *flags, **options).stdout


def rows_in(text):
    """The cells of the first table's rows."""
    table = re.search(r"^ +[KM]iB  .*\n((?: +[\d.]+  .*\n?)+)", text, re.M)[1]
    return [re.split(r"  +", line.strip()) for line in table.splitlines()]


def test_the_screen_leads_with_the_peak_its_roles_and_both_lines(prof):
    heading, roles, *_ = lines = str(prof).splitlines()
    assert re.fullmatch(
        rf"cpu peak {size(prof.peak().bytes)} in step 2, backward "
        r"\(test_screen.py:\d+, in loss_utils.py:\d+ fixed_cross_entropy\)",
        heading,
    )
    assert roles.split()[::3] == list(prof.peak().by("role"))[:4]
    rows = rows_in(str(prof))
    assert rows[0][:3] == ["16.0", "temporary", "2 × f32[512,4096]"]
    assert re.fullmatch(r"test_screen.py:\d+ loss_utils.py:\d+", " ".join(rows[0][-2:]))
    assert all(row[1] in prof.peak().by("role") for row in rows)
    assert any(".layers.*" in cell for row in rows for cell in row)
    others = float(re.search(r"and ([\d.]+) MiB in \d+ other blocks", str(prof))[1])
    total = others + sum(float(row[0]) for row in rows)
    assert total == pytest.approx(prof.peak().bytes / M, abs=0.05 * (len(rows) + 1))
    assert len(lines) <= 30


def test_the_screen_lists_the_best_fixes_with_their_peaks(prof):
    fixes = str(prof).split("to lower it")[1]
    peaks = re.findall(r"^  \S.*?  (\d+\.\d\d MiB)  ", fixes, re.M)
    assert peaks == [size(fix.peak) for fix in prof.advice()[:4]]
    assert len(peaks) >= 3


def test_every_way_to_ask_gives_the_same_screen(prof, trace):
    assert str(prof) == prof.summary() == prof.summary("cpu") == str(opmem.load(trace))
    shown, _ = DisplayFormatter().format(opmem.load(trace))
    assert shown["text/plain"] == str(prof)
    assert html.escape(str(prof)) in shown["text/html"]
    assert str(prof).split("to lower it")[0] in report(trace)
    assert "no results yet" in str(opmem.profile())
    with pytest.raises(ValueError, match="unknown device"):
        prof.summary("cdua:0")


@pytest.mark.parametrize("columns", [40, 60, 80, 100, 120])
def test_the_screen_fits_the_width(prof, trace, columns, monkeypatch):
    monkeypatch.setenv("COLUMNS", str(columns))
    asked = [[], ["--step=1"], ["--by=line"], ["--by=module"], ["--budget=20MiB"]]
    for text in [str(prof), *(report(trace, *flags) for flags in asked)]:
        assert max(map(len, text.splitlines())) <= columns
    assert all(row[1] in prof.peak().by("role") for row in rows_in(str(prof)))


def test_long_names_lose_their_front_and_the_librarys_line_stays(prof, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    rows = rows_in(str(prof))
    assert rows[0][-1].startswith("loss_utils.py:")
    assert any(re.fullmatch(r"\.\.\.[\w.]*layers\.\*[\w.]*", cell) for row in rows for cell in row)


def test_the_width_is_the_terminals(prof, trace, monkeypatch):
    monkeypatch.delenv("COLUMNS")
    terminal, its_side = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 50, 72, 0, 0))
    command = [OPMEM, "report", trace]
    text = subprocess.check_output(command, stderr=its_side, text=True, env=os.environ)
    os.close(its_side)
    os.close(terminal)
    assert text == report(trace, env={"COLUMNS": 72}) != report(trace)


def test_by_and_top_open_the_rows_up(prof, trace):
    for flags, view in (([], prof.peak()), (["--phase=forward"], prof.peak(phase="forward"))):
        rows = rows_in(report(trace, "--by=module", "--top=12", *flags))
        expected = list(view.by("module").items())[:12]
        assert [(row[2], row[0]) for row in rows] == [
            (name, f"{n / M:.1f}") for name, n in expected
        ]
    assert len(rows_in(report(trace, "--top=25"))) == 25
    own, library, *_ = rows_in(report(trace, "--by=line"))
    assert own[2] == next(iter(prof.peak().by("line")))
    assert library[2].startswith("in transformers/loss/loss_utils.py:")


def test_a_budget_lists_the_fixes_that_reach_it(prof, trace):
    budget = prof.peak().bytes // 2
    text = report(trace, "--budget", budget).split(f"to get within {size(budget)}")[1]
    fixes = prof.advice(budget=budget)
    assert re.findall(r"^  \S.*?  (\d+\.\d\d MiB)  ", text, re.M) == [size(f.peak) for f in fixes]
    assert "out of reach" in report(trace, "--budget=1KiB")


def test_the_op_table_comes_on_request(prof, trace):
    assert "aten::empty" not in report(trace)
    assert "aten::empty" in report(trace, "--ops")


@pytest.mark.parametrize(
    ("flag", "cause"),
    [("--by=layer", "unknown key 'layer'"), ("--top=0", "--top"), ("--budget=lots", "'lots'")],
)
def test_a_slip_is_refused_by_name(prof, trace, flag, cause):
    assert cause in run(OPMEM, "report", trace, flag, status=2).stderr


def test_diff_compares_roles_and_phases(prof, trace, tmp_path):
    old, new = prof.peak(), train(tmp_path / "half.opmem", batch=4).peak()
    text = " ".join(run(OPMEM, "diff", trace, tmp_path / "half.opmem").stdout.split())
    for name, before, after in (
        ("activation", old.by("role"), new.by("role")),
        ("backward", old.phases, new.phases),
    ):
        figures = (after[name] - before[name], before[name], after[name])
        assert " ".join([*map(size, figures), name]) in text
    assert " parameter" not in text


def test_a_kv_cache_is_named():
    model = llama().eval()
    with opmem.profile(explain=True) as prof:
        model.generate(torch.ones(8, 1, dtype=int), min_new_tokens=24, max_new_tokens=24)
    (row,) = [row for row in rows_in(str(prof)) if "KV cache" in row[2]]
    cache = [b for b in prof.peak().blocks if any("cache_utils.py" in each for each in b.stack)]
    assert row[2] == f"KV cache, {len(cache)} blocks"
    assert "idle" not in str(prof)


class Attention(nn.Module):
    def forward(self, x, past):
        keys, values = (torch.cat([each, x], 2) for each in past)
        return nn.functional.scaled_dot_product_attention(x, keys, values), (keys, values)


@pytest.mark.parametrize("lengthens", [True, False])
def test_concatenations_are_a_kv_cache_only_if_they_lengthen(lengthens):
    layers, x = [Attention(), Attention()], torch.ones(2, 4, 1, 64)
    first = [(torch.ones(2, 4, 100, 64),) * 2] * 2
    with opmem.profile(explain=True) as prof, torch.no_grad():
        past = first
        for _ in range(5):
            past = [
                f(x, each)[1] for f, each in zip(layers, past if lengthens else first, strict=True)
            ]
    assert ("KV cache, " in str(prof)) == lengthens


def test_the_main_device_is_the_accelerator_with_the_highest_peak():
    with opmem.profile() as prof:
        for device, megabytes in {"cpu": 9, "xpu:0": 2, "xpu:1": 3}.items():
            opmem.report_alloc(1, megabytes * M, device=device)
    assert str(prof).startswith("xpu:1 peak 3.00 MiB")
    assert "peak of cpu 9.00 MiB, xpu:0 2.00 MiB" in str(prof)
    assert "explain=True" in str(prof)
    assert prof.summary("cpu").startswith("cpu peak 9.00 MiB")


@pytest.mark.gpu
def test_a_gpu_that_only_has_reserved_memory_is_not_the_main_device():
    torch.empty(M, device="cuda")
    with opmem.profile() as prof:
        torch.ones(M, dtype=torch.uint8)
    assert prof.totals("cuda").peak_reserved > 0
    assert str(prof).startswith("cpu peak 1.00 MiB")


def test_names_stay_text_and_wide_ones_fit(monkeypatch):
    monkeypatch.setenv("COLUMNS", "50")
    with opmem.profile() as prof, opmem.record_function("\x1b[2J" + "卷" * 80), opmem.tag("a\nb"):
        opmem.report_alloc(1, M)
    assert "\x1b" not in str(prof)
    assert max(len(line) + line.count("卷") for line in str(prof).splitlines()) <= 50


def test_a_run_ends_with_leaks_retainers_and_its_workers(tmp_path):
    script = write_script(
        tmp_path / "job.py",
        """
        import multiprocessing, numpy as np, opmem

        if __name__ == "__main__":
            features, corner = [], np.ones((1024, 1024))[:1]
            for step in range(12):
                features.append(np.ones((128, 1024))[:1])
                opmem.step()
            worker = multiprocessing.get_context("spawn").Process(target=np.ones, args=(1 << 17,))
            worker.start()
            worker.join()
        """,
    )
    text = run(OPMEM, "run", "-o", tmp_path, "--", sys.executable, script).stderr
    assert re.match(r"opmem: \d processes\n", text)
    leaks, alive = text.split("growing by 1.00 MiB a step, 12.00 MiB so far\n")[1].split(
        "still alive"
    )
    assert re.match(r"  job.py: features\[\*\] +views that use 0.8%.*job.py:6", leaks)
    assert re.match(r"\n +8.00 MiB  job.py: corner .*\n +a view that uses.*\.copy\(\)\n\n", alive)
    assert re.search(r"held by\n +12.00 MiB  job.py: features\[\*\]", report(tmp_path))
    lines = {
        line for path in tmp_path.glob("*.opmem") for line in opmem.load(path).peak().by("line")
    }
    assert not any(line.startswith("<string>") for line in lines)
