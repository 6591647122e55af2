// The fusion program (see ir/chain.py): a kernel's PROLOGUE and its EPILOGUE are each a chain of up to
// 16 elementwise steps. They are specialization constants, so the driver compiles them to straight code.
//
//   header  bits 0 to 7 count the steps, 8 to 11 the operands, and 12 to 15 those and the kept results
//           together, which are the *slots*. From bit 16 on it has the chain's first word.
//   words   each slot's address, and then the numbers
//   step    a byte for its function, and one for the register of each of three arguments. Registers 0 and 1
//           are the op's own values. Then come 12 slots and the steps' results, and from 32 on the numbers.
//   form    for each slot: bits 0 to 23 tell the kernel how to find an element, 24 to 27 are its type,
//           and 28 to 31 the step that a kept result comes from
//
// The kernel loads `operands`, calls evaluate(), and stores the result and any that are kept.
// Each step rounds to float32, in the chain's order.

#include "functions.glsl"
#include "words.glsl"

const uint PROLOGUE = 0, EPILOGUE = 1, MAX_SLOTS = 12, MAX_STEPS = 16;

#define CONSTANT(id, name, i) layout(constant_id = id + i) const uint name##i = 0;
#define FOUR(id, name, a, b, c, d) CONSTANT(id, name, a) CONSTANT(id, name, b) CONSTANT(id, name, c) CONSTANT(id, name, d)
#define EIGHT(f, id, name, a, b, c, d, e, g, h, i) f(id, name, a, b, c, d) f(id, name, e, g, h, i)
#define TWENTY_FOUR(f, id, name) \
    EIGHT(f, id, name, 0, 1, 2, 3, 4, 5, 6, 7) EIGHT(f, id, name, 8, 9, 10, 11, 12, 13, 14, 15) \
    EIGHT(f, id, name, 16, 17, 18, 19, 20, 21, 22, 23)
#define THIRTY_TWO(f, id, name) TWENTY_FOUR(f, id, name) EIGHT(f, id, name, 24, 25, 26, 27, 28, 29, 30, 31)
#define LISTED(id, name, a, b, c, d) name##a, name##b, name##c, name##d,

layout(constant_id = 100) const uint OPTIONAL_PROLOGUE = 0;
layout(constant_id = 101) const uint OPTIONAL_EPILOGUE = 0;
THIRTY_TWO(FOUR, 110, OPTIONAL_STEP_)
TWENTY_FOUR(FOUR, 150, OPTIONAL_FORM_)

// A bit for each function that is used, and whether any operand holds integers. The driver drops what
// these rule out before it unrolls the steps, and so compiles sooner.
CONSTANT(102, OPTIONAL_USES_, 0) CONSTANT(102, OPTIONAL_USES_, 1) CONSTANT(102, OPTIONAL_USES_, 2)
layout(constant_id = 105) const bool OPTIONAL_INTEGERS = false;

uint header_of(uint chain) { return chain == PROLOGUE ? OPTIONAL_PROLOGUE : OPTIONAL_EPILOGUE; }
uint step_count(uint chain) { return header_of(chain) & 255; }
uint operand_count(uint chain) { return header_of(chain) >> 8 & 15; }
uint slot_count(uint chain) { return header_of(chain) >> 12 & 15; }
Address address_of(uint chain, uint slot) { return address_at((header_of(chain) >> 16) + 2 * slot); }

uint form_of(uint chain, uint slot) {
    const uint forms[] = {TWENTY_FOUR(LISTED, 0, OPTIONAL_FORM_)};
    return forms[chain * MAX_SLOTS + slot];
}

uint step_of(uint chain, uint i) {
    const uint steps[] = {THIRTY_TWO(LISTED, 0, OPTIONAL_STEP_)};
    return steps[chain * MAX_STEPS + i];
}

// ---- The steps.

#define USES(f) ((f < 32 ? OPTIONAL_USES_0 : f < 64 ? OPTIONAL_USES_1 : OPTIONAL_USES_2) >> f % 32 & 1) != 0
#define CASE(f, value) if (USES(f)) if (function == f) result = value;

float apply(uint function, float u, float v, float w) {
    precise float result = u;
    if ((OPTIONAL_USES_0 & (2 << PRELU) - 2) != 0) if (function <= PRELU) result = activate(u, function, v, w);
    CASE(ADD, u + v)
    CASE(SUB, u - v)
    CASE(MUL, u * v)
    CASE(DIV, divide(u, v))
    CASE(MULADD, multiply_add(u, v, w))
    CASE(MAX, larger(u, v))
    CASE(MIN, smaller(u, v))
    CASE(POW, power(u, v))
    CASE(ABS, abs(u))
    CASE(SIGN, isnan(u) ? u : sign(u))
    CASE(FLOOR, floor(u))
    CASE(CEIL, ceil(u))
    CASE(TRUNC, trunc(u))
    CASE(ROUND, roundEven(u))
    CASE(ROUND_FLOAT16, nearest_float16(u))
    CASE(ROUND_BFLOAT16, without_bits(u, 16))
    CASE(COPYSIGN, with_sign(u, v))
    CASE(SQRT, square_root(u))
    CASE(EXP, total_exp(u))
    CASE(EXPM1, expm1(u))
    CASE(LOG, total_log(u))
    CASE(LOG1P, total_log1p(u))
    CASE(ERF, erf(u))
    CASE(ELU, u > 0 ? u : v * expm1(u))
    CASE(SOFTPLUS, larger(u, 0) + log1p(exp(-abs(u))))
    CASE(EQUAL, float(u == v))
    CASE(NOT_EQUAL, float(!(u == v)))
    CASE(LESS, float(u < v))
    CASE(LESS_EQUAL, float(u <= v))
    CASE(WHERE, u == 0 ? w : v)
    CASE(SIN, sine(u, 0))
    CASE(ADD_INT32, intBitsToFloat(floatBitsToInt(u) + floatBitsToInt(v)))
    CASE(ADD_INT32_TO_FLOAT, float(floatBitsToInt(u) + floatBitsToInt(v)))
    CASE(DEQUANTIZE, (u - w) * v)
    CASE(SATURATE, limit(roundEven(u) + v, min(w, 0), w < 0 ? -1 - w : w))  // See ir/quantization.py.
#ifdef ALL_FUNCTIONS  // The others would only make every kernel slower to build: see RARE in ir/chain.py.
    CASE(COS, sine(abs(u), 1))
    CASE(TAN, sine(u, 0) / sine(abs(u), 1))
    CASE(ASIN, arctangent(u / total_sqrt((1 - u) * (1 + u))))
    CASE(ACOS, abs(u) > 1 ? NAN : 2 * arctangent(total_sqrt((1 - u) / (1 + u))))
    CASE(ATAN, arctangent(u))
    CASE(ATAN2, angle_of(u, v))
    CASE(HYPOT, hypotenuse(u, v))
    CASE(SINH, with_sign(hyperbolic_sine(abs(u)), u))
    CASE(COSH, hyperbolic_sine(abs(u)) + total_exp(-abs(u)))
    CASE(ASINH, with_sign(area_sine(abs(u)), u))
    CASE(ACOSH, u > 4096 ? area_sine(u) : u < 1 ? NAN : area_sine(sqrt((u - 1) * (u + 1))))
    CASE(ATANH, abs(u) > 1 ? NAN : with_sign(total_log1p(2 * abs(u) / (1 - abs(u))) / 2, u))
    CASE(FMOD, truncated_rest(u, v))
    CASE(MOD, floored_rest(u, v))
    CASE(FLOOR_DIVIDE, floored_quotient(u, v))
#endif
    return result;
}

vec4 operands[MAX_SLOTS];  // A vector of each slot.
vec4 second_own = vec4(0);  // "z", which a kernel with two results sets.

// The registers are scalars, and leave the numbers out. Apple's driver keeps an array of over 256
// bytes in memory.
const uint FIRST_RESULT = 2 + MAX_SLOTS;
float registers[FIRST_RESULT + MAX_STEPS];

float argument(uint chain, uint code) {
    const uint first_number = (header_of(chain) >> 16) + 2 * slot_count(chain);
    return code < 32 ? registers[min(code, FIRST_RESULT + MAX_STEPS - 1)] : uintBitsToFloat(word(first_number + code - 32));
}

// The chain's value for the first `width` elements of `own` and `operands`. Kept results go to their slots.
vec4 evaluate(uint chain, vec4 own, uint width) {
    if (step_count(chain) > 0) [[unroll]] for (uint e = 0; e < width; e++) {
        registers[0] = own[e], registers[1] = second_own[e];
        [[unroll]] for (uint slot = 0; slot < operand_count(chain); slot++) registers[2 + slot] = operands[slot][e];
        [[unroll]] for (uint i = 0; i < step_count(chain); i++) {
            const uint code = step_of(chain, i);
            const float u = argument(chain, code >> 8 & 255), v = argument(chain, code >> 16 & 255);
            own[e] = registers[FIRST_RESULT + i] = apply(code & 255, u, v, argument(chain, code >> 24));
        }
        [[unroll]] for (uint slot = operand_count(chain); slot < slot_count(chain); slot++) {
            operands[slot][e] = registers[FIRST_RESULT + (form_of(chain, slot) >> 28)];
        }
    }
    return own;
}

// ---- Elements of any type, as float32. A vector has 1 or 4 elements, and is aligned.

vec4 load_values(Address base, uint index, uint width, uint element) {
    if (OPTIONAL_INTEGERS) if (element > FLOAT16) {
        vec4 values = vec4(0);
        // The width may depend on a caller's loop, which Mesa unrolls only after this one.
        [[unroll]] for (uint e = 0; e < 4; e++) if (e < width) {
            const Long whole = load_long(base, index + e, element);
            const float from_word = float(from_byte(load_bytes(base, index) >> 8 * e, element));
            values[e] = is_byte(element) ? from_word : element == INT64 ? nearest_float(whole) : float(int(whole.x));
        }
        return values;
    }
    return load_vector(base, index, width, element == FLOAT16);
}

// Whether all that the kernel stores is quantized, and so whole and small, or a NaN.
bool stores_levels() {
    const bool keeps = slot_count(PROLOGUE) + slot_count(EPILOGUE) > operand_count(PROLOGUE) + operand_count(EPILOGUE);
    return !keeps && (step_of(EPILOGUE, max(step_count(EPILOGUE), 1) - 1) & 255) == SATURATE;
}

// The low byte of to_long(), or a bool. It needs no conversion, which lavapipe does lane by lane.
uint to_byte(float value, uint element) {
    precise const float level = value + 12582912.0;
    if (stores_levels() && element != BOOL) return isnan(value) ? 0 : floatBitsToUint(level) & 255;
    precise const float whole = trunc(value), high = 256 * floor(whole * (1. / 256));
    precise const float shifted = whole - high + 8388608.0;
    return element == BOOL ? uint(!(value == 0)) : abs(value) < 2147483648.0 ? floatBitsToUint(shifted) & 255 : 0;
}

void store_integers(Address base, uint index, uint width, vec4 values, uint element) {
    if (is_byte(element) && width == 4) {
        uint bytes = 0;
        [[unroll]] for (uint e = 0; e < 4; e++) bytes |= to_byte(values[e], element) << 8 * e;
        OutWords(base).v[index / 4] = bytes;
    } else [[unroll]] for (uint e = 0; e < 4; e++) if (e < width) {
        if (is_byte(element)) store_byte(base, index + e, to_byte(values[e], element));
        else store_long(base, index + e, to_long(values[e]), element);
    }
}

void store_values(Address base, uint index, uint width, vec4 values, uint element) {
    if (OPTIONAL_INTEGERS) if (element > FLOAT16) {
        store_integers(base, index, width, values, element);
        return;
    }
#if defined(ALL_FUNCTIONS) && !defined(HALF)  // Only the chain's own kernel does without 16-bit stores.
    if (element == FLOAT16) {
        uvec4 bits;
        [[unroll]] for (uint e = 0; e < 4; e++) bits[e] = half_bits(values[e]);
        if (width == 1) store_subword(base, 2 * index, bits.x, 0xFFFF);
        else OutWords2(base).v[index / 4] = bits.xz | bits.yw << 16;
        return;
    }
#endif
    store_vector(base, index, width, values, element == FLOAT16);
}
