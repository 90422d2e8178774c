"""Generators of labeled data, by family. Each returns (rows, truth), with -1 for noise."""

from collections.abc import Callable
from functools import partial

import numpy as np

from driftgrid.arrays import Floats, Ints

type Random = np.random.Generator
type LabeledRows = tuple[Floats, Ints]


def _combine_clusters(random: Random, clusters: list[Floats], noise: float = 0.0) -> LabeledRows:
    """Shuffle the clusters together with `noise` uniform rows per clustered row."""
    rows = np.vstack(clusters)
    truth = np.repeat(np.arange(len(clusters)), [len(cluster) for cluster in clusters])
    low, high = rows.min(axis=0), rows.max(axis=0)
    margin = 0.1 * (high - low)
    noise_count = int(noise * len(rows))
    noise_rows = random.uniform(low - margin, high + margin, (noise_count, len(low)))
    order = random.permutation(len(rows) + noise_count)
    return np.vstack([rows, noise_rows])[order], np.append(truth, np.full(noise_count, -1))[order]


def _sample_centers(
    random: Random, cluster_count: int, column_count: int, separation: float
) -> Floats:
    """Each center is at distance `separation` from its nearest neighbor."""
    centers = np.zeros((1, column_count))
    while len(centers) < cluster_count:
        direction = random.normal(size=column_count)
        candidate = random.choice(centers) + separation * direction / np.linalg.norm(direction)
        if np.linalg.norm(centers - candidate, axis=1).min() > 0.999 * separation:
            centers = np.vstack([centers, candidate])
    return centers


def generate_blobs(
    random: Random,
    cluster_count: int,
    column_count: int,
    separation: float,
    row_count: int,
    noise: float = 0.0,
) -> LabeledRows:
    """Gaussians with unit variance."""
    sizes = (row_count * random.dirichlet(np.full(cluster_count, 8.0))).astype(np.int64)
    centers = _sample_centers(random, cluster_count, column_count, separation)
    clusters = [
        random.normal(center, 1, (size, column_count))
        for center, size in zip(centers, sizes, strict=True)
    ]
    return _combine_clusters(random, clusters, noise)


def generate_ellipsoids(random: Random, column_count: int) -> LabeledRows:
    """Gaussians that differ in scale, orientation and weight."""
    clusters = []
    for center in _sample_centers(random, 6, column_count, 9):
        rotation = np.linalg.qr(random.normal(size=(column_count, column_count)))[0]
        deviations = random.uniform(0.3, 1.0, column_count) * random.uniform(0.5, 1.5)
        deviations[0] *= 2
        offsets = random.normal(0, deviations, (random.integers(80, 900), column_count))
        clusters.append(center + offsets @ rotation)
    return _combine_clusters(random, clusters)


def generate_heavy_tails(random: Random, column_count: int) -> LabeledRows:
    centers = _sample_centers(random, 4, column_count, 9)
    clusters = [center + random.standard_t(4, (700, column_count)) for center in centers]
    return _combine_clusters(random, clusters)


def generate_skewed_blobs(random: Random) -> LabeledRows:
    """Log-normal columns with different scales."""
    rows, truth = generate_blobs(random, 4, 4, 7, 3000)
    return np.exp(0.5 * rows) * 10.0 ** random.integers(-3, 6, 4), truth


def generate_blobs_with_noise_columns(random: Random) -> LabeledRows:
    rows, truth = generate_blobs(random, 4, 3, 9, 3000)
    return np.hstack([rows, random.normal(size=(len(rows), 8))]), truth


def _combine_curves(
    random: Random, curves: np.ndarray, deviation: float, noise: float = 0.0
) -> LabeledRows:
    """Each row of `curves` holds the points of one cluster as complex numbers."""
    clusters = [
        random.normal(np.column_stack([curve.real, curve.imag]), deviation) for curve in curves
    ]
    return _combine_clusters(random, clusters, noise)


def generate_moons(random: Random, row_count: int, noise: float = 0.0) -> LabeledRows:
    upper, lower = np.exp(1j * random.uniform(0, np.pi, (2, row_count // 2)))
    return _combine_curves(random, np.array([upper, 1 + 0.5j - lower]), 0.07, noise)


def generate_rings(random: Random, row_count: int, noise: float = 0.0) -> LabeledRows:
    circles = np.exp(1j * random.uniform(0, 2 * np.pi, (3, row_count // 3))) * [[1], [2], [3]]
    return _combine_curves(random, circles, 0.1, noise)


def generate_spirals(random: Random) -> LabeledRows:
    angles = np.sqrt(random.uniform(4, 120, (2, 1200)))
    return _combine_curves(random, angles * np.exp(1j * angles) * [[1], [-1]], 0.25)


def generate_polyominoes(random: Random, row_count: int, noise: float) -> LabeledRows:
    """Six uniformly filled shapes, each a random walk over the squares of its own 5 × 5 grid."""
    clusters = []
    for cluster_index in range(6):
        squares, position = {(2, 2)}, np.array([2, 2])
        while len(squares) < 12:
            step = random.permutation([0, random.choice([-1, 1])])
            for _ in range(2):
                position = np.clip(position + step, 0, 4)
                squares.add((position[0], position[1]))
        origin = 5.7 * np.array(divmod(cluster_index, 2))
        corners = random.choice(sorted(squares), row_count // 6) + origin
        clusters.append(corners + random.random(corners.shape))
    return _combine_clusters(random, clusters, noise)


def generate_dense_beside_sparse(random: Random, is_uniform: bool) -> LabeledRows:
    """Two adjacent clusters, uniform or Gaussian, whose densities differ by a factor of 20."""
    if is_uniform:
        sparse = random.uniform((1, -0.5), (3, 1.5), (400, 2))
        return _combine_clusters(random, [random.uniform(0, 1, (2000, 2)), sparse])
    deviation = np.sqrt(20)
    sparse = random.normal((2.2 * (1 + deviation), 0), deviation, (1500, 2))
    return _combine_clusters(random, [random.normal(0, 1, (1500, 2)), sparse])


def generate_uniform_rows(random: Random, column_count: int, row_count: int) -> LabeledRows:
    return _combine_clusters(random, [random.random((row_count, column_count))])


def _sample_ball(
    random: Random, row_count: int, center: tuple[float, ...], radius: float
) -> Floats:
    directions = random.normal(size=(row_count, len(center)))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    return center + radius * directions * random.random((row_count, 1)) ** (1 / len(center))


def generate_bridged_discs(random: Random) -> LabeledRows:
    """Two discs with a narrow neck between them, and a third."""
    left, right = (
        np.vstack(
            [_sample_ball(random, 800, (x, 0), 1), random.uniform((low, 0), (high, 0.1), (15, 2))]
        )
        for x, low, high in ((0, 1, 1.5), (3, 1.5, 2))
    )
    return _combine_clusters(random, [left, right, _sample_ball(random, 300, (1.5, 2.2), 0.6)])


def generate_diamonds(random: Random) -> LabeledRows:
    """Three squares that touch at their corners."""
    squares = (random.random((3, 600, 2)) - 0.5) @ np.array([[1, 1], [-1, 1]])
    return _combine_clusters(random, [squares[index] + (2 * index, 0) for index in range(3)])


def generate_thin_spirals(random: Random) -> LabeledRows:
    angles = np.sqrt(random.uniform(4, 80, (3, 300)))
    phases = np.exp(2j * np.pi * np.arange(3) / 3)[:, None]
    return _combine_curves(random, angles * np.exp(1j * angles) * phases, 0.03)


def generate_unequal_moons(random: Random) -> LabeledRows:
    """A sparse crescent whose tip nearly touches a dense one."""
    sparse = np.exp(1j * random.uniform(0, np.pi, 90)) * random.uniform(0.7, 1.3, 90)
    dense = np.exp(-1j * random.uniform(0, np.pi, 260)) * random.uniform(0.85, 1.15, 260)
    crescents = sparse, dense + 1.2 + 0.35j
    return _combine_clusters(random, [np.column_stack([z.real, z.imag]) for z in crescents])


def generate_lattice(random: Random) -> LabeledRows:
    """Thirty-six Gaussians, each 4.5 standard deviations from its neighbors."""
    centers = 4.5 * np.indices((6, 6)).reshape(2, -1).T
    return _combine_clusters(random, [random.normal(center, 1, (120, 2)) for center in centers])


def generate_shell(random: Random) -> LabeledRows:
    """A dense ball inside a hollow sphere."""
    shell = random.normal(size=(400, 3))
    shell *= random.uniform(0.95, 1.05, (400, 1)) / np.linalg.norm(shell, axis=1, keepdims=True)
    return _combine_clusters(random, [_sample_ball(random, 400, (0, 0, 0), 0.2), shell])


def generate_rings_with_noise_columns(random: Random) -> LabeledRows:
    rows, truth = generate_rings(random, 2400)
    return np.hstack([rows, random.normal(size=(len(rows), 6))]), truth


def generate_single_blob(random: Random, kind: str, row_count: int, column_count: int) -> Floats:
    """Rows without clusters. `kind` is one of `BLOB_KINDS`."""
    shape = row_count, column_count
    if kind == "uniform":
        return random.random(shape)
    if kind == "heavy-tailed":
        return random.standard_t(3, shape)
    return random.normal(size=shape) if kind == "Gaussian" else random.lognormal(size=shape)


BLOB_KINDS = ("Gaussian", "uniform", "log-normal", "heavy-tailed")
FAMILIES: dict[str, Callable[[Random], LabeledRows]] = {
    "blobs, 1 column": partial(
        generate_blobs, cluster_count=4, column_count=1, separation=6, row_count=2000
    ),
    "touching blobs": partial(
        generate_blobs, cluster_count=12, column_count=2, separation=4.5, row_count=3000
    ),
    "touching blobs, 200,000 rows": partial(
        generate_blobs, cluster_count=12, column_count=2, separation=4, row_count=200_000
    ),
    "blobs, 200 rows": partial(
        generate_blobs, cluster_count=4, column_count=2, separation=7, row_count=200
    ),
    "blobs in noise": partial(
        generate_blobs, cluster_count=6, column_count=2, separation=10, row_count=3000, noise=0.2
    ),
    "blobs in noise, 5 columns": partial(
        generate_blobs, cluster_count=6, column_count=5, separation=9, row_count=3000, noise=0.1
    ),
    "blobs, 10 columns": partial(
        generate_blobs, cluster_count=8, column_count=10, separation=5.5, row_count=3000
    ),
    "blobs, 10 columns, 100,000 rows": partial(
        generate_blobs, cluster_count=8, column_count=10, separation=7, row_count=100_000
    ),
    "blobs, 50 columns": partial(
        generate_blobs, cluster_count=6, column_count=50, separation=8, row_count=2000
    ),
    "blobs, 300 columns": partial(
        generate_blobs, cluster_count=5, column_count=300, separation=14, row_count=1500
    ),
    "stretched": partial(generate_ellipsoids, column_count=2),
    "stretched, 8 columns": partial(generate_ellipsoids, column_count=8),
    "heavy tails": partial(generate_heavy_tails, column_count=3),
    "skewed": generate_skewed_blobs,
    "blobs, 8 noise columns": generate_blobs_with_noise_columns,
    "moons": partial(generate_moons, row_count=600),
    "moons in noise": partial(generate_moons, row_count=4000, noise=0.15),
    "rings": partial(generate_rings, row_count=2400),
    "rings in noise, 100,000 rows": partial(generate_rings, row_count=100_000, noise=0.1),
    "spirals": generate_spirals,
    "letters": partial(generate_polyominoes, row_count=3000, noise=0.0),
    "letters in noise": partial(generate_polyominoes, row_count=9000, noise=0.1),
    "dense beside sparse": partial(generate_dense_beside_sparse, is_uniform=False),
    "dense beside sparse, flat": partial(generate_dense_beside_sparse, is_uniform=True),
    "discs with a neck": generate_bridged_discs,
    "touching diamonds": generate_diamonds,
    "thin spirals": generate_thin_spirals,
    "unequal moons": generate_unequal_moons,
    "lattice of blobs": generate_lattice,
    "ball in a shell": generate_shell,
    "rings, 6 noise columns": generate_rings_with_noise_columns,
    "one blob": partial(
        generate_blobs, cluster_count=1, column_count=2, separation=1, row_count=3000
    ),
    "one blob, 20 columns": partial(
        generate_blobs, cluster_count=1, column_count=20, separation=1, row_count=1000
    ),
    "uniform": partial(generate_uniform_rows, column_count=2, row_count=5000),
    "uniform, 1 column": partial(generate_uniform_rows, column_count=1, row_count=3000),
    "uniform, 6 columns": partial(generate_uniform_rows, column_count=6, row_count=3000),
}
