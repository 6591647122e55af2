// A tile's outputs in words (lane_words.glsl), for the convolutions that only lavapipe runs.

#include "lane_words.glsl"

// Whether y has bytes, of which four channels fill a word. Four such lanes store or skip together.
layout(constant_id = 51) const bool STORES_WORDS = false;

// Stores a vector of channels for each pixel. The last pixel fills up the last four.
void store_in_words(uint places[THREAD_P], uint channel_place, float results[THREAD_P]) {
    [[unroll]] for (uint first = 0; first < THREAD_P; first += 4) {
        uvec4 own_places;
        vec4 values;
        [[unroll]] for (uint e = 0; e < 4; e++) {
            const uint p = min(first + e, THREAD_P - 1);
            own_places[e] = places[p] + channel_place, values[e] = results[p];
        }
        store_words(y, own_places, values, element_of(FORM_Y));
    }
}
