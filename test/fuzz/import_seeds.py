"""Writes small files with every key that the readers of PyTorch's files know, into a folder."""

import json
import pickle
import sys
from pathlib import Path

M = 1 << 20


def frames(*names):
    return [
        {"name": name, "filename": "??" if "::" in name else "module.py", "line": line}
        for line, name in enumerate(names)
    ]


def snapshot():
    forward = frames("at::_ops::mul_Tensor::call()", "_call_impl", "main")
    backward = frames("torch::autograd::generated::MulBackward0::apply()")
    events = [
        ("free_requested", 8 * M, 2 * M, []),
        ("segment_map", 64 * M, 2 * M, []),
        ("alloc", 64 * M, 100, forward),
        ("annotate", 64 * M, 0, []),
        ("free_completed", 8 * M, 2 * M, []),
        ("segment_alloc", 32 * M, 20 * M, backward),
        ("alloc", 32 * M, 19 * M + 1, backward),
        ("oom", 0, 99 * M, forward),
        ("free_requested", 32 * M, 19 * M + 1, []),
        ("free_completed", 32 * M, 19 * M + 1, []),
        ("segment_free", 32 * M, 20 * M, []),
    ]
    trace = [
        {"action": action, "addr": address, "size": size, "frames": stack, "time_us": time}
        for time, (action, address, size, stack) in enumerate(events, 1)
    ]
    trace[3].update(user_metadata="name", pool_id=(0, 1), device_free=M)
    blocks = [
        {"size": 4 * M, "state": "inactive"},
        {
            "size": 512,
            "state": "active_allocated",
            "history": [{"real_size": 1, "frames": forward}],
        },
    ]
    last = {"size": 512, "requested_size": 100, "state": "active_pending_free"}
    return {
        "segments": [
            {"address": 8 * M, "total_size": 20 * M, "blocks": blocks, "segment_pool_id": (0, 1)},
            {"address": 64 * M, "total_size": 2 * M, "blocks": [last], "is_expandable": True},
        ],
        "device_traces": [trace, trace[2:3]],
        "external_annotations": [
            {"name": "Optimizer.step#A", "stage": stage, "time_us": time}
            for stage, time in (("START", 2), ("END", 7))
        ],
        "allocator_settings": {
            "max_split_size": -1,
            "expandable_segments": False,
            "roundup_power2_divisions": {str(1 << i): i for i in range(16)},
        },
    }


def profiler_trace():
    def span(category, name, time, **arguments):
        return {"ph": "X", "cat": category, "name": name, "ts": time, "dur": 4, "args": arguments}

    def memory(name, time, size, **arguments):
        return {"name": name, "ts": time, "args": {"Bytes": size, "Device Type": 1, **arguments}}

    sums = {"Addr": 8, "Total Allocated": 900, "Total Reserved": 1000, "Device Id": 1}
    events = [
        span("python_function", "a.py(3): main", 0),
        span("python_function", "nn.Module: Net_0", 0),
        span("user_annotation", "ProfilerStep#1", 0),
        span("cpu_op", "aten::mul", 1.5, **{"Sequence number": 1, "Input Dims": [[2, 3], []]}),
        {**span("Operator", "B", 6, **{"Sequence number": 1, "Fwd thread id": 1}), "tid": "2"},
        memory("[memory]", 2, 512, **sums),
        memory("[memory]", 3, -512, **sums),
        memory("[memory]", 7, -64),
        memory("[OutOfMemory]", 8, 4096, **sums),
    ]
    return {"distributedInfo": {"rank": 1}, "traceEvents": events}


folder = Path(sys.argv[1])
for protocol in (2, 4):
    (folder / f"protocol-{protocol}").write_bytes(pickle.dumps(snapshot(), protocol))
(folder / "trace").write_text(json.dumps(profiler_trace(), separators=(",", ":")))
