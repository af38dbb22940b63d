/* What the headers of MXNet 1.6 declare, and those of 1.9.1 do not. */
#include "suite.h"

BETTER(a_shape_is_got_in_64_bits) {
  const int64_t *dims;
  int rank;
  OK(MXNDArrayGetShape64(array(SHAPE(2, 3), NULL), &rank, &dims));
  CHECK(rank == 2 && dims[0] == 2 && dims[1] == 3);
}

BETTER(shapes_are_inferred_in_64_bits) {
  const int64_t starts[] = {0, 2}, given[] = {5000000000, 3}, **dims[3];
  const int *ranks[3];
  size_t counts[3];
  int complete;
#define RESULTS \
  &counts[0], &ranks[0], &dims[0], &counts[1], &ranks[1], &dims[1], &counts[2], &ranks[2], &dims[2], &complete
  OK(MXSymbolInferShape64(dense_network(), 1, TEXTS("data"), starts, given, RESULTS));
  CHECK(complete && counts[1] == 1 && ranks[1][0] == 2 && dims[1][0][0] == 5000000000);
  OK(MXSymbolInferShape64(dense_network(), 0, NULL, starts, given, RESULTS));
  CHECK(!complete);
  OK(MXSymbolInferShapePartial64(dense_network(), 0, NULL, starts, given, RESULTS));
  CHECK(complete && counts[0] == 3 && ranks[0][0] == 0);
}
