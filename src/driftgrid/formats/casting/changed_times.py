"""Times in another format than the one that was detected, where they can mean only one thing."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from driftgrid.arrays import Bools
from driftgrid.formats.buffers import from_numpy, is_valid, to_ints
from driftgrid.formats.casting.dates import (
    convert_plausible_epoch_times,
    is_plausible_epoch,
    parse_times,
)
from driftgrid.formats.casting.values import cast_to_numbers, cast_to_text, is_number, is_text
from driftgrid.formats.input_format import InputFormat


def recover_times(
    array: pa.Array, times: pa.Array, is_invalid: Bools, input_format: InputFormat
) -> tuple[pa.Array, Bools]:
    """Return `times` and `is_invalid`, with the dates and epoch times of `array` that they lack."""
    is_suspect = is_invalid
    if input_format.epoch_may_change and input_format.epoch != "s":
        # A time in a coarser unit is valid too, but falls in 1970.
        is_suspect = is_invalid | (~is_plausible_epoch(to_ints(times), 1e6) & is_valid(times))
    if not (is_suspect.any() and (is_text(array.type) or is_number(array.type))):
        return times, is_invalid
    suspects = array.filter(from_numpy(is_suspect))
    recovered = convert_plausible_epoch_times(cast_to_numbers(suspects)[0])
    if is_text(array.type):
        text = cast_to_text(suspects)[0]
        dates = parse_times(text, input_format.date_order, input_format.zone)[0]
        # Digits alone are a date only in a column that has such dates.
        has_separator = pc.match_substring_regex(text, r"\d[^\d.]|\..*\.")
        recovered = pc.coalesce(recovered, pc.if_else(has_separator, dates, None))
    is_recovered = np.zeros(len(array), np.bool_)
    is_recovered[is_suspect] = is_valid(recovered)
    times = pc.replace_with_mask(times, from_numpy(is_recovered), recovered.drop_null())
    return times, is_invalid & ~is_recovered
