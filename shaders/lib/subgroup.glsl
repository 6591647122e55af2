// The subgroup operations of the GPU kernels, whose workgroups are made of full subgroups.
//
// The tests replace this file to run subgroups wider than lavapipe's (tests/shaders/). So all
// invocations of a workgroup must reach each shuffle and each barrier together.

#extension GL_KHR_shader_subgroup_basic : require
#extension GL_KHR_shader_subgroup_shuffle : require

uint subgroup_index() { return gl_SubgroupID; }
uint subgroup_lane() { return gl_SubgroupInvocationID; }

// The value that another lane offers.
uvec2 shuffle(uvec2 offer, uint lane) { return subgroupShuffle(offer, lane); }
float shuffle_xor(float offer, uint mask) { return subgroupShuffleXor(offer, mask); }

// Orders the subgroup's accesses to shared memory.
void subgroup_barrier() { subgroupBarrier(); }
