"""Large: a volume of 1 GB is filtered in blocks with halos, which cross between the workers."""

import dask.array as da
import numpy as np
from scipy import ndimage


def job(client):
    volume = da.random.default_rng(5).random((640, 640, 640), np.float32, chunks=(160, 320, 320))
    smooth = volume.map_overlap(ndimage.gaussian_filter, depth=6, boundary="none", sigma=1.5)
    return int((smooth > 0.53).sum().compute())
