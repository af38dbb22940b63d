// Only the first `counted` positions of the row take part.
T peak = -UNBOUNDED;
const auto greater = [](T a, T b) { return a > b || a != a ? a : b; };
read_row([&](I at, T value) { peak = at < counted ? greater(peak, value * sign) : peak; });
peak = fold_team<TEAM>(peak, greater);

// The peak goes before the scale, which could make the scores overflow.
const auto shifted = [&](T value) { return (value * sign - peak) * magnitude; };
T total = 0;
read_row([&](I at, T value) { total += at < counted ? exp(shifted(value)) : T(0); });
total = sum_team<TEAM>(total);

const T logarithm = log(total);
write_row(y, [&](I at, T value) {
  if (at >= counted) return T(0);
  return IS_LOG ? shifted(value) - logarithm : exp(shifted(value)) / total;
});
