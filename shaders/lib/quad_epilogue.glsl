// From the accumulators of quads.glsl to y, through epilogue.glsl.

// Pixel i of a quad, counted within the block. The kernel defines it.
uint pixel_of(uint quad, uint i);

#define FOR_CHANNELS [[unroll]] for (uint j = 0; j < 4; j += Y_VECTOR_K)
#define FOR_PIXELS [[unroll]] for (uint i = 0; i < 4; i += Y_VECTOR_P)

uvec4 cells[4];  // A quad's pixels, or the last ones in the place of those past the end.

Output output_of(uint k, uint i) { return output_at(cells[i], gl_WorkGroupID.z * K + existing_k(k, Y_VECTOR_K)); }

void finish_quads(uint quad_k, uvec4 pixels, mat4 own) {
    vec4 results[4][4];
    FOR_CHANNELS {
        begin_channel(output_of(quad_k + j, 0));
        FOR_PIXELS {
            vec4 sums = vec4(0);
            [[unroll]] for (uint e = 0; e < Y_VECTOR_WIDTH; e++) sums[e] = own[j + e % Y_VECTOR_K][i + e % Y_VECTOR_P];
            results[j][i] = finished(sums, output_of(quad_k + j, i));
        }
    }
    FOR_CHANNELS FOR_PIXELS if (is_output(quad_k + j, pixels[i])) store_output(output_of(quad_k + j, i), results[j][i]);
}

void finish_accumulators() {
    [[unroll]] for (uint quad = 0; quad < OWN_P; quad++) {
        uvec4 pixels;
        FOR_PIXELS {
            pixels[i] = first_pixel + pixel_of(p_quad(quad), i);
            cells[i] = pixel_at(existing_pixel(pixels[i], Y_VECTOR_P));
        }
        [[unroll]] for (uint j = 0; j < OWN_K; j++) finish_quads(first_k + 4 * k_quad(j), pixels, accumulators[j * OWN_P + quad]);
    }
}
