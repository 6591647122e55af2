// A kernel's list of arguments, whose length depends on its operands (see `Words` in vkrt).
//
// The includer declares `words` as the last of its push constants. If the list is longer, the first
// two hold the address of a *parameter buffer* with the rest.

#ifndef WORDS_GLSL
#define WORDS_GLSL

layout(constant_id = 97) const bool OPTIONAL_PARAMETER_BUFFER = false;  // vkrt/pipelines.py sets this.

// `i` has to be a constant once the loops are unrolled.
uint word(uint i) {
    const uint room = words.length(), at = OPTIONAL_PARAMETER_BUFFER ? i + 2 : i;
    if (OPTIONAL_PARAMETER_BUFFER) if (at >= room) return Words(Address(words[0], words[1])).v[at - room];
    return words[min(at, room - 1)];
}

Address address_at(uint i) { return Address(word(i), word(i + 1)); }

// The type of the operand that has this form (strided.glsl, chain.glsl).
uint element_of(uint form) { return form >> 24 & 15; }

#endif
