// Helpers for channels-last pooling. Axes 0 to 2 are depth, height and width.
const S inputs[] = {S(input0), S(input1), S(input2)}, outputs[] = {S(output0), S(output1), S(output2)};
const S sides[] = {S(side0), S(side1), S(side2)}, strides[] = {S(stride0), S(stride1), S(stride2)};
const S pads[] = {S(pad0), S(pad1), S(pad2)};
struct Box { S from[3], to[3]; };
const auto least = [](S a, S b) { return a < b ? a : b; };
// Sets an element's pixel, and returns its image.
const auto locate = [&](I element, const S *size, S *pixel) {
  element /= channels;
  for (int axis = 2; axis >= 0; axis--) pixel[axis] = element % I(size[axis]), element /= I(size[axis]);
  return element;
};
// Visits the elements of one image and channel in a box, until `visit` returns true.
const auto for_box = [&](const Box &box, const S *size, I image, I channel, auto visit) {
  for (S z = box.from[0]; z < box.to[0]; z++)
    for (S y = box.from[1]; y < box.to[1]; y++)
      for (S x = box.from[2]; x < box.to[2]; x++)
        if (visit(I((((image * size[0] + z) * size[1] + y) * size[2] + x) * channels + channel))) return;
};
// Sets the inputs of an output pixel, and returns what their sum is divided by.
const auto window = [&](const S *pixel, Box &box) {
  T inside = 1, padded = 1;
  for (int axis = 0; axis < 3; axis++) {
    const S start = pixel[axis] * strides[axis] - pads[axis];
    box.from[axis] = start < 0 ? 0 : start;
    box.to[axis] = least(start + sides[axis], inputs[axis]);
    inside *= box.to[axis] > box.from[axis] ? box.to[axis] - box.from[axis] : 0;
    padded *= least(sides[axis], inputs[axis] + pads[axis] - start);
  }
  const T divisor = counts_padding ? padded : inside;
  return T(is_mean && divisor > 1 ? divisor : 1);
};
