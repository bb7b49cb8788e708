"""A memory snapshot of 1 GB: `opmem report` beside Python's `pickle.load` alone.

PyTorch dumps a few steps of a transformer on the virtual GPU, with its default options. A middle
step's events are then repeated, each with objects of its own as PyTorch makes them.
"""

import os
import pickle
import pty
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import ratios

GIGABYTE = 10**9
OPMEM = str(Path(sys.executable).parent / "opmem")
TRAIN = """
import torch
layer = torch.nn.TransformerEncoderLayer(512, 8, batch_first=True)
model = torch.nn.TransformerEncoder(layer, 6).cuda()
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(6):
    model(torch.ones(8, 256, 512, device="cuda")).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
"""
DUMP = f"""
import sys, torch
torch.cuda.memory._record_memory_history()
{TRAIN}
torch.cuda.memory._dump_snapshot(sys.argv[1])
"""


def lengthen(path):
    snapshot = pickle.loads(path.read_bytes())
    (trace,) = snapshot["device_traces"]
    marks = snapshot["external_annotations"]
    ends = [m["time_us"] for m in marks if m["stage"] == "END" and "zero_grad" in m["name"]]
    start, end = ends[-2:]

    def again(events, steps):
        """The last step, that many steps later. Only the frames' dicts stay shared."""
        lists = {}  # The two halves of a free share their list.
        for event in events:
            if start < event["time_us"] <= end:
                event = {**event, "time_us": event["time_us"] + steps * (end - start)}
                for key in {"compile_context", "pool_id"} & set(event):
                    event[key] = pickle.loads(pickle.dumps(event[key]))
                if frames := event.get("frames"):
                    event["frames"] = lists.setdefault(id(frames), list(frames))
                yield event

    def add_steps(first, count):
        for steps in range(first, first + count):
            trace.extend(again(first_trace, steps))
            marks.extend(again(first_marks, steps))

    first_trace, first_marks = [e for e in trace if start < e["time_us"]], list(marks)
    before = len(pickle.dumps(snapshot))
    add_steps(1, 20)
    add_steps(21, GIGABYTE * 20 // (len(pickle.dumps(snapshot)) - before))
    with path.open("wb") as file:
        pickle.dump(snapshot, file)
    print(f"{path.stat().st_size / 2**30:.2f} GiB, {len(trace):,} events")


def measure(*command):
    """CPU seconds, peak RSS in MiB, and what it wrote to its terminal."""
    ours, theirs = pty.openpty()
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=theirs)
    os.close(theirs)
    shown = b""
    try:
        while piece := os.read(ours, 4096):
            shown += piece
    except OSError:  # That is how a terminal ends.
        os.close(ours)
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0, shown
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, shown


def compare(path):
    load = "import os, pickle, sys; s = pickle.load(open(sys.argv[1], 'rb')); os._exit(0)"
    their_time, their_memory, _ = measure(sys.executable, "-c", load, path)
    time, memory, shown = measure(OPMEM, "report", path)
    print(f"pickle.load: {their_time:.1f} s of CPU, {their_memory:.0f} MiB")
    print(f"opmem report: {time:.1f} s of CPU, {memory:.0f} MiB")
    ratios.show("CPU time, over pickle.load's", [time / their_time], at_most=1)
    ratios.show("peak RSS, over pickle.load's", [memory / their_memory], at_most=0.5)
    ratios.show(
        "updates of the progress line", [len(set(re.findall(rb"\d+%", shown)))], "", at_least=3
    )


if __name__ == "__main__":
    if sys.argv[1:2] == ["lengthen"]:  # In a process of its own: a child inherits its peak RSS.
        sys.exit(lengthen(Path(sys.argv[2])))
    with tempfile.TemporaryDirectory() as folder:
        dump = f"{folder}/snapshot.pickle"
        virtual_gpu = [OPMEM, "run", "--virtual-gpu", "h100", "--allow-write", dump, "--"]
        train = [*virtual_gpu, "env", "-u", "OPMEM_RUN_DIR", sys.executable, "-c", DUMP, dump]
        trained = subprocess.run(train, cwd=folder, capture_output=True, text=True)
        assert trained.returncode == 0, trained.stderr
        subprocess.run([sys.executable, __file__, "lengthen", dump], check=True)
        compare(dump)
    ratios.finish()
