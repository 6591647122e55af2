"""The numbers that host and shaders agree on. `make shaders` writes enums.glsl from this file."""


def _numbered(names: str) -> dict[str, int]:
    return {name: number for number, name in enumerate(names.split())}


ELEMENT = _numbered("float32 float16 int64 int32 int8 uint8 bool")
FUNCTION = _numbered(
    "identity relu relu6 leaky_relu silu gelu sigmoid tanh hardswish clip hardsigmoid prelu "
    "add sub mul div muladd max min pow abs sign floor ceil sqrt exp log erf elu softplus "
    "equal less less_equal where not_equal trunc copysign round_float16 round_bfloat16 "
    "log1p expm1 round fmod mod sin cos tan asin acos atan sinh cosh asinh acosh atanh "
    "atan2 hypot floor_divide quotient bit_and bit_or bit_xor shift_left shift_right random_bits "
    "add_int32 add_int32_to_float "  # These take the bits of two int32: see `whole_epilogue`.
    "dequantize saturate "
    "softsign thresholded_relu scaled_tanh"  # Only recurrent cells have these.
)
REDUCTION = _numbered(
    "sum product maximum minimum argmax squares two_sums moments softmax log_softmax extremes"
)
PADDING = _numbered("zeros reflect replicate circular symmetric")
STEP = _numbered("no_step unit_step step_of_y own_step split_step")
ACCESS = _numbered("broadcast dense strided reversed")
BLOCK_HEADER = _numbered("no_header half_scale half_pair float_scale float_pair")
CELL = _numbered("rnn lstm gru gru_reset gru_after_reset")
WINDOW = _numbered("weighted_sum peak find_peaks to_peaks")
TRANSFORM = _numbered("of_weights of_input of_output")
SWEEP = _numbered("attend to_queries to_keys to_values")


def reduction(kind: str) -> int:
    """The number of a `Reduce` op's kind. A mean is a sum that is divided at the end."""
    names = {"mean": "sum", "prod": "product", "max": "maximum", "min": "minimum"}
    return REDUCTION[names.get(kind, kind)]
