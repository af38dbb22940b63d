// Element `i` is one bin of one channel of a region. `for_terms` gives each pixel that its value is a weighted sum of.
const I bins = bin_rows * bin_columns, bin = i % bins, channel = i / bins % channels;
const auto *const region = regions + i / bins / channels * 5;
const T image = trunc(T(widen(region[0])));
const I plane = is_sensitive ? (I(image) * channels + channel) * bins + bin : I(image) * channels + channel;

struct Side { T first, size; int samples; };
const auto side_of = [&](T start, T end, I count) {
  const T shift = is_aligned ? 0.5 : 0, first = start * scale - shift, extent = end * scale - shift - first;
  const T size = (is_aligned || extent > 1 ? extent : 1) / T(count);
  const T samples = fixed_samples > 0 ? T(fixed_samples) : size > 1 ? ceil(size) : 1;
  return Side{first, size, samples < most_samples ? int(samples) : int(most_samples)};
};
// Calls `visit(pixel, weight)` along one axis, for the neighbours of each sample that is at most a pixel outside.
const auto for_samples = [](Side side, I bin, I len, auto visit) {
  for (int sample = 0; sample < side.samples; sample++) {
    T place = side.first + side.size * (bin + (sample + T(0.5)) / side.samples);
    if (len == 0 || !(place >= -1 && place <= len)) continue;
    place = place < 0 ? 0 : place;
    const I pixel = I(place) < len ? I(place) : len - 1;
    const T fraction = pixel + 1 < len ? place - pixel : 0;
    visit(pixel, (1 - fraction) / side.samples);
    if (fraction > 0) visit(pixel + 1, fraction / side.samples);
  }
};
const auto for_terms = [&](auto visit) {
  // A negative image marks a row as padding.
  if (!(image >= 0 && image < batch)) return;
  const Side down = side_of(widen(region[2]), widen(region[4]), bin_rows);
  const Side across = side_of(widen(region[1]), widen(region[3]), bin_columns);
  for_samples(down, bin / bin_columns, height, [&](I row, T row_weight) {
    for_samples(across, bin % bin_columns, width, [&](I column, T column_weight) {
      visit((plane * height + row) * width + column, row_weight * column_weight);
    });
  });
};
