// Complex numbers, as vec2.

vec2 times(vec2 a, vec2 b) { return vec2(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x); }

// a · (−i)^quarters
vec2 quarter_turned(vec2 a, uint quarters) {
    a = (quarters & 1) != 0 ? vec2(a.y, -a.x) : a;
    return (quarters & 2) != 0 ? -a : a;
}

// exp(−2πi·m/n), for m < n ≤ 2²⁸, to about a unit in the last place. `share` is 1/n.
//
// Vulkan allows its sin and cos an error of 2⁻¹¹. Here integers take the whole quarter turns away,
// which is exact, and polynomials do the rest.
vec2 root(uint m, uint n, float share) {
    const uint quarters = floatBitsToUint(fma(float(int(4 * m)), share, 8388608.0)) & 7;
    const float a = float(int(4 * m - quarters * n)) * share * 1.5707963268, s = a * a;
    const float sine = fma(a * s, fma(s, fma(s, -1.9515295891e-4, 8.3321608736e-3), -1.6666654611e-1), a);
    const float cosine = fma(s, fma(s, fma(s, fma(s, 2.443315712e-5, -1.388731625e-3), 4.166664568e-2), -0.5), 1);
    return quarter_turned(vec2(cosine, -sine), quarters);
}

vec2 root(uint m, uint n) { return root(m, n, 1 / float(n)); }

vec2 load_complex(Address base, uint index) { return Floats2(base).v[index]; }
void store_complex(Address base, uint index, vec2 value) { OutWords2(base).v[index] = floatBitsToUint(value); }
