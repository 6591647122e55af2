// From the accumulators of quads.glsl to y, through epilogue.glsl.

// Pixel i of a quad, counted within the block. The kernel defines it.
uint pixel_of(uint quad, uint i);

#define FOR_VECTORS [[unroll]] for (uint j = 0; j < 4; j += Y_VECTOR_K) [[unroll]] for (uint i = 0; i < 4; i += Y_VECTOR_P)

// Outputs past the end stand in for the last ones until the store. So no load is in a branch, and
// those of one pair of quads are all in flight together.
void finish_quads(uvec4 ks, uvec4 pixels, uvec4 places, mat4 own) {
    uvec4 channels;
    [[unroll]] for (uint j = 0; j < 4; j++) channels[j] = gl_WorkGroupID.z * K + existing_k(ks[j], Y_VECTOR_K);
    Channels numbers[4];
    vec4 others[4][4];
    [[unroll]] for (uint j = 0; j < 4; j += Y_VECTOR_K) numbers[j] = load_channels(channels[j]);
    FOR_VECTORS others[j][i] = load_residual(places[i] + y_channel(channels[j]));
    FOR_VECTORS {
        vec4 vector = vec4(0);
        [[unroll]] for (uint e = 0; e < Y_VECTOR_WIDTH; e++) vector[e] = own[j + e % Y_VECTOR_K][i + e % Y_VECTOR_P];
        if (is_output(ks[j], pixels[i])) {
            finish_vector(places[i] + y_channel(channels[j]), vector, numbers[j], others[j][i]);
        }
    }
}

void finish_accumulators() {
    [[unroll]] for (uint quad = 0; quad < OWN_P; quad++) {
        uvec4 pixels, places;
        [[unroll]] for (uint i = 0; i < 4; i += Y_VECTOR_P) {
            pixels[i] = first_pixel + pixel_of(p_quad(quad), i);
            places[i] = y_pixel(pixel_at(existing_pixel(pixels[i], Y_VECTOR_P)));
        }
        [[unroll]] for (uint j = 0; j < OWN_K; j++) {
            finish_quads(first_k + 4 * k_quad(j) + uvec4(0, 1, 2, 3), pixels, places, accumulators[j * OWN_P + quad]);
        }
    }
}
