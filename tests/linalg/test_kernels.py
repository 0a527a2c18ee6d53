"""The compute layer against plain NumPy, on seeded random shapes."""

import numpy as np
import pytest
from scipy.special import expit

from penchant.linalg import tall
from penchant.linalg.csr import CSR
from penchant.linalg.dot_search import DotSearch, QueryVectors
from penchant.linalg.least_squares import LeastSquares, Terms
from penchant.linalg.products import cells_of_product, times_dense, times_sparse
from penchant.linalg.sparse_search import SparseSearch
from penchant.linalg.topk import top_k_of_matrix
from penchant.models.factors.grid import Grid
from penchant.models.factors.sampling import entry_filter, is_entry
from penchant.models.linear import inversion
from penchant.runtime import simd
from penchant.runtime.jit import Bytes, Ints, Longs, Matrix, OutFloats, OutMatrix, kernel
from penchant.runtime.logistic import logistic
from penchant.runtime.pool import run, using_threads
from penchant.runtime.simd import load, total, totals
from penchant.scoring.scorer import masked

seeds = pytest.mark.parametrize("seed", range(8))


def random_rows(generator, height, width, density):
    mask = generator.random((height, width)) < density
    rows, columns = (part.astype(np.int32) for part in np.nonzero(mask))
    return CSR.merge(rows, columns, generator.random(len(rows), np.float32) * 4, mask.shape, add=False)


def floats(generator, *shape):
    return generator.normal(size=shape).astype(np.float32)


@kernel
def add_rows(table: Matrix, sums: OutFloats) -> None:
    sums[0], sums[1], sums[2], sums[3] = totals(
        load(table, 0, 0), load(table, 1, 0), load(table, 2, 0), load(table, 3, 0)
    )
    sums[4] = total(load(table, 0, 0) * load(table, 1, 0) - load(table, 2, 0) / load(table, 3, 0))


def test_lanes():
    table, sums = floats(np.random.default_rng(0), 4, simd.LANES), np.empty(5, np.float32)
    add_rows(table, sums)
    np.testing.assert_allclose(sums, [*table.sum(axis=1), (table[0] * table[1] - table[2] / table[3]).sum()], rtol=1e-4)


@kernel
def squash(inputs: OutFloats) -> None:
    for at in range(len(inputs)):
        inputs[at] = logistic(inputs[at])


def test_logistic():
    inputs = np.float32([-1e30, 1e30, *np.linspace(-30, 30, 999)])
    expected = expit(inputs.astype(float))
    squash(inputs)
    np.testing.assert_allclose(inputs, expected, rtol=1e-5, atol=1e-29)


@kernel
def mark_entries(indptr: Longs, columns: Ints, bits: Bytes, marks: OutMatrix) -> None:
    for row in range(len(marks)):
        for column in range(marks.shape[1]):
            marks[row, column] = is_entry(row, column, marks.shape[1], indptr, columns, bits)


@pytest.mark.parametrize("density", [0.005, 0.3], ids=["filter", "bitmap"])
def test_is_entry(density):
    rows, marks = random_rows(np.random.default_rng(0), 9, 5000, density), np.empty((9, 5000), np.float32)
    mark_entries(rows.indptr, rows.indices, entry_filter(rows), marks)
    np.testing.assert_array_equal(marks, rows.to_scipy().toarray() > 0)


@seeds
def test_products(seed):
    generator = np.random.default_rng(seed)
    rows, matrix = random_rows(generator, 30, 20, 0.1 * seed), random_rows(generator, 20, 37, 0.4)
    table, cells = simd.padded(matrix.to_scipy().toarray()), np.indices((30, 37), np.int32).reshape(2, -1)
    product = times_sparse(rows, matrix)
    np.testing.assert_allclose(product, (rows.to_scipy() @ matrix.to_scipy()).toarray(), rtol=1e-5)
    np.testing.assert_array_equal(times_dense(rows, table)[:, :37], product)
    for either in (matrix, table):
        np.testing.assert_array_equal(cells_of_product(rows, either, *cells), product.ravel())


def test_padded_rows_start_on_cache_lines():
    table = simd.padded_zeros(3, 17)
    assert table.shape == (3, 32)
    assert table.ctypes.data % 64 == 0


@pytest.mark.parametrize("size", [0, 1, 300, 500_000])
@pytest.mark.parametrize("add", [False, True])
def test_rows_merge_repeats(size, add):
    generator = np.random.default_rng(size)
    rows, columns = (
        generator.integers(30, size=size, dtype=np.int32),
        generator.integers(20, size=size, dtype=np.int32),
    )
    values, expected = generator.integers(1, 9, size).astype(np.float32), np.zeros((30, 20))
    if add:
        np.add.at(expected, (rows, columns), values)
    else:
        expected[rows, columns] = values
    with using_threads(3):
        merged = CSR.merge(rows, columns, values, (30, 20), add)
    np.testing.assert_array_equal(merged.to_scipy().toarray(), expected)
    assert merged.to_scipy().has_canonical_format


@seeds
def test_rows_operations(seed):
    generator = np.random.default_rng(seed)
    rows = random_rows(generator, 12, 9, 0.3)
    matrix = rows.to_scipy().toarray()
    np.testing.assert_array_equal(rows.transposed().to_scipy().toarray(), matrix.T)
    np.testing.assert_array_equal(
        rows.take(np.array([3, -1, 3])).to_scipy().toarray(), matrix[[3, 0, 3]] * [[1], [0], [1]]
    )
    np.testing.assert_array_equal(rows.where(rows.data > 2).to_scipy().toarray(), matrix * (matrix > 2))
    np.testing.assert_allclose(
        [*rows.row_sums(), *rows.column_sums()], [*matrix.sum(axis=1), *matrix.sum(axis=0)], rtol=1e-6
    )
    np.testing.assert_array_equal(rows.holds(*np.indices(matrix.shape, np.int32).reshape(2, -1)), matrix.ravel() > 0)


@seeds
def test_best_of_matrix_is_a_stable_sort(seed):
    scores = np.random.default_rng(seed).choice(np.float32([-2.5, -0.0, 0.0, 1, 7, -np.inf]), (6, 45))
    best = top_k_of_matrix(scores, 4 + seed)
    order = np.argsort(-scores, axis=1, kind="stable")[:, : 4 + seed]
    expected = np.take_along_axis(scores, order, axis=1)
    np.testing.assert_array_equal(best.indices, np.where(expected > -np.inf, order, -1))
    np.testing.assert_array_equal(best.scores, expected)


@seeds
@pytest.mark.parametrize("width", [0, 1, 7, 64])
def test_pruned_search_is_exact(seed, width):
    generator = np.random.default_rng(seed)
    count, members = generator.integers(1, 330), generator.integers(1, 700)
    table = floats(generator, members, width) * generator.lognormal(0, 1, (members, 1)).astype(np.float32)
    table[members // 2 :] = table[: members - members // 2]  # ties
    biases = floats(generator, members).round() * np.float32(seed % 3)
    probes = QueryVectors(floats(generator, count, width), floats(generator, count))
    exclude, allowed = random_rows(generator, count, members, 0.1), generator.random(members) < 0.8
    search, n = DotSearch(table, biases), min(1 + 3 * seed, members)

    scores = search.score_pairs(probes, *np.indices((count, members), np.int32).reshape(2, -1)).reshape(count, members)
    np.testing.assert_allclose(
        scores, probes.vectors @ table.T + biases + probes.offsets[:, None], rtol=1e-3, atol=1e-3
    )
    scores[exclude.row_indices(), exclude.indices] = -np.inf
    np.testing.assert_array_equal(search.top_k_for(probes, count - 1, n, exclude), top_k_of_matrix(scores[-1:], n))
    scores[:, ~allowed] = -np.inf
    np.testing.assert_array_equal(search.top_k(probes, n, exclude, allowed), top_k_of_matrix(scores, n))
    few = allowed & (generator.random(members) < 0.15)
    few.flags.writeable, scores[:, ~few] = False, -np.inf
    for _ in range(3):  # From the second time on, these rows have panels of their own.
        np.testing.assert_array_equal(search.top_k(probes, n, exclude, few), top_k_of_matrix(scores, n))


@seeds
@pytest.mark.parametrize("regression", [False, True])
def test_least_squares(seed, regression):
    generator = np.random.default_rng(seed)
    size = generator.integers(1, 40)
    fixed, rows = floats(generator, 50, size), random_rows(generator, 20, 50, 0.04 * seed)
    ridge, per_entry = generator.random(size) + 0.5, generator.random(size) / 10
    offsets = floats(generator, 50 if regression else 0)
    problem = LeastSquares(simd.padded(fixed), ridge, per_entry, np.ones(size), offsets)
    solutions = simd.padded_zeros(20, size)
    loss, expected_loss = problem.improve_all(Terms.of(rows), solutions), 0
    for index in range(20):
        row = rows.row(index)
        chosen, values = fixed[row.indices].astype(float), row.data
        weights, pulls = (np.ones(row.size), values - offsets[row.indices]) if regression else (values, 1 + values)
        system = chosen.T * weights @ chosen + np.diag(ridge + row.size * per_entry)
        expected = np.linalg.solve(system, chosen.T @ pulls)
        np.testing.assert_allclose(solutions[index, :size], expected, atol=2e-4)
        assert problem.contributions(Terms.of(row), fixed[0]).sum() == pytest.approx(expected @ fixed[0], abs=1e-5)
        expected_loss += (pulls**2 if regression else pulls).sum() - expected @ system @ expected
    assert loss == pytest.approx(expected_loss, rel=1e-4)


def test_grid_shows_each_row_and_column_the_same_order_on_any_threads():
    matrix = random_rows(np.random.default_rng(0), 2000, 1000, 0.4)

    def orders(threads):
        grid, visited = Grid(matrix, np.random.default_rng(0)), []
        with using_threads(threads):
            grid.sweep(lambda blocks, losses: visited.append(blocks))
        assert len(visited) == threads**2
        visited = np.concatenate(visited)
        assert sorted(visited) == list(range(grid.side**2))
        rows, columns = np.divmod(visited, grid.side)
        return grid, [(columns[rows == g].tolist(), rows[columns == g].tolist()) for g in range(grid.side)]

    grid, expected = orders(1)
    assert orders(2)[1] == orders(8)[1] == expected
    placed = np.zeros(matrix.shape)
    placed[grid.rows, grid.columns] = grid.values
    np.testing.assert_array_equal(placed[grid.row_places][:, grid.column_places], matrix.to_scipy().toarray())
    band, stripe = np.divmod(np.repeat(np.arange(grid.side**2), np.diff(grid.starts)), grid.side)
    assert len(set(zip(grid.rows, band, strict=True))) == 2000
    assert len(set(zip(grid.columns, stripe, strict=True))) == 1000


def test_pool_keeps_order_and_passes_errors_on():
    with using_threads(3):
        assert run(lambda task: task * 2, range(50)) == list(range(0, 100, 2))
        with pytest.raises(ZeroDivisionError):
            run(lambda task: 1 / (task - 20), range(50))


@seeds
def test_sparse_search_finds_what_a_full_scan_does(seed):
    generator = np.random.default_rng(seed)
    rows, links, exclude = (random_rows(generator, height, 80, 0.04) for height in (30, 80, 30))
    links = links.with_values(generator.integers(-2, 3, links.size))
    allowed, n = generator.random(80) < 0.7 if seed % 2 else None, int(generator.integers(1, 80))
    expected = top_k_of_matrix(masked(times_sparse(rows, links), exclude, allowed), n)
    for found, wanted in zip(SparseSearch(links).top_k(rows, n, exclude, allowed), expected, strict=True):
        np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize("most_for_lapack", [10, 1000])
def test_inversion(most_for_lapack, monkeypatch):
    for name, value in (("_MOST_FOR_LAPACK", most_for_lapack), ("_PIVOTS", 64), ("_BAND", 16)):
        monkeypatch.setattr(inversion, name, value)
    likes = (np.random.default_rng(0).random((500, 150)) < 0.2).astype(np.float32)
    matrix = likes.T @ likes + 10 * np.eye(150, dtype=np.float32)
    expected = np.linalg.inv(matrix.astype(np.float64))
    inversion.invert(matrix)
    np.testing.assert_allclose(matrix, expected, atol=1e-7)
    with pytest.raises(np.linalg.LinAlgError):
        inversion.invert(-matrix)


@pytest.mark.parametrize("height, width", [(1, 16), (67, 48), (300, 128), (20, 400)])
def test_tall_tables(height, width):
    generator = np.random.default_rng(height)
    table, rotation = (generator.standard_normal((rows, width), np.float32) for rows in (height, width))
    weights = generator.random(height, np.float32)
    np.testing.assert_allclose(np.tril(tall.gram_of(table, weights)), np.tril((table.T * weights) @ table), atol=1e-3)
    expected = table @ rotation
    tall.rotate(table, rotation)
    np.testing.assert_allclose(table, expected, atol=1e-3)
