"""Builds a small convolutional network, and runs it in ONNX Runtime."""

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

LAYERS, CHANNELS = 6, 64
SHAPE = (4, CHANNELS, 112, 112)

nodes, weights = [], []
for layer in range(LAYERS):
    kernel = np.full((CHANNELS, CHANNELS, 3, 3), 1e-3, np.float32)
    weights.append(numpy_helper.from_array(kernel, f"w{layer}"))
    nodes.append(helper.make_node("Conv", [f"x{layer}", f"w{layer}"], [f"c{layer}"], pads=[1] * 4))
    nodes.append(helper.make_node("Relu", [f"c{layer}"], [f"x{layer + 1}"]))
ends = [[helper.make_tensor_value_info(f"x{i}", TensorProto.FLOAT, SHAPE)] for i in (0, LAYERS)]
graph = helper.make_graph(nodes, "network", *ends, weights)
model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])

session = onnxruntime.InferenceSession(
    model.SerializeToString(), providers=["CPUExecutionProvider"]
)
for _ in range(3):
    (result,) = session.run(None, {"x0": np.ones(SHAPE, np.float32)})
print(result.sum())
