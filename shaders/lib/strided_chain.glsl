// The operands of chain.glsl at the present place of strided.glsl.
//
// With LANES > 1 (lanes.glsl) a subgroup has VECTOR_WIDTH times LANES neighbours on axis 0. Then all
// results are floats, and no operand runs backward along that axis. With the WORDS macro, all results are
// bytes instead, and every operand has aligned vectors of four or is broadcast.

#include "chain.glsl"
#ifdef WORDS
#include "lane_words.glsl"
#endif

vec4 load_strided(Address base, uint form) {
    const uint index = index_of(form);
#ifdef LANES_GLSL
    if (LANES > 1) {
        // LLVM merges no loads whose index two operands share, so each operand gets an address.
        const uint element = element_of(form), stride = stride_on_0(form);
        const Address start = advance(base, index * bytes_of(element));
        vec4 values = vec4(0);
        [[unroll]] for (uint e = 0; e < VECTOR_WIDTH; e++) {
            if (element <= FLOAT16) values[e] = load_lanes(start, e * LANES * stride, stride, LAST_LANE, element == FLOAT16);
#ifdef WORDS
            else if (is_byte(element) && stride == 1) values[e] = from_byte(load_byte_lanes(start, e * LANES, LAST_LANE), element);
#endif
            else if (OPTIONAL_INTEGERS) values[e] = load_values(start, (e * LANES + lane) * stride, 1, element).x;
        }
        return values;
    }
#endif
    const bool is_one = access_of(form, 0) == BROADCAST;
    const vec4 values = load_values(base, index, is_one ? 1 : VECTOR_WIDTH, element_of(form));
    return is_one ? values.xxxx : values;
}

void store_strided(Address base, uint form, vec4 values) {
#ifdef WORDS
    if (LANES > 1) store_words(base, index_of(form) + uvec4(0, LANES, 2 * LANES, 3 * LANES), values, element_of(form));
    else
#elif defined(LANES_GLSL)
    if (LANES > 1) [[unroll]] for (uint e = 0; e < VECTOR_WIDTH; e++) {
        store(base, index_of(form) + (e * LANES + lane) * stride_on_0(form), values[e], element_of(form) == FLOAT16);
    } else
#endif
    store_values(base, index_of(form), access_of(form, 0) == BROADCAST ? 1 : VECTOR_WIDTH, values, element_of(form));
}

// Loads the chain's operands, and gives its value.
vec4 evaluate_here(uint chain, vec4 own) {
    [[unroll]] for (uint slot = 0; slot < operand_count(chain); slot++) {
        operands[slot] = load_strided(address_of(chain, slot), form_of(chain, slot));
    }
    return evaluate(chain, own, VECTOR_WIDTH);
}

// Stores what the last evaluate_here() has kept.
void store_kept(uint chain) {
    [[unroll]] for (uint slot = operand_count(chain); slot < slot_count(chain); slot++) {
        store_strided(address_of(chain, slot), form_of(chain, slot), operands[slot]);
    }
}
