"""A drifting stream, and the ways in which its rows get wrong times."""

import numpy as np
import pandas as pd

from tests.support import generate_blobs

START_TIME = pd.Timestamp("2024-05-01")
CENTERS = [(0, 0), (12, 0), (0, 12)]
DAY = 86400


def generate_stream(row_count, seed=0, interval=0.05):
    """Return rows at random intervals, and each one's blob. The blobs move by 3 in all."""
    values, truth = generate_blobs(row_count, CENTERS, seed)
    values[:, 0] += np.linspace(0, 3, row_count)
    seconds = np.cumsum(np.random.default_rng(seed).exponential(interval, row_count))
    frame = pd.DataFrame(values, columns=["x", "y"]).assign(id=np.arange(row_count))
    return frame.assign(time=START_TIME + to_timedelta(seconds)), truth


def to_timedelta(seconds):
    return pd.to_timedelta(np.round(np.multiply(seconds, 1000)), "ms")


def shift_times(frame, seconds):
    return frame.assign(time=frame["time"] + to_timedelta(seconds))


def draw_clock_errors(row_count, random, min_error):
    """Return each row's error in seconds. Up to 5% are wrong, alone and in runs, either way.

    The last 5% of rows have no run, which would be a real gap.
    """
    errors, remaining_count = np.zeros(row_count), int(row_count * random.uniform(0.01, 0.05))

    def draw_errors(count):
        magnitudes = np.exp(random.uniform(np.log(min_error), np.log(20 * 365 * DAY), count))
        return magnitudes * random.choice([1, 1, -1])

    while remaining_count:
        count = int(random.integers(1, remaining_count + 1))
        remaining_count -= count
        start = random.integers(int(0.95 * row_count) - count)
        is_run, has_one_error = random.random(2) < 0.5
        indices = start + np.arange(count) if is_run else random.choice(row_count, count)
        errors[indices] = draw_errors(1 if has_one_error else count)
    return errors
