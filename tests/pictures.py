"""Images and record files for the tests of data input."""

import io

import mxnet as mx
import numpy as np
from PIL import Image


def picture(height, width, seed=0):
    """Smooth colours, on which JPEG decoders agree."""
    coarse = np.random.RandomState(seed).randint(256, size=(3, 4, 3)).astype("uint8")
    return Image.fromarray(coarse).resize((width, height), Image.BICUBIC)


def encoded(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def turned(orientation, keeps_jfif):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = encoded(picture(16, 24), "JPEG", exif=exif, subsampling=0)
    return data if keeps_jfif else data[:2] + data[20:]


def write_records(folder, images, label=float):
    """Returns the paths of the records and of their index."""
    paths = str(folder / "data.rec"), str(folder / "data.idx")
    writer = mx.recordio.MXIndexedRecordIO(paths[1], paths[0], "w")
    for index, image in enumerate(images):
        writer.write_idx(index, mx.recordio.pack(mx.recordio.IRHeader(0, label(index), index, 0), image))
    writer.close()
    return paths


def epochs(kind, options, count=1):
    """The data, label and padding of each batch."""
    iterator, batches = getattr(mx.io, kind)(**options), []
    for _ in range(count):
        batches += [(batch.data[0].asnumpy(), batch.label[0].asnumpy(), batch.pad) for batch in iterator]
        iterator.reset()
    return batches


def assert_close(ours, theirs, most=0):
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    assert np.abs(ours.astype("float64") - theirs).max() <= most


def assert_same_batches(original, kind, options, most=0, count=1):
    ours, theirs = epochs(kind, options, count), original(epochs, kind, options, count)
    assert [batch[2] for batch in ours] == [batch[2] for batch in theirs]
    for (data, label, _), (their_data, their_label, _) in zip(ours, theirs):
        assert_close(data, their_data, most)
        assert_close(label, their_label, 1e-6)
