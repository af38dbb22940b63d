// The job is a list of boxes. The team takes them best first, and each survivor drops the worse ones that it overlaps.
const I list = job * count;
I valid = 0;
for (I at = member; at < count; at += TEAM) valid += scores[list + at] > -UNBOUNDED;
valid = sum_team<TEAM>(valid);
valid = valid < most ? valid : most;

const auto box_at = [&](I rank) { return list + I(order[list + rank]); };
const auto larger = [](T a, T b) { return a > b ? a : b; };
const auto smaller = [](T a, T b) { return a < b ? a : b; };
const auto area = [&](T left, T top, T right, T bottom) { return larger(right - left, 0) * larger(bottom - top, 0); };
const auto overlap = [&](const T *a, const T *b) {
  const T shared = area(larger(a[0], b[0]), larger(a[1], b[1]), smaller(a[2], b[2]), smaller(a[3], b[3]));
  return shared > 0 ? shared / (area(a[0], a[1], a[2], a[3]) + area(b[0], b[1], b[2], b[3]) - shared) : 0;
};

I kept = 0;
for (I best = 0; best < valid; best++) {
  // All members see the same here, since a barrier follows every write, and later writes are to worse boxes.
  if (is_dropped[list + best]) continue;
  const I survivor = box_at(best);
  for (I worse = best + 1 + member; worse < valid; worse += TEAM) {
    if (is_dropped[list + worse] || classes[box_at(worse)] != classes[survivor]) continue;
    if (overlap(corners + 4 * survivor, corners + 4 * box_at(worse)) > threshold) is_dropped[list + worse] = 1;
  }
  if (member == 0) store(survivors + list + kept, survivor - list);
  kept++;
  __syncthreads();
}
for (I at = kept + member; at < count; at += TEAM) store(survivors + list + at, -1);
