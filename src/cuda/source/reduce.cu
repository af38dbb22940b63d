// A block works on `lanes` results at once. Its threads share each one's terms, and then fold their totals by halves.
__shared__ T partial[256];
const I lane = threadIdx.x % lanes, part = threadIdx.x / lanes, parts = blockDim.x / lanes;
for (I first = blockIdx.x * lanes; first < results; first += gridDim.x * lanes) {
  const I result = first + lane;
  T total = start;
  for (I at = blockIdx.y * parts + part; result < results && at < terms; at += gridDim.y * parts) {
    total = fold(total, term(result * terms + at));
  }
  for (I half = parts / 2; half > 0; half /= 2) {
    partial[threadIdx.x] = total;
    __syncthreads();
    if (part < half) total = fold(total, partial[threadIdx.x + half * lanes]);
    __syncthreads();
  }
  if (part == 0 && result < results) store(totals + blockIdx.y * results + result, total);
}
