// Helpers for channels-last pooling. Axes 0 to 2 are depth, height and width.
const i64 inputs[] = {i64(input0), i64(input1), i64(input2)}, outputs[] = {i64(output0), i64(output1), i64(output2)};
const i64 sides[] = {i64(side0), i64(side1), i64(side2)}, strides[] = {i64(stride0), i64(stride1), i64(stride2)};
const i64 pads[] = {i64(pad0), i64(pad1), i64(pad2)};
struct Box { i64 from[3], to[3]; };
const auto least = [](i64 a, i64 b) { return a < b ? a : b; };
// Sets an element's pixel, and returns its image.
const auto locate = [&](I element, const i64 *size, i64 *pixel) {
  element /= channels;
  for (int axis = 2; axis >= 0; axis--) pixel[axis] = element % I(size[axis]), element /= I(size[axis]);
  return element;
};
// Visits the elements of one image and channel in a box, until `visit` returns true.
const auto for_box = [&](const Box &box, const i64 *size, I image, I channel, auto visit) {
  for (i64 z = box.from[0]; z < box.to[0]; z++)
    for (i64 y = box.from[1]; y < box.to[1]; y++)
      for (i64 x = box.from[2]; x < box.to[2]; x++)
        if (visit(I((((image * size[0] + z) * size[1] + y) * size[2] + x) * channels + channel))) return;
};
// Sets the inputs of an output pixel, and returns what their sum is divided by.
const auto window = [&](const i64 *pixel, Box &box) {
  i64 inside = 1, padded = 1;
  for (int axis = 0; axis < 3; axis++) {
    const i64 start = pixel[axis] * strides[axis] - pads[axis];
    box.from[axis] = start < 0 ? 0 : start;
    box.to[axis] = least(start + sides[axis], inputs[axis]);
    inside *= box.to[axis] > box.from[axis] ? box.to[axis] - box.from[axis] : 0;
    padded *= least(sides[axis], inputs[axis] + pads[axis] - start);
  }
  const i64 divisor = counts_padding ? padded : inside;
  return T(is_mean && divisor > 1 ? divisor : 1);
};
