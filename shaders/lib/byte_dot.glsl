// The dot product of four packed bytes. The weights are signed, and so is x unless the device is fast
// only with mixed signs.

#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_integer_dot_product : require

layout(constant_id = 73) const bool OPTIONAL_MIXED_SIGNS = false;

int add_products(uvec4 of_w, uvec4 of_x, int sum) {
    [[unroll]] for (uint i = 0; i < 4; i++) {
        sum += OPTIONAL_MIXED_SIGNS ? dotPacked4x8EXT(int(of_w[i]), of_x[i]) : dotPacked4x8EXT(int(of_w[i]), int(of_x[i]));
    }
    return sum;
}
