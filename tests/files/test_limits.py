"""Absurd claims and large data, each in a process with little memory and CPU time."""

import io
import json
import os
import struct
import subprocess
import sys
import zipfile
import zlib

import h5py
import numpy as np
import pytest
import tifffile

from files.writers import CUBE, envi, mat_5, mat_73, picture, tiff
from hsface.io import load_dataset, storage

MEMORY = 2**28
CAPS = f"""
import json, resource, sys
resource.setrlimit(resource.RLIMIT_DATA, ({MEMORY}, {MEMORY}))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
from hsface.io import load_dataset, read_cube
"""
READ_EACH = """
def outcome(path):
    try:
        return f"read {read_cube(path).data.shape}"
    except ValueError as error:
        return str(error)
print(json.dumps([outcome(path) for path in sys.argv[1:]]))
"""


def capped(code, *arguments):
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-c", CAPS + code, *map(str, arguments)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)


def deflated(start, mebibytes):
    """A zlib stream of `start` and many zeros, made by repeating one block. It never ends."""
    packer = zlib.compressobj(9)
    head = packer.compress(start) + packer.flush(zlib.Z_FULL_FLUSH)
    return head + (packer.compress(bytes(2**20)) + packer.flush(zlib.Z_FULL_FLUSH)) * mebibytes


def npy_header(shape):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        file, {"shape": shape, "fortran_order": False, "descr": "|u1"}
    )
    return file.getvalue()


def npz(path):
    with (
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive,
        archive.open("x.npy", "w") as file,
    ):
        file.write(npy_header((300, 1024, 1024)))
        for _ in range(300):
            file.write(bytes(2**20))


def mat(path, shape=(1024, 1024, 1024)):
    size = 2**30
    matrix = struct.pack("<4I", 6, 8, 9, 0) + struct.pack("<6I", 5, 12, *shape, 0)
    matrix += struct.pack("<HH4s", 1, 1, b"x") + struct.pack("<2I", 2, size)
    stream = deflated(struct.pack("<2I", 14, len(matrix) + size) + matrix, 1024)
    header = mat_5(path).read_bytes()[:128]
    path.write_bytes(header + struct.pack("<2I", 15, len(stream)) + stream)


def hdf5(path, shape=(10**4, 10**4, 10**4), **options):
    with h5py.File(mat_73(path), "r+") as file:
        file.create_dataset("x", shape, "u1", **options)


def png(path, side):
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = chunk(b"IHDR", struct.pack(">2I5B", side, side, 8, 0, 0, 0, 0))
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", deflated(b"", 170)))


def retagged(path, tile=None, **tags):
    with tifffile.TiffFile(
        tiff(path, planes="contig", compression="zlib", tile=tile), mode="r+"
    ) as file:
        for name, value in tags.items():
            file.pages[0].tags[name].overwrite(value)


def long_strip(path):
    options = {"shape": (4, 4), "dtype": "u1", "compression": "zlib"}
    tifffile.imwrite(path, iter([deflated(b"", 1024)]), **options)


def flat_bands(path):
    first = picture(path / "band_0.png", np.zeros((4000, 4000), np.uint8))
    for number in range(1, 1000):
        os.link(first, path / f"band_{number}.png")


def unknown_type(path):
    data = bytearray(mat_5(path, x=CUBE).read_bytes())
    data[184] = 200
    path.write_bytes(data)


def in_struct(path, tag, value):
    """A struct whose one field has a word overwritten, counted from the end of the file."""
    data = bytearray(mat_5(path, scan={"x": np.ones((2, 2, 2))}).read_bytes())
    struct.pack_into("<I", data, len(data) + tag, value)
    path.write_bytes(data)


def struct_of_zeros(path):
    stream = deflated(
        struct.pack("<2I", 14, 2**30) + mat_5(path, s={"x": 1}).read_bytes()[136:], 1024
    )
    path.write_bytes(path.read_bytes()[:128] + struct.pack("<2I", 15, len(stream)) + stream)


EXPANDS = "the limit is 250 times"
HOSTILE = {
    "huge.hdr": (lambda path: envi(path, lines=10**12), "the limits are"),
    "bands.hdr": (lambda path: envi(path, bands=10**6), "the limits are"),
    "short.hdr": (lambda path: envi(path, lines=10**5, samples=10**5), "has 1,080"),
    "long.hdr": (lambda path: path.write_text("ENVI\n" + "a=1\n" * 10**6), "bytes for an ENVI"),
    "lines.hdr": (lambda path: path.write_text("ENVI\n" + "=\n" * 10**6), "lines for an ENVI"),
    "huge.npy": (lambda path: path.write_bytes(npy_header((10**6,) * 3)), "cut off"),
    "zeros.npz": (npz, EXPANDS),
    "zeros.mat": (mat, EXPANDS),
    "understated.mat": (lambda path: mat(path, (2, 2, 2)), EXPANDS),
    "type.mat": (unknown_type, "unknown type"),
    "field_type.mat": (lambda path: in_struct(path, -72, 200), "unknown type"),
    "field_size.mat": (lambda path: in_struct(path, -68, 2**31), "cut off"),
    "field_class.mat": (lambda path: in_struct(path, -112, 5), "lacks some"),
    "field_shape.mat": (lambda path: in_struct(path, -100, 0), "damaged"),
    "struct.mat": (struct_of_zeros, EXPANDS),
    "sparse.mat": (hdf5, EXPANDS),
    "chunk.mat": (
        lambda path: hdf5(path, (2, 2, 2), chunks=(999,) * 3, maxshape=(None,) * 3),
        EXPANDS,
    ),
    "outside.mat": (lambda path: hdf5(path, (2, 2, 2), external=[("other", 0, 8)]), "other files"),
    "zeros.png": (lambda path: png(path, 13000), EXPANDS),
    "huge.png": (lambda path: png(path, 10**6), "exceeds limit"),
    "huge.pgm": (lambda path: path.write_bytes(b"P5 12000 12000 255 "), EXPANDS),
    "huge.tif": (lambda path: retagged(path, ImageWidth=60000, ImageLength=60000), EXPANDS),
    "tile.tif": (lambda path: retagged(path, (16, 16), TileWidth=2**15, TileLength=2**15), EXPANDS),
    "strip.tif": (long_strip, "damaged"),
    "bands": (flat_bands, EXPANDS),
}


def test_absurd_headers_and_bombs_are_refused(tmp_path):
    for name, (write, _) in HOSTILE.items():
        write(tmp_path / name)
    outcomes = capped(READ_EACH, *(tmp_path / name for name in HOSTILE))
    wrong = [
        outcome
        for (name, (_, message)), outcome in zip(HOSTILE.items(), outcomes, strict=True)
        if f"{name}: " not in outcome or message not in outcome
    ]
    assert not wrong


def test_many_small_bombs_are_refused_together(tmp_path):
    first = picture(tmp_path / "ann" / "0.png", np.zeros((4000, 4000), np.uint8))
    for number in range(1, 1000):
        os.link(first, first.with_name(f"{number}.png"))
    with pytest.raises(ValueError, match=f"the set's first .*{EXPANDS}"):
        load_dataset(tmp_path, max_side=8)


def test_a_cube_and_a_set_larger_than_memory(tmp_path):
    for name, lines in [("huge", 10**6), ("set/ann/1", 2**10), ("set/bob/1", 2**10)]:
        path = envi(tmp_path / f"{name}.hdr", CUBE, "bil", lines=lines, samples=2**10, bands=40)
        os.truncate(path.with_suffix(".raw"), lines * 2**10 * 40 * 2)
    code = """
data, cube = load_dataset(sys.argv[1]), read_cube(sys.argv[2])
heavy = [name for name in ("torch", "sklearn", "scipy", "h5py", "tifffile") if name in sys.modules]
print(json.dumps([data.images.nbytes, data.images.sum(dtype=float), cube.data.nbytes, heavy]))
"""
    size, total, mapped, heavy = capped(code, tmp_path / "set", tmp_path / "huge.hdr")
    assert size > MEMORY and mapped > 80e9
    assert (total, heavy) == (2 * CUBE.sum(), [])


def test_a_large_set_lies_in_a_private_file_that_has_no_name_and_is_on_disk(folder, monkeypatch):
    expected = load_dataset(folder).images
    monkeypatch.setattr(storage, "memory_bytes", lambda: 1000)
    monkeypatch.setattr("tempfile.tempdir", "/dev/shm")
    before = set(os.listdir("/proc/self/fd"))
    images = load_dataset(folder).images
    np.testing.assert_array_equal(images, expected)
    links = [f"/proc/self/fd/{number}" for number in os.listdir("/proc/self/fd")]
    opened = [os.stat(link) for link in links if os.path.exists(link)]
    [file] = [status for status in opened if status.st_size == images.nbytes]
    assert (file.st_nlink, file.st_mode & 0o777) == (0, 0o600)
    assert file.st_dev != os.stat("/dev/shm").st_dev
    del images
    assert set(os.listdir("/proc/self/fd")) <= before


def test_no_room_on_disk_is_explained():
    with pytest.raises(ValueError, match=r"needs 4,000,000.0 GB.*TMPDIR"):
        storage.allocate((10**15,))
