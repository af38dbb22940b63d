// Finds the first `wanted` positions of the row's order, one in each round. Each member offers the best that it has
// left, so only the last round's winner has to look again.
struct Entry { T value; I at; };
const Entry none = {0, len};
const auto comes_first = [&](Entry a, Entry b) {
  if (a.at == len || b.at == len) return a.at < b.at;
  return precedes(a.value, b.value) || (!precedes(b.value, a.value) && a.at < b.at);
};
const auto best_after = [&](Entry taken) {
  Entry best = none;
  read_row([&](I at, T value) {
    const Entry entry = {value, at};
    if (comes_first(entry, best) && (taken.at == len || comes_first(taken, entry))) best = entry;
  });
  return best;
};
Entry offer = best_after(none);
const I first_result = job / inner * wanted * inner + job % inner;
for (I round = 0; round < wanted; round++) {
  const Entry winner = fold_team<TEAM>(offer, [&](Entry a, Entry b) { return comes_first(a, b) ? a : b; });
  if (winner.at != offer.at) continue;
  positions[first_result + round * inner] = winner.at;
  if (round + 1 < wanted) offer = best_after(winner);
}
