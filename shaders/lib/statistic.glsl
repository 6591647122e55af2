// What a reduction or a norm has to know of a row, and how the parts of a row add up to that.
//
//   KIND                        origin             first                    second
//   SUM, PRODUCT, MAXIMUM, …                       that of the values v
//   EXTREMES                                       the maximum              the minimum
//   SQUARES                                        Σ v²
//   TWO_SUMS                                       Σ v                      Σ v · (other − centre)
//   MOMENTS                     close to the mean  Σ (v − origin)           Σ (v − origin)²
//   SOFTMAX                     the maximum        Σ exp(v − origin)
//   LOG_SOFTMAX                 the maximum        that sum, of the rest    the values at the maximum
//
// Sums about an origin keep the variance exact where the mean is large. `first` then has the mean's own
// rounding error, which a flat row's tiny spread would magnify. For a logarithm, the 1 that the maximum
// adds stays out of the sum, to keep a result near 0 exact.
//
// The includer declares `row_length`, the elements of a whole row or group.
// A *partial* is a segment's statistic in memory: four floats, in the order of the fields below.

#include "segment.glsl"

layout(constant_id = 4) const uint KIND = 0;
layout(constant_id = 5) const bool ONE_BATCH = false;  // Whether a team has its whole row in one batch.
layout(constant_id = 6) const uint OTHER_SLOT = 0;     // The prologue's slots that TWO_SUMS reads.
layout(constant_id = 7) const uint CENTRE_SLOT = 0;

const bool HAS_PROLOGUE = OPTIONAL_PROLOGUE != 0, HAS_EPILOGUE = OPTIONAL_EPILOGUE != 0;
const bool IS_SOFTMAX = KIND == SOFTMAX || KIND == LOG_SOFTMAX;
const bool HAS_ORIGIN = IS_SOFTMAX || KIND == MOMENTS;
const bool HAS_SECOND = KIND == TWO_SUMS || KIND == MOMENTS || KIND == LOG_SOFTMAX || KIND == EXTREMES;
const uint OF_TERMS = KIND == PRODUCT || KIND == MAXIMUM || KIND == MINIMUM ? KIND : KIND == EXTREMES ? MAXIMUM : SUM;
const uint OF_SECONDS = KIND == EXTREMES ? MINIMUM : SUM;
const uint OF_ORIGINS = IS_SOFTMAX ? MAXIMUM : SUM;

// Each field has an element for each of a vector's.
struct Statistic {
    vec4 origin, first, second, count;
};

// The origin of a softmax stays finite, so that a segment of −∞ alone adds nothing to its row.
Statistic no_values() {
    const float origin = IS_SOFTMAX ? uintBitsToFloat(0xFF7FFFFFu) : 0;
    return Statistic(vec4(origin), vec4(neutral(OF_TERMS)), vec4(neutral(OF_SECONDS)), vec4(0));
}

vec4 partial_of(Statistic s, uint e) { return vec4(s.origin[e], s.first[e], s.second[e], s.count[e]); }
Statistic from_partial(vec4 partial) { return Statistic(partial.xxxx, partial.yyyy, partial.zzzz, partial.wwww); }

// The maximum itself has a weight of exactly 1, and a NaN stays.
precise vec4 weights_of(vec4 below_top) { return mix(below_top + 1, exp(below_top), lessThan(below_top, vec4(0))); }

// The parts of a row agree on an origin: each has a vote, and the votes are combined by OF_ORIGINS.
precise vec4 vote_of(Statistic s) { return IS_SOFTMAX ? s.origin : s.origin * s.count; }
precise vec4 origin_by(vec4 votes, vec4 count) { return IS_SOFTMAX ? votes : votes / max(count, 1); }

void move(inout Statistic s, vec4 origin) {
    precise const vec4 gap = s.origin - origin;
    precise vec4 first = s.first, second = s.second;
    if (KIND == MOMENTS) {
        precise const vec4 more = s.count * gap;
        first += more;
        precise const vec4 more_squares = gap * (s.first + first);
        second += more_squares;
    } else {
        const bvec4 is_passed = lessThan(gap, vec4(0));
        first = mix(first, first + second, is_passed) * weights_of(gap);
        second = mix(second, vec4(0), is_passed);
    }
    s = Statistic(origin, first, second, s.count);
}

// ---- From the elements of x.

vec4 values[BATCH], factors[BATCH];
bvec4 is_fresh[BATCH];

void load_batch(uint batch, bool keeps) {
    [[unroll]] for (uint nth = 0; nth < BATCH; nth++) {
        const bool is_inside = step_to(batch, nth);
        is_fresh[nth] = fresh_elements(is_inside);
        values[nth] = load_strided(x, FORM_X);
        if (!HAS_PROLOGUE) continue;
        values[nth] = evaluate_here(PROLOGUE, values[nth]);
        precise const vec4 factor = operands[OTHER_SLOT] - operands[CENTRE_SLOT];
        if (KIND == TWO_SUMS) factors[nth] = factor;
        if (keeps && stores(is_inside)) store_kept(PROLOGUE);
    }
}

// A softmax has no prologue, and reads its segment once more, from the cache.
vec4 top_of_segment() {
    vec4 top = no_values().origin;
    uint batch = first_step;
    do {
        [[unroll]] for (uint nth = 0; nth < BATCH; nth++) {
            step_to(batch, nth);
            top = combine(top, load_strided(x, FORM_X), MAXIMUM);
        }
    } while ((batch += BATCH * MEMBERS) < end_step);
    return combine_row(top, MAXIMUM);
}

// The origin follows the mean of all that a member has loaded, so that no outlier can hold it far off.
void centre_on_batch(inout Statistic own) {
    vec4 votes = ONE_BATCH ? own.origin : vote_of(own);
    precise vec4 count = own.count;
    [[unroll]] for (uint nth = 0; nth < BATCH; nth++) {
        votes = combine(votes, IS_SOFTMAX ? values[nth] : mix(vec4(0), values[nth], is_fresh[nth]), OF_ORIGINS);
        count += vec4(is_fresh[nth]);
    }
    if (ONE_BATCH) own.origin = origin_by(combine_row(votes, OF_ORIGINS), vec4(row_length));
    else move(own, origin_by(votes, count));
    own.count = count;
}

// A batch is added up on its own first, since adding like terms to one large total biases it.
void add_batch(inout Statistic own) {
    vec4 first, second;
    [[unroll]] for (uint nth = 0; nth < BATCH; nth++) {
        precise const vec4 v = HAS_ORIGIN ? values[nth] - own.origin : values[nth];
        precise const vec4 product = v * (KIND == TWO_SUMS ? factors[nth] : v);
        const bvec4 is_top = KIND == LOG_SOFTMAX ? equal(v, vec4(0)) : bvec4(false);
        const vec4 term = IS_SOFTMAX ? mix(weights_of(v), vec4(0), is_top) : KIND == SQUARES ? product : v;
        const bool may_repeat = OF_TERMS == MAXIMUM || OF_TERMS == MINIMUM;
        const vec4 one = may_repeat ? term : mix(vec4(neutral(OF_TERMS)), term, is_fresh[nth]);
        const vec4 other = may_repeat ? term : mix(vec4(0), IS_SOFTMAX ? vec4(is_top) : product, is_fresh[nth]);
        first = nth == 0 ? one : combine(first, one, OF_TERMS);
        second = nth == 0 ? other : combine(second, other, OF_SECONDS);
    }
    own.first = combine(own.first, first, OF_TERMS);
    if (HAS_SECOND) own.second = combine(own.second, second, OF_SECONDS);
}

// The statistic of the team's segment. With ONE_BATCH, `values` still has the elements afterwards.
Statistic gather() {
    Statistic own = no_values();
    if (IS_SOFTMAX && !ONE_BATCH) own.origin = top_of_segment();
    uint batch = first_step;
    do {
        load_batch(batch, true);
        if (ONE_BATCH ? HAS_ORIGIN : KIND == MOMENTS) centre_on_batch(own);
        add_batch(own);
    } while (!ONE_BATCH && (batch += BATCH * MEMBERS) < end_step);
    if (KIND == MOMENTS && !ONE_BATCH) {
        const vec4 count = combine_row(own.count, SUM);
        move(own, origin_by(combine_row(vote_of(own), SUM), count));
        own.count = count;
    }
    own.first = combine_row(own.first, OF_TERMS);
    if (HAS_SECOND) own.second = combine_row(own.second, OF_SECONDS);
    return own;
}

// ---- From partials.

// Each of `seats` neighbours takes its share of the partials, four at a time. Past the end it has none.
#define FOR_PARTIALS \
    for (uint batch = seat() % seats; batch < count; batch += 4 * seats) \
        [[unroll]] for (uint nth = 0, at = batch; nth < 4; nth++, at += seats)

Statistic load_partial(Address partials, uint first, uint at, uint count) {
    const vec4 partial = Floats4(partials).v[first + min(at, count - 1)];
    return from_partial(at < count ? partial : partial_of(no_values(), 0));
}

// The statistic of `count` partials. The whole workgroup must call it.
Statistic merge(Address partials, uint first, uint count, uint seats) {
    Statistic all = no_values();
    if (HAS_ORIGIN) {
        vec4 votes = all.origin;
        FOR_PARTIALS {
            const Statistic part = load_partial(partials, first, at, count);
            votes = combine(votes, vote_of(part), OF_ORIGINS);
            all.count = combine(all.count, part.count, SUM);
        }
        if (KIND == MOMENTS) all.count = combine_seats(all.count, SUM, 1, seats, 1).xxxx;
        all.origin = origin_by(combine_seats(votes, OF_ORIGINS, 1, seats, 1).xxxx, all.count);
    }
    Total firsts = NOTHING, seconds = NOTHING;
    FOR_PARTIALS {
        Statistic part = load_partial(partials, first, at, count);
        if (HAS_ORIGIN) move(part, all.origin);
        if (OF_TERMS == SUM) add(firsts, part.first);
        else all.first = combine(all.first, part.first, OF_TERMS);
        if (OF_SECONDS == SUM) add(seconds, part.second);
        else all.second = combine(all.second, part.second, OF_SECONDS);
    }
    all.first = combine_seats(OF_TERMS == SUM ? sum_of(firsts) : all.first, OF_TERMS, 1, seats, 1).xxxx;
    if (HAS_SECOND) all.second = combine_seats(OF_SECONDS == SUM ? sum_of(seconds) : all.second, OF_SECONDS, 1, seats, 1).xxxx;
    return all;
}

// ---- Results.

// Each row's own quotient, which is rounded to nearest.
vec4 over(vec4 dividends, vec4 divisors) {
    [[unroll]] for (uint e = 0; e < ROWS; e++) dividends[e] = divide(dividends[e], divisors[e]);
    return ACROSS ? dividends : dividends.xxxx;
}

// What the mean has beyond the origin. It is so small that any driver's quotient will do.
precise vec4 correction_of(Statistic s) { return s.first / row_length; }

vec4 variance_of(Statistic s) {
    const vec4 correction = correction_of(s);
    vec4 variance = over(s.second, vec4(row_length));
    [[unroll]] for (uint e = 0; e < VECTOR_WIDTH; e++) variance[e] = larger(multiply_add(-correction[e], correction[e], variance[e]), 0);
    return variance;
}

// A norm or a softmax takes `origin` and then `shift` from each element, and multiplies by `scale`.
struct Scaling {
    vec4 origin, shift, scale;
};

Scaling scaling_of(Statistic s, float eps) {
    if (KIND == LOG_SOFTMAX) {
        precise vec4 rest = s.first + (s.second - 1);
        [[unroll]] for (uint e = 0; e < VECTOR_WIDTH; e++) rest[e] = rest[e] >= 0 ? log1p(rest[e]) : NAN;
        return Scaling(s.origin, rest, vec4(1));
    }
    precise vec4 divisor = s.first;
    if (!IS_SOFTMAX) {
        divisor = (KIND == MOMENTS ? variance_of(s) : over(s.first, vec4(row_length))) + eps;
        [[unroll]] for (uint e = 0; e < ROWS; e++) divisor[e] = square_root(divisor[e]);
    }
    return Scaling(s.origin, correction_of(s), over(vec4(1), divisor));
}

// A scaling takes a partial's room in memory.
vec4 to_vector(Scaling s) { return vec4(s.origin.x, s.shift.x, s.scale.x, 0); }
