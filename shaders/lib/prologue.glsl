// The chain that a convolution runs on each element of x as it loads it (see matmul/fused.py). The kernel
// puts its padding in afterward, so that stays zero.
//
// An operand has a value for each image, for each channel, or for both. Its form has the bits of
// epilogue.glsl, with a stride for the image alone, and NO_STEP or UNIT_STEP.

const bool HAS_PROLOGUE = OPTIONAL_PROLOGUE != 0;

// What the kernel takes for 1 or 4 channels of the workgroup's group, from `c` on. Those past the last are
// of no use.
vec4 prepared(vec4 values, uint width, uint image, uint c) {
    [[unroll]] for (uint slot = 0; slot < operand_count(PROLOGUE); slot++) {
        const uint form = form_of(PROLOGUE, slot), own_width = (form & IN_VECTORS) != 0 ? width : 1;
        [[unroll]] for (uint e = 0; e < width; e++) if (e == 0 || own_width == 1) {
            const uint channel = channel_step_of(form) == NO_STEP ? 0 : gl_WorkGroupID.z * C + min(c + e, C - own_width);
            const uint index = channel + (has_pixels(form) ? image * word(first_word(form)) : 0);
            const vec4 loaded = load_values(address_of(PROLOGUE, slot), index, own_width, element_of(form));
            if (own_width > 1) operands[slot] = loaded;
            else operands[slot][e] = loaded.x;
        }
    }
    return evaluate(PROLOGUE, values, width);
}
