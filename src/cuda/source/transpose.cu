// Columns are neighbours in the source, and rows in the target. The spare column keeps a column's elements in
// different banks of shared memory.
__shared__ T held[TILE][TILE + 1];
const I down = (rows + TILE - 1) / TILE, across = (columns + TILE - 1) / TILE;
const I lane = threadIdx.x % TILE;
for (I tile = blockIdx.x; tile < matrices * down * across; tile += gridDim.x) {
  const I matrix = tile / across / down, top = tile / across % down * TILE, left = tile % across * TILE;
  for (I row = threadIdx.x / TILE; row < TILE; row += blockDim.x / TILE) {
    if (top + row >= rows || left + lane >= columns) continue;
    held[row][lane] = source[matrix * matrices_in_source + (top + row) * rows_in_source + left + lane];
  }
  __syncthreads();
  for (I column = threadIdx.x / TILE; column < TILE; column += blockDim.x / TILE) {
    if (top + lane >= rows || left + column >= columns) continue;
    target[matrix * matrices_in_target + (left + column) * columns_in_target + top + lane] = held[lane][column];
  }
  __syncthreads();
}
