// How a convolution's finished sums become outputs (see matmul/fused.py): through the chain that is its
// epilogue, and then into y. A kernel that has lanes includes lanes.glsl first.
//
// An operand, and y itself, can have any strides. Its index is a part for the pixel plus a part for the
// channel, and its form (chain.glsl) says how to find them:
//
//   bits 0 to 3    the pixel's coordinates for which it has a stride, in its next word
//   bit 4          instead, its pixels lie as those of y
//   bits 5 to 7    its step from channel to channel: NO_STEP, UNIT_STEP, STEP_OF_Y, OWN_STEP (the next
//                  word), or SPLIT_STEP (a word for each of the CHANNEL_AXES)
//   bit 8          it has aligned vectors where y has. With lanes: it has bytes, and four channels fill a word
//   bits 16 to 23  its first word
//
// In the form of y itself, "as y" means as subproblem.glsl describes it.

#include "chain.glsl"

layout(constant_id = 27) const bool ACCUMULATES = false;  // Whether y has 32 bits, and holds a long reduction's earlier parts.
layout(constant_id = 28) const uint FORM_Y = 0;
// The axes that the channels stand for, as in a pixel shuffle. With several, the words after the zero
// points have the subproblem's first channel and the axes' sizes, the innermost first.
layout(constant_id = 29) const uint CHANNEL_AXES = 1;
layout(constant_id = 37) const uint Y_VECTOR_WIDTH = 1;  // Neighbours in y that one store writes: 1 or 4.

// A vector lies along the channels or along the pixels, whichever are neighbours in memory.
const uint Y_VECTOR_K = Y_CHANNELS_LAST ? Y_VECTOR_WIDTH : 1, Y_VECTOR_P = Y_CHANNELS_LAST ? 1 : Y_VECTOR_WIDTH;

const uint PIXEL_STRIDES = 15, PIXELS_OF_Y = 16, IN_VECTORS = 256;

uint first_word(uint form) { return form >> 16 & 255; }
uint channel_step_of(uint form) { return form >> 5 & 7; }
bool has_pixels(uint form) { return (form & (PIXEL_STRIDES | PIXELS_OF_Y)) != 0; }

// The two parts of an index. `of_y` is that part of y's own.
uint pixel_part(uint form, uvec4 pixel, uint of_y) {
    uint index = (form & PIXELS_OF_Y) != 0 ? of_y : 0, next = first_word(form);
    [[unroll]] for (uint axis = 0; axis < 4; axis++) if ((form >> axis & 1) != 0) index += pixel[axis] * word(next++);
    return index;
}

uint channel_part(uint form, uint channel, uint of_y) {
    const uint step = channel_step_of(form), next = first_word(form) + bitCount(form & PIXEL_STRIDES);
    uint index = step == UNIT_STEP ? channel : step == STEP_OF_Y ? of_y : 0;
    if (step == OWN_STEP) index = channel * word(next);
    if (CHANNEL_AXES > 1) if (step == SPLIT_STEP) {
        channel += word(ZERO_WORDS);
        [[unroll]] for (uint axis = 0; axis < CHANNEL_AXES; axis++) {
            const uint rest = axis + 1 < CHANNEL_AXES ? quotient(channel, word(ZERO_WORDS + 1 + axis)) : 0;
            index += (channel - rest * word(ZERO_WORDS + 1 + axis)) * word(next + axis);
            channel = rest;
        }
    }
    return index;
}

uint pixel_in_y(uvec4 pixel) { return pixel_part(FORM_Y, pixel, y_pixel(pixel)); }
uint channel_in_y(uint channel) { return channel_part(FORM_Y, channel, y_channel(channel)); }

// A vector of outputs. With lanes, lane i has the channel that is i further on, or `last_lane` at most.
struct Output {
    uvec4 pixel;
    uint channel;  // It counts through the groups.
    uvec2 place;   // The two parts of its index in y.
    uint last_lane;
};

Output output_at(uvec4 pixel, uint channel) { return Output(pixel, channel, uvec2(pixel_in_y(pixel), channel_in_y(channel)), 0); }

// The output that is so many pixels further along the row.
Output along_row(Output at, uint pixels) {
    at.pixel.x += pixels, at.place.x += pixels * pixel_in_y(uvec4(1, 0, 0, 0));
    return at;
}

// The output that is so many places further along a run of neighbours in y.
Output along_run(Output at, uint places) {
    if (Y_CHANNELS_LAST) at.channel += places, at.place.y += places;
    else at.pixel.x += places, at.place.x += places;
    return at;
}

#ifdef LANES_GLSL
layout(constant_id = 38) const bool RAGGED_K = false;  // Whether a block may pass the last channel.

// The output whose lane 0 has this channel of the workgroup's group, or else the last one.
Output lane_output_at(uvec4 pixel, uint first_k) {
    const uint k = RAGGED_K ? min(first_k, K - Y_VECTOR_K) : first_k;
    Output at = output_at(pixel, gl_WorkGroupID.z * K + k);
    at.last_lane = RAGGED_K ? K - 1 - k : LAST_LANE;
    return at;
}

Output of_own_lane(Output at) {
    if (LANES > 1) at.channel += RAGGED_K ? min(lane, at.last_lane) : lane, at.place.y = channel_in_y(at.channel);
    return at;
}
#else
Output of_own_lane(Output at) { return at; }
#endif

uint index_of(uint form, Output at) { return pixel_part(form, at.pixel, at.place.x) + channel_part(form, at.channel, at.place.y); }

vec4 load_operand(Address base, uint form, Output at) {
    const uint element = element_of(form), step = channel_step_of(form);
#ifdef LANES_GLSL
    if (LANES > 1) if (step != NO_STEP && step != SPLIT_STEP) {
        const uint first = bounded(index_of(form, at)), apart = channel_part(form, 1, channel_in_y(1));
        if (element <= FLOAT16) return vec4(load_lanes(base, first, apart, at.last_lane, element == FLOAT16));
        if (OPTIONAL_INTEGERS) if ((form & IN_VECTORS) != 0) return vec4(from_byte(load_byte_lanes(base, first, at.last_lane), element));
    }
#endif
    const uint width = (form & IN_VECTORS) != 0 ? Y_VECTOR_WIDTH : 1;
    vec4 values = vec4(0);
    [[unroll]] for (uint e = 0; e < Y_VECTOR_WIDTH; e++) if (e == 0 || width == 1) {
        const vec4 loaded = load_values(base, index_of(form, along_run(of_own_lane(at), e)), width, element);
        if (width > 1) values = loaded;
        else values[e] = loaded.x;
    }
    return values;
}

// Loads the operands that differ among the pixels, or else those that don't.
void load_operands(Output at, bool of_pixels) {
    [[unroll]] for (uint slot = 0; slot < operand_count(EPILOGUE); slot++) {
        const uint form = form_of(EPILOGUE, slot);
        if (has_pixels(form) == of_pixels) operands[slot] = load_operand(address_of(EPILOGUE, slot), form, at);
    }
}

// A kernel calls this for a channel, and then finished() for each of its pixels. It finishes many vectors
// before it stores one, and outside any branch, so that their loads are in flight together. An output past
// the end needs one that exists to stand in for it.
void begin_channel(Output at) { load_operands(at, false); }

vec4 finished(vec4 sums, Output at) {
    load_operands(at, true);
    if (ACCUMULATES) {
        const vec4 earlier = reload_vector(y, at.place.x + of_own_lane(at).place.y, Y_VECTOR_WIDTH);
        sums = EXACT ? intBitsToFloat(floatBitsToInt(sums) + floatBitsToInt(earlier)) : sums + earlier;
    }
    return evaluate(EPILOGUE, sums, Y_VECTOR_WIDTH);
}

vec4 finished(ivec4 sums, Output at) { return finished(intBitsToFloat(sums), at); }

void store_at(uint index, vec4 values) { store_values(y, index, Y_VECTOR_WIDTH, values, element_of(FORM_Y)); }
void store_output(Output at, vec4 values) { store_at(at.place.x + of_own_lane(at).place.y, values); }
