"""Decoding and resizing, and the iterators over image records."""

import mxnet as mx
import numpy as np
import pytest
from image_files import FILES, PICTURE, RGB
from pictures import assert_close, assert_same_batches, encoded, epochs, picture, turned, write_records


def decode(data, flag=1, to_rgb=True):
    return mx.image.imdecode(data, flag=flag, to_rgb=to_rgb).asnumpy()


def resize(pixels, width, height, interp):
    return mx.image.imresize(mx.nd.array(pixels, dtype=pixels.dtype), width, height, interp).asnumpy()


@pytest.mark.parametrize("name", FILES)
def test_decoding(original, name):
    data = FILES[name]
    most = 4 if name.startswith("jpeg") else int(name.startswith("png: 16") or name == "tiff: YCbCr")
    for choice in [(1, True), (1, False), (0, True)]:
        assert_close(decode(data, *choice), original(decode, data, *choice), most)


def test_four_channels_are_the_originals(original, tmp_path):
    names = ["bmp: RGBA", "bmp: 32 bits masks", "bmp: alpha mask", "tiff: RGBA", "tiff: CMYK", "tiff: fourth sample"]
    names += ["png: RGBA", "png: LA", "png: transparent palette", "png: transparent colour"]
    path, _ = write_records(tmp_path, [FILES[name] for name in names])
    assert_same_batches(original, "ImageRecordIter", {"path_imgrec": path, "data_shape": (4, 37, 45), "batch_size": 5})


def test_a_damaged_tiled_tiff_fails_cleanly():
    data, rng = FILES["tiff: tiles in planes tiff_lzw"], np.random.RandomState(0)
    for _ in range(300):
        damaged = bytearray(data)
        damaged[-1 - rng.randint(270)] = rng.choice([0, 1, rng.randint(256)])
        try:
            decode(bytes(damaged))
        except mx.MXNetError as error:
            assert "internal error" not in str(error)


def test_no_interpolation_means_the_linear_one():
    image = mx.nd.array(RGB, dtype="uint8")
    crop = mx.gluon.data.vision.transforms.CropResize(1, 2, 30, 20, size=(9, 7))
    assert_close(crop(image).asnumpy(), resize(RGB[2:22, 1:31], 9, 7, 1))
    assert_close(resize(RGB, 9, 7, None), resize(RGB, 9, 7, 1))


def test_the_features_say_that_images_and_factorisations_work(original):
    assert enabled_features() == original(enabled_features) == [True, True]


def enabled_features():
    return [mx.runtime.Features().is_enabled(name) for name in ["OPENCV", "LAPACK"]]


def test_a_deflated_tiff():
    assert_close(decode(encoded(PICTURE, "TIFF", compression="tiff_adobe_deflate")), RGB)


def test_a_jpeg_that_is_cut_short_gives_the_rows_that_it_has():
    data = FILES["jpeg: full chroma"]
    assert_close(decode(data[:-2]), decode(data))
    assert_close(decode(data[:-200])[:16], decode(data)[:16])
    assert (decode(data[:-200])[-1] == 128).all()


@pytest.mark.parametrize("keeps_jfif", [False, True])
def test_exif_orientation(original, keeps_jfif):
    for data in [turned(orientation, keeps_jfif) for orientation in range(1, 9)]:
        for flag in [1, 129]:
            assert_close(decode(data, flag), original(decode, data, flag), 4)


@pytest.mark.parametrize("kind", ["PNG", "BMP", "JPEG", "TIFF"])
def test_damaged_images_fail_cleanly(kind):
    data, rng = encoded(picture(48, 61), kind), np.random.RandomState(0)
    for length in [1, 10, 30, 200 if kind == "JPEG" else len(data) * 3 // 4]:
        with pytest.raises(mx.MXNetError, match="cannot decode"):
            decode(data[:length])
    for _ in range(200):
        damaged = bytearray(data)
        damaged[rng.randint(min(700, len(data)) if kind == "JPEG" else 140 if kind == "TIFF" else 54)] = rng.randint(
            256
        )
        try:
            decode(bytes(damaged))
        except mx.MXNetError as error:
            assert "internal error" not in str(error)


def test_imread_reads_at_once_and_names_the_file(tmp_path):
    path = tmp_path / "a.png"
    path.write_bytes(encoded(picture(5, 7)))
    image = mx.image.imread(str(path))
    path.write_bytes(b"<html>")
    assert_close(image.asnumpy(), np.array(picture(5, 7)))
    with pytest.raises(mx.MXNetError, match="a.png.*<html>"):
        mx.image.imread(str(path))


@pytest.mark.parametrize("interp", range(6))
def test_resizing_bytes(original, interp):
    pixels = np.random.RandomState(0).randint(256, size=(60, 90, 3)).astype("uint8")
    for size in [(45, 30), (31, 23), (7, 3), (224, 100), (50, 77)]:
        assert_close(resize(pixels, *size, interp), original(resize, pixels, *size, interp), int(interp > 1))


def bordered(kind):
    return mx.image.copyMakeBorder(mx.nd.array(RGB, dtype="uint8"), 1, 2, 3, 4, type=kind, values=(7, 8, 9)).asnumpy()


def test_flags_that_opencv_ignores(original):
    for kind in range(16, 21):
        assert_close(bordered(kind), original(bordered, kind))
    assert_close(resize(RGB, 45, 37, 9), RGB)
    with pytest.raises(mx.MXNetError, match="interpolation must be"):
        resize(RGB, 44, 37, 9)


@pytest.mark.parametrize(
    "grow",
    [
        lambda image: mx.image.imresize(image, 20000, 20000),
        lambda image: mx.nd.image.resize(image, size=20000),
        lambda image: mx.image.copyMakeBorder(image, 20000, 0, 20000, 0),
    ],
)
def test_no_operator_grows_an_image_past_the_limit(grow):
    with pytest.raises(mx.MXNetError, match="268435456 pixels"):
        grow(mx.nd.ones((2, 2, 1), dtype="uint8"))


def options_for(folder, label=float, count=10, **more):
    images = [encoded(picture(30 + 3 * index % 20, 44 - index % 20, index)) for index in range(count)]
    path, _ = write_records(folder, images, label)
    return {"path_imgrec": path, "data_shape": (3, 20, 24), "batch_size": 4, "preprocess_threads": 1, **more}


MOMENTS = {"mean_r": 100, "mean_g": 110.4, "mean_b": 120, "std_r": 2, "std_g": 3, "std_b": 4, "scale": 0.5}


@pytest.mark.parametrize(
    ("kind", "more", "most"),
    [
        *[(f"ImageRecord{kind}", {"resize": 27}, 0) for kind in ["Iter", "Iter_v1", "UInt8Iter", "UInt8Iter_v1"]],
        *[(f"ImageRecord{kind}", {"mirror": True, **MOMENTS}, 1e-4) for kind in ["Iter", "Iter_v1", "Int8Iter"]],
        ("ImageRecordIter", {"dtype": "uint8", "data_shape": (3, 50, 64)}, 0),
        ("ImageRecordIter", {"data_shape": (1, 20, 24)}, 1),
        ("ImageRecordIter", {"resize": 24, "pad": 3, "fill_value": 9, "data_shape": (3, 30, 30)}, 0),
        ("ImageRecordIter", {"resize": 33, "min_crop_size": 28, "max_crop_size": 28, "inter_method": 9}, 1),
        *[("ImageRecordIter", {"rotate": 30, "inter_method": mode}, 4) for mode in [1, 2, 4]],
        ("ImageRecordIter", {"min_random_scale": 0.8, "max_random_scale": 0.8, "rotate_list": "90"}, 6),
        ("ImageRecordIter", {"aug_seq": "aug_default,aug_default", "pad": 2, "resize": 27}, 0),
        ("ImageRecordIter", {"inter_method": 7}, 0),
        ("ImageRecordIter", {"rotate_list": "90.5"}, 6),
        *[("ImageRecordIter", {"num_parts": 2, "part_index": part, "batch_size": 1}, 0) for part in range(2)],
    ],
    ids=str,
)
def test_image_records(original, tmp_path, kind, more, most):
    assert_same_batches(original, kind, options_for(tmp_path, **more), most, count=2)


@pytest.mark.parametrize("kind", ["ImageRecordIter", "ImageRecordIter_v1", "ImageDetRecordIter"])
def test_exif_orientation_in_records(original, tmp_path, kind):
    label = boxes if "Det" in kind else float
    path, _ = write_records(tmp_path, [turned(3, False), turned(3, True)], label)
    assert_same_batches(original, kind, {"path_imgrec": path, "data_shape": (3, 16, 24), "batch_size": 2}, 4)


def test_a_mean_image_and_a_list_of_labels(original, tmp_path):
    (tmp_path / "list").write_text("".join(f"{index}\t{index + 1}\t0.5\ta.png\n" for index in range(10)))
    more = {"mean_img": str(tmp_path / "mean"), "path_imglist": str(tmp_path / "list"), "label_width": 2}
    options = options_for(tmp_path, batch_size=10, **more)
    assert_same_batches(original, "ImageRecordIter", options, 1e-4)
    assert np.abs(epochs("ImageRecordIter", options)[0][0].mean(0)).max() < 1e-3


@pytest.mark.parametrize("is_indexed", [False, True])
def test_shuffled_parts_hold_every_record_once(tmp_path, is_indexed):
    index = str(tmp_path / "data.idx") if is_indexed else ""
    options = options_for(tmp_path, count=40, batch_size=1, shuffle=True, num_parts=3, path_imgidx=index)
    parts = [epochs("ImageRecordIter", {**options, "part_index": part}, 2) for part in range(3)]
    labels = [np.concatenate([batch[1] for batch in part]).reshape(2, -1) for part in parts]
    first, second = np.concatenate(labels, 1).tolist()
    assert sorted(first) == sorted(second) == list(range(40)) and sorted(first) != first != second


@pytest.mark.parametrize(
    "more",
    [
        {"random_resized_crop": True, "min_random_area": 0.3, "min_aspect_ratio": 0.75, "max_aspect_ratio": 1.33},
        *[{name: True} for name in ["rand_crop", "rand_mirror"]],
        *[{name: 0.4} for name in ["brightness", "contrast", "saturation", "pca_noise", "max_aspect_ratio"]],
        *[{name: 0.4} for name in ["max_shear_ratio", "max_random_contrast"]],
        *[{name: 30} for name in ["random_h", "random_s", "random_l", "max_rotate_angle", "max_random_illumination"]],
    ],
    ids=str,
)
def test_random_augmenting_is_as_strong_as_the_originals_and_repeats(original, tmp_path, more):
    plain = options_for(tmp_path, count=300, batch_size=300)
    options, unchanged = {**plain, **more}, epochs("ImageRecordIter", plain)[0][0]
    ours, theirs = epochs("ImageRecordIter", options)[0][0], original(epochs, "ImageRecordIter", options)[0][0]
    assert np.abs(ours - unchanged).mean() == pytest.approx(np.abs(theirs - unchanged).mean(), rel=0.25)
    assert_close(ours, epochs("ImageRecordIter", {**options, "preprocess_threads": 3})[0][0])


def test_bad_records_are_named(tmp_path):
    path, _ = write_records(tmp_path, [encoded(picture(8, 8)), b"<html>"])
    options = {"path_imgrec": path, "data_shape": (3, 8, 8), "batch_size": 1}
    with pytest.raises(mx.MXNetError, match=r"data.rec, record at byte \d+: id 1: cannot decode"):
        epochs("ImageRecordIter", options)
    (tmp_path / "data.rec").write_bytes((tmp_path / "data.rec").read_bytes()[:-9])
    with pytest.raises(mx.MXNetError, match="data.rec.*ends early"):
        epochs("ImageRecordIter", options)


def boxes(index):
    return [2, 5] + [index, 0.1, 0.25, 0.6, 0.75] * (1 + index % 3)


@pytest.mark.parametrize("more", [{}, MOMENTS, {"rand_mirror_prob": 1, "label_pad_width": 20, "resize": 26}], ids=str)
def test_detection_records(original, tmp_path, more):
    assert_same_batches(original, "ImageDetRecordIter", options_for(tmp_path, boxes, **more), 1e-4)


def test_other_sequences_of_augmenters(original, tmp_path):
    for sequence in ["aug_default", "det_aug_default,det_aug_default", "aug_default,det_aug_default"]:
        options = options_for(tmp_path, boxes, aug_seq=sequence, rand_mirror_prob=1)
        assert_same_batches(original, "ImageDetRecordIter", options)
    options = options_for(tmp_path, lambda _: boxes(0), aug_seq="det_aug_default", label_width=7, rand_mirror_prob=1)
    assert_same_batches(original, "ImageRecordIter", options)
    with pytest.raises(mx.MXNetError, match="exceeds data_shape"):
        epochs("ImageRecordIter", {**options, "aug_seq": ""})
    write_records(tmp_path, [encoded(picture(20, 24))] * 4, lambda _: boxes(0))
    assert_same_batches(original, "ImageRecordIter", {**options, "aug_seq": ""})


def test_paths_of_records_take_a_cache_and_a_pattern(original, tmp_path):
    options = options_for(tmp_path)
    for path in [f"{tmp_path}/data.rec#{tmp_path}/cache", f"{tmp_path}/d.*rec?unused=1"]:
        assert_same_batches(original, "ImageRecordIter", {**options, "path_imgrec": path})


def test_one_index_may_span_several_files(tmp_path):
    options = options_for(tmp_path, batch_size=10, path_imgidx=str(tmp_path / "data.idx"))
    [(whole, _, _)] = epochs("ImageRecordIter", options)
    records, border = (tmp_path / "data.rec").read_bytes(), int((tmp_path / "data.idx").read_text().split()[7])
    (tmp_path / "part-0").write_bytes(records[:border])
    (tmp_path / "part-1").write_bytes(records[border:])
    assert_close(epochs("ImageRecordIter", {**options, "path_imgrec": f"{tmp_path}/part-.*"})[0][0], whole)


@pytest.mark.parametrize("resize_mode", ["force", "fit"])
def test_boxes_follow_their_objects(tmp_path, resize_mode):
    pixels = picture(80, 100).point(lambda _: 0)
    pixels.paste((255, 255, 255), (10, 20, 60, 60))
    path, _ = write_records(tmp_path, [encoded(pixels)] * 40, lambda _: boxes(0))
    chances = {f"rand_{name}_prob": 0.7 for name in ["crop", "pad", "mirror"]}
    more = {"max_pad_scale": 2, "fill_value": 0, "min_crop_scales": 0.3, "min_crop_overlaps": 0.1, **chances}
    options = {"path_imgrec": path, "data_shape": (3, 64, 64), "batch_size": 40, "resize_mode": resize_mode}
    [(images, labels, _)] = epochs("ImageDetRecordIter", {**options, **more})
    for image, label in zip(images, labels):
        rows, columns = np.nonzero(image[0] > 127)
        seen = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
        np.testing.assert_allclose(label[7:11] * label[[2, 1, 2, 1]], seen, atol=3)
    assert len({tuple(label) for label in labels}) > 20


def test_shuffled_chunks_of_several_files_hold_every_record_once(tmp_path):
    large = encoded(picture(300, 400), "BMP")
    paths = []
    for first in [0, 10]:
        (tmp_path / str(first)).mkdir()
        paths.append(write_records(tmp_path / str(first), [large] * 10, lambda index, first=first: first + index)[0])
    options = {"path_imgrec": ";".join(paths), "data_shape": (3, 8, 8), "batch_size": 20, "shuffle_chunk_size": 1}
    [(_, labels, pad)] = epochs("ImageRecordIter", options)
    assert pad == 0 and labels.tolist() != sorted(labels) == list(range(20))
