"""A large image is blurred across its tiles' borders, and the blur is taken from it."""

import dask.array as da
from scipy import ndimage


def job(client):
    image = da.random.default_rng(4).random((18_000, 18_000), chunks=3000)
    blurred = image.map_overlap(ndimage.uniform_filter, depth=4, boundary="reflect", size=9)
    return round(float((2 * image - blurred).std().compute()), 5)
