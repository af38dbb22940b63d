// A block works on `lanes` groups of results at once. Its threads share each group's loads, and then fold their totals
// by halves. The loops over constants are unrolled, which keeps the totals in registers.
__shared__ T partial[256];
const I lane = threadIdx.x % lanes, part = threadIdx.x / lanes, parts = blockDim.x / lanes;
for (I first = blockIdx.x * lanes; first < groups; first += gridDim.x * lanes) {
  const I group = first + lane;
  T own[OUTPUTS * GROUP];
#pragma unroll
  for (int slot = 0; slot < OUTPUTS * GROUP; slot++) own[slot] = start;
  for (I load = blockIdx.y * parts + part; group < groups && load < loads; load += gridDim.y * parts) {
    read_terms(group * group_step + load * load_step, [&](int output, int item, T term) {
      T &total = own[output * GROUP + item % GROUP];
      total = fold(total, term);
    });
  }
#pragma unroll
  for (int slot = 0; slot < OUTPUTS * GROUP; slot++) {
    T total = own[slot];
    for (I half = parts / 2; half > 0; half /= 2) {
      partial[threadIdx.x] = total;
      __syncthreads();
      if (part < half) total = fold(total, partial[threadIdx.x + half * lanes]);
      __syncthreads();
    }
    const I result = (blockIdx.y * groups + group) * GROUP + slot % GROUP;
    if (part == 0 && group < groups) store(totals[slot / GROUP] + result, total);
  }
}
