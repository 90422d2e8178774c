"""Numbers and users' text, as they appear in a description."""

import math

_MAX_DECIMALS, _MAX_PLAIN_MAGNITUDE = 6, 1e15


def format_number(value: float, resolution: float) -> str:
    """Round `value` to a power of ten that is at most `resolution`, or else to six digits."""
    if not math.isfinite(value):
        return str(value)
    if not 0 < resolution < math.inf:
        resolution = 1.0 if value.is_integer() else 1e-5 * abs(value)
    decimals = -math.floor(math.log10(max(resolution, 1e-14 * abs(value), 1e-300)))
    rounded = round(value, decimals) + 0.0
    if decimals > _MAX_DECIMALS or abs(rounded) >= _MAX_PLAIN_MAGNITUDE:
        return f"{rounded:.15g}"
    return f"{rounded:.{decimals}f}".rstrip("0").rstrip(".") if decimals > 0 else f"{rounded:.0f}"


def format_range(low: float, high: float, resolution: float, is_skewed: bool = False) -> str:
    """If `is_skewed`, a bound that is small beside the range retains two digits."""
    bounds = []
    for value in (low, high):
        step = (abs(high - low) / 10 if abs(high - low) > resolution else 0.0) or resolution
        if is_skewed:
            step = min(step, max(abs(value) / 10, resolution) or step)
        bounds.append(format_number(value, step))
    return " to ".join(dict.fromkeys(bounds))


def format_text(text: str, max_length: int = 60) -> str:
    """Return one line of up to `max_length` characters, without control characters."""
    line = " ".join(text.split())
    line = line if len(line) <= max_length else f"{line[: max_length - 1]}…"
    if line.isprintable():
        return line
    # Persian and Indic words, and emoji, contain zero-width joiners and non-joiners.
    return "".join(c if c.isprintable() or c in "\u200c\u200d" else "\ufffd" for c in line)


def format_share(share: float) -> str:
    return "<1%" if share < 0.005 else f"{share:.0%}"
