"""Image files of every kind that MXNet reads, by name. Those that Pillow cannot write are put together here."""

import io
import struct
import zlib

import numpy as np
from pictures import encoded, picture
from PIL import Image

HEIGHT, WIDTH = 37, 45
PICTURE = picture(HEIGHT, WIDTH)
RGB = np.array(PICTURE)
RGBA = np.dstack([RGB, np.array(picture(HEIGHT, WIDTH, 1))[..., 0]])
# The low bytes differ from the high ones, which shows how a decoder rounds.
DEEP = RGBA.astype("uint16") << 8 | RGBA[::-1]
PALETTE = np.random.RandomState(0).randint(256, size=(256, 3)).astype("uint8")


def in_mode(mode):
    return Image.fromarray(RGBA).convert(mode) if "A" in mode.replace("LAB", "") else PICTURE.convert(mode)


def packed_rows(values, bits):
    """Each row of small numbers as bytes, with the first in the highest bits."""
    return np.packbits(np.unpackbits(values[..., None], axis=2)[..., -bits:].reshape(len(values), -1), axis=1)


def png_chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def with_chunks(png, *chunks):
    return png[:33] + b"".join(chunks) + png[33:]


def png(rows, bits, colour_type, *chunks):
    header = png_chunk(b"IHDR", struct.pack(">2I5B", WIDTH, HEIGHT, bits, colour_type, 0, 0, 0))
    pixels = png_chunk(b"IDAT", zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows)))
    return b"".join([b"\x89PNG\r\n\x1a\n", header, *chunks, pixels, png_chunk(b"IEND", b"")])


def pngs():
    srgb, palette = png_chunk(b"sRGB", b"\0"), png_chunk(b"PLTE", PALETTE.tobytes())
    primaries = png_chunk(b"cHRM", struct.pack(">8I", 31270, 32900, 64000, 33000, 21000, 71000, 15000, 6000))
    for mode in ["RGB", "RGBA", "L", "LA", "P", "1"]:
        yield mode, encoded(in_mode(mode))
        yield f"{mode} srgb", with_chunks(encoded(in_mode(mode)), srgb)
    for gamma in [45455, 55556, 100000, 97000, 220000]:
        yield f"gamma {gamma}", with_chunks(encoded(PICTURE), png_chunk(b"gAMA", struct.pack(">I", gamma)))
    yield "primaries", with_chunks(encoded(PICTURE), primaries)
    for colour_type, channels in {0: [0], 4: [0, 3], 2: [0, 1, 2], 6: [0, 1, 2, 3]}.items():
        yield f"16 bits, type {colour_type}", png(DEEP[..., channels].astype(">u2"), 16, colour_type)
    yield "16 bits srgb", png(DEEP[..., :3].astype(">u2"), 16, 2, srgb)
    for bits in [2, 4]:
        yield f"grey of {bits} bits", png(packed_rows(RGB[..., 0] >> 8 - bits, bits), bits, 0)
        yield f"palette of {bits} bits", png(packed_rows(RGB[..., 0] >> 8 - bits, bits), bits, 3, palette)
    yield "transparent palette", png(RGB[..., 0], 8, 3, palette, png_chunk(b"tRNS", bytes(range(200))))
    yield "transparent colour", png(RGB, 8, 2, png_chunk(b"tRNS", RGB[0, 0].astype(">u2").tobytes()))
    yield "short palette", png(RGB[..., 0], 8, 3, png_chunk(b"PLTE", PALETTE[:100].tobytes()))
    yield "damaged comment", with_chunks(encoded(PICTURE), png_chunk(b"tEXt", b"a\0b")[:-1] + b"?")
    yield "damaged profile", with_chunks(encoded(PICTURE), png_chunk(b"iCCP", b"icc\0\0nonsense"))
    yield "bytes after the end", encoded(PICTURE) + b"more"
    yield "animated", encoded(PICTURE, save_all=True, append_images=[picture(HEIGHT, WIDTH, 1)])


def bmp(pixels, bits, compression=0, table=b"", header_len=40, height=HEIGHT):
    if not isinstance(pixels, bytes):
        rows = [row.tobytes() for row in (pixels[::-1] if height > 0 else pixels)]
        pixels = b"".join(row + bytes(-len(row) % 4) for row in rows)
    if header_len == 12:
        header = struct.pack("<I4H", 12, WIDTH, height, 1, bits)
    else:
        header = struct.pack("<I2i2H2I", header_len, WIDTH, height, 1, bits, compression, len(pixels))
    header = header.ljust(header_len, b"\0") + table
    return b"BM" + struct.pack("<3I", 14 + len(header) + len(pixels), 0, 14 + len(header)) + header + pixels


def bmps():
    def table(bits):
        return np.pad(PALETTE[: 2**bits], [(0, 0), (0, 1)]).tobytes()

    for mode in ["RGB", "RGBA", "L", "P", "1"]:
        yield mode, encoded(in_mode(mode), "BMP")
    yield "4 bits", bmp(packed_rows(RGB[..., 0] >> 4, 4), 4, table=table(4))
    yield "top down", bmp(RGB, 24, height=-HEIGHT)
    yield "os2", bmp(RGB, 24, header_len=12)
    yield "os2 palette", bmp(RGB[..., 0], 8, table=PALETTE.tobytes(), header_len=12)
    for header_len in [52, 56, 64, 108, 124]:
        yield f"header of {header_len}", bmp(RGB, 24, header_len=header_len)
    yield "555", bmp(DEEP[..., 0], 16)
    yield "555 masks", bmp(DEEP[..., 0], 16, 3, struct.pack("<3I", 0x7C00, 0x3E0, 0x1F))
    yield "565 masks", bmp(DEEP[..., 0], 16, 3, struct.pack("<3I", 0xF800, 0x7E0, 0x1F))
    yield "32 bits masks", bmp(RGBA, 32, 3, struct.pack("<3I", 0xFF0000, 0xFF00, 0xFF))
    masks = struct.pack("<4I", 0xFF0000, 0xFF00, 0xFF, 0xFF000000)
    plain = bmp(RGBA, 32, 3, header_len=124)
    yield "alpha mask", plain[:54] + masks + plain[70:]
    runs = b"".join(bytes([20, row, 0, 4, 1, 2, 3, 4, WIDTH - 24, 255 - row, 0, 0]) for row in range(HEIGHT))
    yield "runs of 8 bits", bmp(runs + b"\0\1", 8, 1, table(8))
    yield "runs that skip", bmp(runs[:120] + b"\0\2\5\3\4\7\0\0" + runs[:48] + b"\0\1", 8, 1, table(8))
    runs = b"".join(bytes([20, row, 0, 4, 0x12, 0x34, WIDTH - 24, 255 - row, 0, 0]) for row in range(HEIGHT))
    yield "runs of 4 bits", bmp(runs + b"\0\1", 4, 2, table(4))


def compressed(pixels, compression):
    """The code of a compression, and the one strip that libtiff makes of the pixels with it."""
    data = encoded(Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels), "TIFF", compression=compression)
    tags = Image.open(io.BytesIO(data)).tag_v2
    return tags[259], data[tags[273][0] :][: tags[279][0]]


def tiff(pixels, photometric, order="<", is_planar=False, tile=None, bits=None, compression=None, **more):
    """`more` has further tags, as `t274=[3]`."""
    pixels = pixels.reshape(HEIGHT, WIDTH, -1)
    samples, depth = pixels.shape[2], bits or 8 * pixels.itemsize
    planes = np.split(pixels, samples, 2) if is_planar else [pixels]
    if tile:
        planes = [np.pad(plane, [(0, -HEIGHT % tile), (0, -WIDTH % tile), (0, 0)]) for plane in planes]
        corners = [(y, x) for y in range(0, HEIGHT, tile) for x in range(0, WIDTH, tile)]
        planes = [plane[y : y + tile, x : x + tile] for plane in planes for y, x in corners]
    stored = pixels.dtype.newbyteorder(order)
    parts = [(packed_rows(plane[..., 0], bits) if bits else plane.astype(stored)).tobytes() for plane in planes]
    code = 1
    if compression:
        [code, *_], parts = zip(*[compressed(plane > 0 if bits == 1 else plane, compression) for plane in planes])
    starts, lens = 8 + np.cumsum([0, *map(len, parts[:-1])]), list(map(len, parts))
    tags = {256: [WIDTH], 257: [HEIGHT], 258: [depth] * samples, 259: [code], 262: [photometric], 277: [samples]}
    tags |= {284: [1 + is_planar], 339: [{"u": 1, "i": 2, "f": 3}[pixels.dtype.kind]] * samples}
    tags |= {322: [tile], 323: [tile], 324: starts, 325: lens} if tile else {273: starts, 278: [HEIGHT], 279: lens}
    tags |= {int(name[1:]): values for name, values in more.items()}
    body, entries = b"".join(parts), b""
    for tag, values in sorted(tags.items()):
        value = struct.pack(f"{order}{len(values)}H", *values).ljust(4, b"\0")
        if len(value) > 4:
            value, body = struct.pack(f"{order}I", 8 + len(body)), body + value
        entries += struct.pack(f"{order}2HI", tag, 3, len(values)) + value
    start = {"<": b"II", ">": b"MM"}[order] + struct.pack(f"{order}HI", 42, 8 + len(body))
    return start + body + struct.pack(f"{order}H", len(tags)) + entries + bytes(4)


def tiffs():
    for mode in ["RGB", "RGBA", "L", "LA", "P", "1", "CMYK", "YCbCr"]:
        yield mode, encoded(in_mode(mode), "TIFF")
    for compression in ["tiff_lzw", "packbits"]:
        for mode in ["RGB", "L"]:
            yield f"{mode} {compression}", encoded(in_mode(mode), "TIFF", compression=compression)
    for compression in ["group3", "group4", "tiff_ccitt"]:
        yield compression, encoded(in_mode("1"), "TIFF", compression=compression)
    for name, tags in {
        "in two dimensions": {292: 1},
        "with filled rows": {292: 4},
        "from the lowest bit": {266: 2},
    }.items():
        yield f"fax {name}", encoded(in_mode("1"), "TIFF", compression="group3", tiffinfo=tags, strip_size=60)
    yield "predictor", encoded(PICTURE, "TIFF", compression="tiff_lzw", tiffinfo={317: 2})
    yield "strips", encoded(PICTURE, "TIFF", compression="tiff_lzw", strip_size=1000)
    yield "pages", encoded(PICTURE, "TIFF", save_all=True, append_images=[picture(5, 5)])
    yield "big endian", tiff(RGB, 2, ">")
    yield "planes", tiff(RGB, 2, is_planar=True)
    yield "tiles", tiff(RGB, 2, tile=16)
    for compression in [None, "tiff_lzw", "packbits"]:
        yield f"tiles in planes {compression}", tiff(RGB, 2, ">", is_planar=True, tile=16, compression=compression)
    for side in [16, 32, 48]:
        yield f"lzw tiles of {side}", tiff(RGB, 2, tile=side, compression="tiff_lzw")
    yield "tiles of 16 bits", tiff(DEEP[..., :3], 2, is_planar=True, tile=16)
    yield "tiles of 1 bit", tiff(RGB[..., 0] >> 7, 0, tile=16, bits=1)
    yield "fax in tiles", tiff(RGB[..., 0] >> 7, 0, tile=16, bits=1, compression="group4")
    yield "white is zero", tiff(RGB[..., 0], 0)
    yield "white is zero, 1 bit", tiff(RGB[..., 0] >> 7, 0, bits=1)
    yield "4 bits", tiff(RGB[..., 0] >> 4, 1, bits=4)
    yield "palette of 4 bits", tiff(RGB[..., 0] >> 4, 3, bits=4, t320=PALETTE[:16].T.ravel().astype(int) * 257)
    yield "palette of bytes", tiff(RGB[..., 0], 3, t320=PALETTE.T.ravel())
    for meaning in range(3):
        yield f"extra sample {meaning}", tiff(RGBA, 2, t338=[meaning])
    yield "fourth sample", tiff(RGBA, 2)
    for order in "<>":
        yield f"16 bits grey {order}", tiff(DEEP[..., 0], 1, order)
    yield "16 bits", tiff(DEEP[..., :3], 2)
    yield "16 bits alpha", tiff(DEEP, 2, t338=[2])
    yield "16 bits signed", tiff(DEEP[..., 0].view("int16"), 1)
    for orientation in range(2, 9):
        yield f"orientation {orientation}", tiff(RGB, 2, t274=[orientation])
    yield "lab", tiff(RGB, 8)


def jpegs():
    for mode in ["RGB", "L", "CMYK"]:
        yield mode, encoded(in_mode(mode), "JPEG")
    plain, progressive = encoded(PICTURE, "JPEG", subsampling=0), encoded(PICTURE, "JPEG", progressive=True)
    frame, scan = plain.index(b"\xff\xc0"), plain.index(b"\xff\xda")
    yield "full chroma", plain
    yield "half chroma", encoded(PICTURE, "JPEG", subsampling=1)
    yield "progressive", progressive
    yield "zeros for the end marker", plain[:-2] + bytes(64)
    yield "progressive without its last scan", progressive[: progressive.rindex(b"\xff\xda")] + b"\xff\xd9"
    yield "bytes after the end", plain + b"\xff\xda more"
    yield "bytes before the end", plain[:-2] + b"stray bytes" + plain[-2:]
    yield "bytes before the frame", plain[:frame] + b"stray bytes" + plain[frame:]
    yield "bytes before the scan", plain[:scan] + b"\0\0\xff\xff" + plain[scan:]
    yield "no tables", plain[: plain.index(b"\xff\xc4")] + plain[scan:]
    yield "damaged exif", plain[:2] + b"\xff\xe1\0\x10Exif\0\0II*\0\xff\xff\0\0" + plain[20:]
    yield "cut before its end marker", plain[:-200] + b"\xff\xd9"


FILES = {f"{kind.__name__[:-1]}: {name}": data for kind in [pngs, bmps, tiffs, jpegs] for name, data in kind()}
