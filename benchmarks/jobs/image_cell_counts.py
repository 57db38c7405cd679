"""The cells in each frame of a stack are counted. scikit-image turns a frame of 34 MB into floats, several times."""

import dask
import tifffile
from job_inputs import FRAMES, has_cell, micrographs
from skimage import filters, measure

SHAPE = {"memory": "750MB", "threads": 4, "count": 2}
EXPECTED = [int(has_cell(frame).sum()) for frame in range(FRAMES)]
prepare = micrographs


def count_cells(frame):
    smooth = filters.gaussian(frame, sigma=2)
    return int(measure.label(smooth > filters.threshold_otsu(smooth)).max())


def job(client):
    frames = [dask.delayed(tifffile.imread)(path) for path in sorted(micrographs().glob("*.tif"))]
    return client.gather(client.compute([dask.delayed(count_cells)(frame) for frame in frames]))
