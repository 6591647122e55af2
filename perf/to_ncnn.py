"""The few ONNX operators of the benchmarks as an ncnn model, with activations fused as its own
optimizer would leave them.
"""

from collections import Counter
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

_RAW_FLOAT32 = bytes(4)  # The tag ahead of a layer's weights.


def convert(model: onnx.ModelProto) -> tuple[str, bytes, str]:
    """The .param text, the .bin bytes, and the name of the output."""
    graph = model.graph
    stored = {t.name: numpy_helper.to_array(t).astype(np.float32) for t in graph.initializer}
    uses = Counter(name for node in graph.node for name in node.input)
    readers = {node.input[0]: node for node in graph.node}
    lines, data, fused, copies = [], [], set(), dict[str, list[str]]()

    def add(kind: str, inputs: list[str], output: str, settings: str = "") -> None:
        taken = [copies[name].pop() for name in inputs]
        lines.append(f"{kind} {output} {len(taken)} 1 {' '.join([*taken, output])} {settings}")
        copies[output] = [output]
        if uses[output] > 1:  # In ncnn, a blob has one reader.
            copies[output] = names = [f"{output}.{index}" for index in range(uses[output])]
            lines.append(f"Split {output}.split 1 {len(names)} {output} {' '.join(names)}")

    add("Input", [], "x")
    for node in graph.node:
        if (output := node.output[0]) in fused:
            continue
        constants = [stored[name] for name in node.input if name in stored]
        kind, settings = _layer(node, constants)
        if node.op_type in ("Conv", "Gemm"):
            data += [_RAW_FLOAT32, *(array.tobytes() for array in constants)]
            after = readers.get(output)
            if after and uses[output] == 1 and after.op_type in ("Relu", "Clip"):
                bounds = ",".join(f"{float(stored[name]):.1f}" for name in after.input[1:])
                settings += f" 9=3 -23310=2,{bounds}" if bounds else " 9=1"
                fused.add(output := after.output[0])
        add(kind, [name for name in node.input if name not in stored], output, settings)
    blobs = sum(int(line.split()[3]) for line in lines)
    text = "\n".join(["7767517", f"{len(lines)} {blobs}", *lines, ""])
    return text, b"".join(data), graph.output[0].name


def _layer(node: onnx.NodeProto, constants: list[Any]) -> tuple[str, str]:
    given = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    stride, pad = given.get("strides", [1])[0], given.get("pads", [0])[0]
    match node.op_type:
        case "Conv":
            w, groups = constants[0], given["group"]
            window = f"1={w.shape[3]} 11={w.shape[2]} 3={stride} 4={pad}"
            settings = f"0={len(w)} {window} 5={len(constants) - 1} 6={w.size} 7={groups}"
            return "ConvolutionDepthWise" if groups > 1 else "Convolution", settings
        case "Gemm":
            return "InnerProduct", f"0={len(constants[0])} 1=1 2={constants[0].size}"
        case "MaxPool":
            return "Pooling", f"0=0 1={given['kernel_shape'][0]} 2={stride} 3={pad} 5=1"
        case "GlobalAveragePool":
            return "Pooling", "0=1 4=1"
        case "Add":
            return "BinaryOp", "0=0"
        case "Relu" | "Flatten":
            return node.op_type.replace("Relu", "ReLU"), ""
    raise ValueError(f"there is no translation of {node.op_type} for ncnn")
