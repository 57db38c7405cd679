"""The files that jobs read. Each set is generated once, into a cache outside the repository."""

import os
import subprocess
import sysconfig
import tempfile
import zlib
from pathlib import Path

import numpy as np
import pandas as pd

CACHE = Path(os.environ.get("BALLAST_JOB_CACHE", Path.home() / ".cache" / "dask-ballast-jobs"))
DAYS = pd.date_range("2021-01-01", "2022-12-31")
LATITUDES = np.arange(-89.75, 90, 0.5)
FRAMES, CELLS_ACROSS, CELL_PIXELS = 12, 64, 64


def generated(name, write):
    """The folder appears only when it is whole."""
    folder = CACHE / name
    if not folder.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            (unfinished := Path(scratch) / name).mkdir()
            write(unfinished)
            unfinished.rename(folder)
    return folder


def weather():
    """A Zarr store of two years of daily temperatures on a half-degree grid: 757 MB, in ten chunks of days."""

    def write(folder):
        import xarray as xr

        kelvin = np.random.default_rng(0).random((len(DAYS), len(LATITUDES), 720), np.float32)
        kelvin *= 12
        season = np.outer(np.cos(2 * np.pi * DAYS.dayofyear.to_numpy() / 365), LATITUDES / -6)
        kelvin += (255 + 40 * np.cos(np.deg2rad(LATITUDES)) + season).astype(np.float32)[..., None]
        coords = {"time": DAYS, "lat": LATITUDES, "lon": np.arange(0, 360, 0.5)}
        dataset = xr.Dataset({"t2m": (tuple(coords), kelvin)}, coords)
        dataset.to_zarr(folder, mode="w", consolidated=False, encoding={"t2m": {"chunks": (73, *kelvin.shape[1:])}})

    return generated("weather.zarr", write)


def has_cell(frame):
    """Which squares of a frame's grid hold a cell."""
    return np.random.default_rng([1, frame]).random((CELLS_ACROSS, CELLS_ACROSS)) < 0.3


def micrographs():
    """Twelve TIFF files of 4,096 x 4,096 pixels in 16 bits: bright discs on noise."""

    def write(folder):
        import tifffile

        offsets = np.arange(CELL_PIXELS) - CELL_PIXELS // 2
        disc = 3000 * (np.hypot(*np.meshgrid(offsets, offsets)) < 14).astype(np.uint16)
        for frame in range(FRAMES):
            pixels = np.kron(has_cell(frame), disc)
            pixels += np.random.default_rng([2, frame]).integers(2000, size=pixels.shape, dtype=np.uint16)
            tifffile.imwrite(folder / f"frame-{frame:02}.tif", pixels)

    return generated("micrographs", write)


def tpch(scale):
    """TPC-H in Parquet, a folder for each table. Decimals become floats, which pandas can compute with."""

    def write(folder):
        import pyarrow as pa
        import pyarrow.parquet as pq

        command = [Path(sysconfig.get_path("scripts")) / "tpchgen-cli", "parquet", "-q", f"-s{scale}", f"-o{folder}"]
        subprocess.run([*command, "--tables=lineitem,orders", f"--parts={4 * scale}"], check=True)
        subprocess.run([*command, "--tables=customer,nation,part,partsupp,supplier", "--parts=1"], check=True)
        for path in sorted(folder.glob("*/*.parquet")):
            table = pq.read_table(path)
            for at, field in enumerate(table.schema):
                if pa.types.is_decimal(field.type):
                    table = table.set_column(at, field.name, table[at].cast(pa.float64()))
                elif pa.types.is_date(field.type):
                    table = table.set_column(at, field.name, table[at].cast(pa.timestamp("ms")))
                elif pa.types.is_string_view(field.type):
                    table = table.set_column(at, field.name, table[at].cast(pa.string()))
            pq.write_table(table, path)

    return generated(f"tpch-{scale}", write)


def ask_duckdb(folder, query):
    import duckdb

    with duckdb.connect() as database:
        for table in folder.iterdir():
            database.read_parquet(str(table / "*.parquet")).create_view(table.name)
        return database.sql(query).df()


def digest(table):
    """The rows' count, and a checksum of the rows in order, with floats rounded to whole numbers."""
    cells = [[round(cell) if isinstance(cell, float) else cell for cell in row] for row in table.itertuples(False)]
    return len(table), zlib.crc32("\n".join(",".join(map(str, row)) for row in cells).encode())
