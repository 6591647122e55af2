// The inputs that THREAD_P neighbouring pixels read, a row of x at a time.

layout(constant_id = 42) const uint THREAD_P = 4;  // At most extent.x.
layout(constant_id = 43) const uint STEP_S = 1;    // Taps of a row in one step. At most S.
layout(constant_id = 44) const uint HEAD = 0;      // A step's first and last columns, which alone
layout(constant_id = 45) const uint TAIL = 0;      // can fall outside x.
layout(constant_id = 48) const uint OPTIONAL_X_VECTOR_WIDTH = 1;  // 4 if x has aligned quads of channels.

uvec4 tile;  // The first of the THREAD_P pixels.

// Tap s of pixel p is in this column of a step. Loads of the same column merge into one.
int column_of(uint p, uint s) { return int(p) * STRIDE_W + int(s) * DILATION_W; }

bool may_be_outside(int column) {
    return column < int(HEAD) || column > column_of(THREAD_P - 1, STEP_S - 1) - int(TAIL);
}

// A row of x as a step reads it.
struct Row {
    uint start;
    int first_column;
    bool has_values;
};

// `filter_row` counts through all the slices of the filter.
Row locate_row(uint filter_row, uint first_s) {
    const uint slice = T == 1 ? 0 : filter_row / R;
    const ivec3 at = window_corner(tile.xyz) + shift_of(uvec3(first_s, R == 1 ? 0 : filter_row - slice * R, slice));
    const bool in_height = has_value(at.y, x_size.y, PADDED_H);
    const bool in_depth = has_value(at.z, x_size.z, PADDED_D);
    return Row(x_image(tile.w) + x_place(ivec3(0, source(at).yz)), at.x, in_height && in_depth);
}

// Where channel first_c + c has its input, or for a padding zero a value nearby, which `masked` drops.
// The part of the index that is a constant is kept apart, to become an offset in the instruction.
uint input_index(Row row, uint first_c, uint c, int column) {
    const bool checked = may_be_outside(column);
    const uint ahead = X_CHANNELS_LAST || checked ? 0 : column - HEAD;
    const int at = source(row.first_column + column - int(ahead), x_size.x, checked);
    const uint index = row.start + x_place(ivec3(at, 0, 0)) + x_channel(X_CHANNELS_LAST ? first_c : first_c + c);
    return bounded(index) + (X_CHANNELS_LAST ? c : ahead);
}

float load_unmasked(Row row, uint first_c, uint c, int column) { return load_x(x, input_index(row, first_c, c, column)); }

bool has_value(Row row, int column) {
    const bool in_width = has_value(row.first_column + column, x_size.x, may_be_outside(column));
    return row.has_values && in_width;
}

// Asking the lane makes this one masked broadcast on lavapipe, and not a scalar selection.
float masked(float value, Row row, int column) { return lane < (has_value(row, column) ? ~0u : 0) ? value : 0; }

// Four channels of one input, in one load where x allows it. x has its channels last.
vec4 load_quad(Row row, uint first_c, int column) {
    // The test of a column depends on its row. Else compilers keep all its answers, and spill.
    const int width = row.has_values ? x_size.x : 0, wanted = row.first_column + column;
    const bool checked = may_be_outside(column), zeros = PADDING_MODE == ZEROS;
    const bool is_value = zeros && checked ? uint(wanted) < uint(width) : row.has_values;
    const int ahead = zeros ? column : source(wanted, x_size.x, checked) - row.first_column;
    const uint first = (row.start + x_place(ivec3(row.first_column, 0, 0)) + first_c) * X_BYTES;
    // With arithmetic inside ?:, NVK would branch, and then merge no loads of the same column.
    const uint own = first + ahead * (x_channels * X_BYTES), offset = is_value ? own : 0;
    vec4 values;
    [[unroll]] for (uint c = 0; c < 4; c += OPTIONAL_X_VECTOR_WIDTH) {
        const vec4 loaded = load_or_zeros(offset + c * X_BYTES, OPTIONAL_X_VECTOR_WIDTH, is_value);
        if (OPTIONAL_X_VECTOR_WIDTH == 4) values = loaded;
        else values[c] = loaded.x;
    }
    return values;
}
