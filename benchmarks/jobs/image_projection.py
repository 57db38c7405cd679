"""A stack of frames is cut into overlapping tiles, smoothed in three dimensions, and projected onto one image."""

import dask.array as da
import numpy as np
import tifffile
from dask.array.image import imread
from job_inputs import micrographs
from scipy import ndimage

SHAPE = {"memory": "750MB", "threads": 4, "count": 2}
HELD_OUT = True
SIGMA, REACH, BRIGHT = (0.5, 2, 2), 8, 2500
EXPECTED = 2336148
prepare = micrographs


def job(client):
    stack = imread(str(micrographs() / "*.tif"), tifffile.imread).rechunk((-1, 1024, 2048)).astype(np.float32)
    smooth = da.map_overlap(ndimage.gaussian_filter, stack, depth=(0, REACH, REACH), boundary="none", sigma=SIGMA)
    return int(client.compute((smooth.max(axis=0) > BRIGHT).sum()).result())


def reference():
    stack = tifffile.imread(sorted(micrographs().glob("*.tif"))).astype(np.float32)
    return int(np.count_nonzero(ndimage.gaussian_filter(stack, SIGMA, output=stack).max(axis=0) > BRIGHT))
