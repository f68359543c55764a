"""Writes the description of a Llama whose weights are a hole in the file.

As a program, it writes one of 10 GiB to model.gguf.
"""

import math
import struct

UINT32, INT32, FLOAT32, STRING, ARRAY = 4, 5, 6, 8, 9
FLOAT32_TENSOR, FLOAT16_TENSOR = 0, 1
HEADS, HEAD_SIZE = 32, 128
# The least that a server can tokenise with: three marks, and a token for each byte.
TOKENS = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
UNKNOWN_TOKEN, CONTROL_TOKEN, BYTE_TOKEN = 2, 3, 6
TOKEN_TYPES = [UNKNOWN_TOKEN, CONTROL_TOKEN, CONTROL_TOKEN] + [BYTE_TOKEN] * 256


def string(text):
    return struct.pack("<Q", len(text)) + text.encode()


def typed(value):
    if isinstance(value, str):
        return struct.pack("<I", STRING) + string(value)
    if isinstance(value, float):
        return struct.pack("<If", FLOAT32, value)
    if isinstance(value, int):
        return struct.pack("<II", UINT32, value)
    if isinstance(value[0], str):
        return struct.pack("<IIQ", ARRAY, STRING, len(value)) + b"".join(map(string, value))
    kind, code = (FLOAT32, "f") if isinstance(value[0], float) else (INT32, "i")
    return struct.pack(f"<IIQ{len(value)}{code}", ARRAY, kind, len(value), *value)


def tensor_shapes(layers, width):
    attention, hidden = HEADS * HEAD_SIZE, 2 * width
    layer = {f"attn_{name}": (width, attention) for name in "qkv"}
    layer.update(attn_output=(attention, width), attn_norm=(width,), ffn_norm=(width,))
    layer.update(ffn_gate=(width, hidden), ffn_up=(width, hidden), ffn_down=(hidden, width))
    shapes = {f"blk.{i}.{name}": shape for i in range(layers) for name, shape in layer.items()}
    return {**shapes, "token_embd": (width, len(TOKENS)), "output_norm": (width,)}


def write_model(path, layers, width):
    """Whatever its width, each layer also needs 64 MiB for its KV cache."""
    settings = {
        "general.architecture": "llama",
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.tokens": TOKENS,
        "tokenizer.ggml.token_type": TOKEN_TYPES,
        "tokenizer.ggml.scores": [0.0] * len(TOKENS),
        "llama.context_length": 4096,
        "llama.block_count": layers,
        "llama.embedding_length": width,
        "llama.feed_forward_length": 2 * width,
        "llama.attention.head_count": HEADS,
        "llama.attention.head_count_kv": HEADS,
        "llama.attention.key_length": HEAD_SIZE,
        "llama.attention.value_length": HEAD_SIZE,
        "llama.attention.layer_norm_rms_epsilon": 1e-5,
        "llama.rope.dimension_count": HEAD_SIZE,
    }
    shapes = tensor_shapes(layers, width)
    with open(path, "wb") as file:
        file.write(struct.pack("<4sIQQ", b"GGUF", 3, len(shapes), len(settings)))
        for key, value in settings.items():
            file.write(string(key) + typed(value))
        offset = 0
        for name, shape in shapes.items():
            kind, size = (FLOAT16_TENSOR, 2) if len(shape) == 2 else (FLOAT32_TENSOR, 4)
            file.write(string(f"{name}.weight"))
            file.write(struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, kind, offset))
            offset += size * math.prod(shape)
        padding = -file.tell() % 32
        file.truncate(file.tell() + padding + offset)


if __name__ == "__main__":
    write_model("model.gguf", layers=32, width=4096)
