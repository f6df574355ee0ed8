"""Each reader beside the bare library call, on a small input and on one ten times larger.

    python benches/readers.py [NAME ...]

Both sides end with all values in memory: as stored for a cube, and as one float32 array for a
set. Times are the least CPU time of alternating runs on cached files, and memory is the peak of
Python's and NumPy's allocations. The data is synthetic.
"""

import csv
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import scipy.io
import spectral.io.envi as envi
import tifffile
from PIL import Image

from hsface.io import load_dataset, read_cube

SECONDS = 0.5  # of runs for each row
RANDOM = np.random.default_rng(0)


def cube(scale):
    """(H, W, bands) of 12-bit counts. At scale 1 it is the size of a PolyU face."""
    return RANDOM.normal(2000, 50, (220 * scale, 180, 33)).astype(np.uint16)


def whole_cube(path):
    return lambda: np.asarray(read_cube(path).data).copy("K")


def decoded_cube(path):
    return lambda: read_cube(path).data


def save_envi(path, data):
    metadata = {"wavelength": list(range(400, 721, 10))}
    envi.save_image(str(path), data, interleave="bil", metadata=metadata)


def envi_cube(folder, scale):
    save_envi(path := folder / "a.hdr", cube(scale))
    return whole_cube(path), lambda: envi.open(path).open_memmap(interleave="bsq").copy("K")


def mat_5(folder, scale):
    scipy.io.savemat(path := folder / "a.mat", {"x": cube(scale)}, do_compression=True)
    return decoded_cube(path), lambda: scipy.io.loadmat(path)["x"]


def mat_73(folder, scale):
    with h5py.File(path := folder / "a.mat", "w", userblock_size=512) as file:
        file.create_dataset("x", data=cube(scale).T, compression="gzip")

    def bare():
        with h5py.File(path) as file:
            return file["x"][()]

    return decoded_cube(path), bare


def tiff_lzw(folder, scale):
    options = {"photometric": "minisblack", "planarconfig": "contig", "compression": "lzw"}
    tifffile.imwrite(path := folder / "a.tif", cube(scale), **options)
    return decoded_cube(path), lambda: tifffile.imread(path)


def npy(folder, scale):
    np.save(path := folder / "a.npy", cube(scale))
    return (lambda: np.array(read_cube(path, band_axis="last").data)), lambda: np.load(
        path, "r"
    ).copy()


def npz(folder, scale):
    np.savez_compressed(path := folder / "a.npz", x=cube(scale))
    return (lambda: read_cube(path, band_axis="last").data), lambda: np.load(path)["x"]


def band_folder(folder, scale):
    for number, band in enumerate(np.moveaxis(cube(scale), 2, 0)):
        Image.fromarray(band).save(folder / f"band_{number}.png", compress_level=1)
    return decoded_cube(folder), lambda: np.stack([Image.open(p) for p in sorted(folder.iterdir())])


def people(folder, count, suffix):
    for number in range(count):
        (person := folder / f"s{number // 10}").mkdir(exist_ok=True)
        yield person / f"{number % 10}{suffix}"


def photographs(folder, count, shape, suffix):
    image = Image.fromarray(RANDOM.normal(128, 8, shape).astype(np.uint8))
    for path in people(folder, count, suffix):
        image.save(path)

    def bare():
        paths = sorted(folder.glob("*/*" + suffix))
        return np.stack([np.asarray(Image.open(p).convert("L")) for p in paths], dtype=np.float32)

    return (lambda: load_dataset(folder)), bare


def set_of_pgm(folder, scale):
    return photographs(folder, 400 * scale, (112, 92), ".pgm")


def set_of_jpeg(folder, scale):
    return photographs(folder, 100 * scale, (250, 250, 3), ".jpg")


def manifest(folder, scale):
    _, bare = set_of_jpeg(folder, scale)
    rows = [(path.relative_to(folder), path.parent.name) for path in folder.glob("*/*")]
    with open(folder / "a.csv", "w", newline="") as file:
        csv.writer(file).writerows([("path", "label"), *rows])
    return (lambda: load_dataset(folder / "a.csv")), bare


def set_of_envi(folder, scale):
    data = cube(1)
    for path in people(folder, 10 * scale, ".hdr"):
        save_envi(path, data)

    def bare():
        cubes = [envi.open(p).open_memmap(interleave="bsq") for p in sorted(folder.glob("*/*.hdr"))]
        return np.stack(cubes, out=np.empty((len(cubes), *cubes[0].shape), np.float32))

    return (lambda: load_dataset(folder)), bare


def spectra(folder, scale):
    table = np.column_stack([np.arange(300 * scale) // 3, RANDOM.random((300 * scale, 751))])
    header = ",".join(["label", *map(str, range(250, 2501, 3))])
    np.savetxt(path := folder / "a.csv", table, "%.4g", ",", header=header, comments="")

    def bare():
        return np.loadtxt(path, delimiter=",", skiprows=1)[:, 1:].astype(np.float32)

    return (lambda: load_dataset(path)), bare


CASES = (envi_cube, mat_5, mat_73, tiff_lzw, npy, npz, band_folder)
CASES += (set_of_pgm, set_of_jpeg, manifest, set_of_envi, spectra)


def least_times(calls):
    times, end = [], time.process_time() + SECONDS
    while len(times) < 3 or time.process_time() < end:
        times.append([])
        for call in calls:
            start = time.process_time()
            call()
            times[-1].append(time.process_time() - start)
    return np.min(times, axis=0) * 1e3


def peak_megabytes(call):
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def main():
    print("| Input | Scale | hsface, ms | Library, ms | Ratio | hsface, MB | Library, MB |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for case in CASES:
        for scale in (1, 10) if case.__name__ in (sys.argv[1:] or [case.__name__]) else ():
            with tempfile.TemporaryDirectory() as folder:
                calls = case(Path(folder), scale)
                (ours, bare), memory = least_times(calls), map(peak_megabytes, calls)
                figures = f"{ours:.2f} | {bare:.2f} | {ours / bare:.2f}"
                sizes = " | ".join(f"{size:.1f}" for size in memory)
                print(f"| {case.__name__} | {scale} | {figures} | {sizes} |", flush=True)


if __name__ == "__main__":
    main()
