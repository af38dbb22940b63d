// For kernels in which TEAM threads share a job. A team is one thread, a warp or the block.
template <int TEAM> __device__ unsigned member_of() { return threadIdx.x % TEAM; }

// The value of the thread of this warp whose number differs in the bits of `mask`.
template <class V> __device__ V exchanged(V value, int mask) {
  union { V value; unsigned words[sizeof(V) / 4]; } both = {value};
  for (unsigned &word : both.words) word = __shfl_xor_sync(0xffffffffu, word, mask);
  return both.value;
}

// Gives every member the fold of all members' values. All must call it.
template <int TEAM, class V, class Fold> __device__ V fold_team(V value, Fold fold) {
  if constexpr (TEAM >= 32) {
    for (int mask = 16; mask > 0; mask /= 2) value = fold(value, exchanged(value, mask));
  }
  if constexpr (TEAM > 32) {
    __shared__ V of_warp[TEAM / 32];
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
    __syncthreads();
    value = of_warp[0];
    for (int warp = 1; warp < TEAM / 32; warp++) value = fold(value, of_warp[warp]);
    // The next call writes to the same memory.
    __syncthreads();
  }
  return value;
}

template <int TEAM, class V> __device__ V sum_team(V value) {
  return fold_team<TEAM>(value, [](V a, V b) { return a + b; });
}
