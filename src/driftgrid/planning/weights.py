"""Planning and validation of row weights and feature weights."""

import numpy as np

from driftgrid.config.spec import Options, Roles
from driftgrid.errors import ColumnError, ConfigurationError
from driftgrid.features.rows import Rows

# With `MAX_ROW_WEIGHT`, this keeps squared weights within the range of a float.
_MIN_WEIGHT_UNIT = 1e-100
# `min_weight` is lowered for light rows by at most this factor, which is 20 half-lives.
_MIN_WEIGHT_RATIO = 1e-6
_MIN_FEATURE_WEIGHT = 1e-6


def plan_row_weights(options: Options, sample: Rows) -> tuple[dict[str, float], Rows]:
    """Return the spec's `weight_unit` and `min_weight`, and the rows of `sample` that have weight.

    The weights of `sample` are as in the input, and those of the result are in the unit. Methods
    treat a weight of 1 as one observation, so a typical row must not weigh less than that.
    """
    unit, min_weight = options.weight_unit or 1.0, options.min_weight
    if sample.weights is not None and sample.weights.any():
        sample = sample.drop_weightless()
        weights = sample.get_weights()
        if options.weight_unit is None:
            unit = float(np.clip(np.median(weights), _MIN_WEIGHT_UNIT, 1.0))
            if min_weight == Options.model_fields["min_weight"].default:
                min_weight *= float(np.clip(weights.min() / unit, _MIN_WEIGHT_RATIO, 1.0))
        sample = sample._replace(weights=weights / unit)
    else:
        sample = sample._replace(weights=None)
    return {"weight_unit": unit, "min_weight": min_weight}, sample


def check_feature_weights(options: Options, roles: Roles) -> None:
    """`options` has the exact names of the columns."""
    weights = options.feature_weights
    if (
        options.geo
        and len({weights[name] for name in ("geo", *options.geo) if name in weights}) > 1
    ):
        raise ConfigurationError(
            "feature_weights: latitude and longitude are one feature, and take one weight, "
            "such as geo=2."
        )
    clustered_names = {*roles.columns, *(feature.name for feature in roles.features)}
    for name, weight in weights.items():
        if 0 < weight < _MIN_FEATURE_WEIGHT:
            raise ConfigurationError(
                f"feature_weights: the weight of '{name}' must be 0 or at least "
                f"{_MIN_FEATURE_WEIGHT:g}."
            )
        if weight and name not in clustered_names:
            raise ColumnError(
                f"feature_weights: '{name}' is not a clustered column. Add it to --columns."
            )
    if not roles.columns:
        raise ColumnError("feature_weights: every clustered column has the weight 0.")
