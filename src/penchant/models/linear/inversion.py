"""The inverse of a large positive definite matrix, in place."""

import numpy as np

from penchant.runtime.jit import OutMatrix
from penchant.runtime.pool import run, spans, threaded_blas

# A call of LAPACK cannot be interrupted. And on several threads, OpenBLAS's has damaged the heap at 27,000 rows.
_MOST_FOR_LAPACK = 6000
_PIVOTS, _BAND = 1024, 256  # A band lies wholly inside or outside the pivots.


def invert(matrix: OutMatrix) -> None:
    """Raises `LinAlgError` where it is not positive definite in float32."""
    if len(matrix) <= _MOST_FOR_LAPACK:
        _by_lapack(matrix)
        return
    for pivots in spans(len(matrix), _PIVOTS):
        _sweep(matrix, pivots)
    np.negative(matrix, out=matrix)
    _mirror(matrix)


def _by_lapack(matrix: OutMatrix) -> None:
    from scipy.linalg.lapack import spotrf, spotri

    # LAPACK sees the transpose, and works in place on one triangle.
    with threaded_blas():
        if spotrf(matrix.T, lower=True, clean=False, overwrite_a=True)[1]:
            raise np.linalg.LinAlgError
        spotri(matrix.T, lower=True, overwrite_c=True)
    _mirror(matrix)


def _sweep(matrix: OutMatrix, pivots: slice) -> None:
    """Gauss–Jordan on the upper triangle. Once all pivots are swept, it holds minus the inverse."""
    corner = matrix[pivots, pivots].copy()
    _by_lapack(corner)
    columns = np.concatenate([matrix[: pivots.start, pivots], corner, matrix[pivots, pivots.stop :].T])

    def eliminate(band: slice) -> None:
        scaled = columns[band] @ corner
        for part in (slice(band.start, pivots.start), slice(max(band.start, pivots.stop), None)):
            matrix[band, part] -= scaled @ columns[part].T
        if band.start < pivots.start:
            matrix[band, pivots] = scaled
        else:
            matrix[pivots, band] = scaled.T

    run(eliminate, [band for band in spans(len(matrix), _BAND) if not pivots.start <= band.start < pivots.stop])
    matrix[pivots, pivots] = -corner


def _mirror(matrix: OutMatrix) -> None:
    """Copy the upper triangle to the lower."""

    def work(band: slice) -> None:
        corner = matrix[band, band]
        corner[:] = np.triu(corner) + np.triu(corner, 1).T
        matrix[band, : band.start] = matrix[: band.start, band].T

    run(work, spans(len(matrix), _BAND))
