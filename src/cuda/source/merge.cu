// One pass of a stable merge sort of positions: each finds its rank in the run of `width` beside its own.
const I at = i % len, own = at / width * width, other = (at / width ^ 1) * width;
const I end = other + width < len ? other + width : len;
const auto key = [&](I place) { return T(widen(values[i - at + from[i - at + place]])); };
I low = other, high = end;
while (low < high) {
  const I middle = (low + high) / 2;
  if (other < own ? !precedes(key(at), key(middle)) : precedes(key(middle), key(at))) low = middle + 1;
  else high = middle;
}
to[i - at + (own < other ? own : other) + (at - own) + (low - other)] = from[i];
