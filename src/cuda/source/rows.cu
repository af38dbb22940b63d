// The job is a row of `len` elements, `inner` apart. Each member has every TEAM-th pack of WIDTH of them.
const I first = job / inner * len * inner + job % inner;
// Calls `visit(position, value)` for this member's elements of x.
const auto read_row = [&](auto visit) {
  for (I at = member * WIDTH; at < len; at += TEAM * WIDTH) {
    const auto pack = load_pack<WIDTH>(x + first + at * inner);
    for (int lane = 0; lane < WIDTH; lane++) visit(at + lane, T(widen(pack.items[lane])));
  }
};
// Sets this member's elements of `target` to `result(position, value)`.
const auto write_row = [&](auto *target, auto result) {
  for (I at = member * WIDTH; at < len; at += TEAM * WIDTH) {
    const auto pack = load_pack<WIDTH>(x + first + at * inner);
    decltype(load_pack<WIDTH>(target)) results;
    for (int lane = 0; lane < WIDTH; lane++) store(results.items + lane, result(at + lane, T(widen(pack.items[lane]))));
    store_pack(target + first + at * inner, results);
  }
};
