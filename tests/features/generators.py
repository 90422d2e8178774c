"""Frames with vector, cyclic and weight columns, whose groups are far apart."""

import numpy as np
import pandas as pd


def generate_vectors(row_count=600, length=24, seed=0):
    """Return vectors near three directions with lengths from 0.1 to 100, and each one's group."""
    random = np.random.default_rng(seed)
    groups = random.integers(3, size=row_count)
    directions = np.eye(length)[groups] + random.normal(0, 0.1 / length**0.5, (row_count, length))
    return (directions * 10 ** random.uniform(-1, 2, (row_count, 1))).round(6), groups


def generate_mixed_frame(row_count=1500, length=24, seed=0):
    """Return a frame with each kind of column, and each row's group. Group 0 spans midnight."""
    vectors, groups = generate_vectors(row_count, length, seed)
    random = np.random.default_rng(seed + 1)
    columns = {
        "embedding": vectors.tolist(),
        "hour": random.normal(8 * groups, 0.3) % 24,
        "x": random.normal(20 * groups),
        "count": random.choice([0.0, 0.002, 0.003], row_count, p=[0.1, 0.45, 0.45]),
    }
    return pd.DataFrame(columns), groups


MIXED_OPTIONS = {"cyclic": "hour=24", "weight": "count", "feature_weights": "x=2"}
