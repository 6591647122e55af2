import gguf
import numpy as np


def write_gguf(path, **tensors):
    """Each tensor is (values, type). Returns the values as the gguf package reads them back."""
    writer, exact = gguf.GGUFWriter(path, "test"), {}
    for name, (values, kind) in tensors.items():
        kind = gguf.GGMLQuantizationType[kind]
        stored = gguf.quantize(values, kind)
        writer.add_tensor(name, stored, raw_dtype=kind)
        exact[name] = gguf.dequantize(stored, kind).astype(np.float64)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return exact
