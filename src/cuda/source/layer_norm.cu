// The first mean is rough. The distances from it are small even for data far from 0, and their own mean corrects it.
const T share = 1 / T(len);
T rough = 0;
read_row([&](I, T value) { rough += value * share; });
rough = sum_team<TEAM>(rough);

T distances = 0, squares = 0;
read_row([&](I, T value) {
  distances += value - rough;
  squares += (value - rough) * (value - rough) * share;
});
const T correction = sum_team<TEAM>(distances) * share;
const T variance = sum_team<TEAM>(squares) - correction * correction;
const T deviation = sqrt((variance < 0 ? 0 : variance) + eps);

if (member == 0) {
  // An infinite mean has no correction.
  store(means + job, correction == correction ? rough + correction : rough);
  store(deviations + job, deviation);
}
write_row(y, [&](I at, T value) {
  return (value - rough - correction) / deviation * T(widen(gamma[at])) + T(widen(beta[at]));
});
