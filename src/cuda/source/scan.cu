// The job is a piece of a row. Its running sum starts from `carry`, and takes TEAM elements at a time.
const I piece = job / inner % pieces, first = job / inner / pieces * len * inner + job % inner;
const I end = (piece + 1) * PIECE < len ? (piece + 1) * PIECE : len;
T carry = piece > 0 ? total_through(job - inner) : 0;
for (I step = piece * PIECE; step < end; step += TEAM) {
  const I own = step + member, at = first + (is_backwards ? len - 1 - own : own) * inner;
  // After each round, `total` is that of a group twice as wide, and `prefix` that of the group as far as this member.
  T prefix = own < end ? T(widen(input[at])) : 0, total = prefix;
  for (int mask = 1; mask < TEAM; mask *= 2) {
    const T other = exchanged(total, mask);
    prefix += member & mask ? other : 0;
    total += other;
  }
  if (!ONLY_TOTALS && own < end) store(output + at, carry + prefix);
  carry += total;
}
if (ONLY_TOTALS && member == 0) store(output + job, carry);
