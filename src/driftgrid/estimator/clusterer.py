"""Stream clustering in one process, behind scikit-learn's and River's interfaces."""

import math
from collections.abc import Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
from sklearn.base import BaseEstimator, ClusterMixin

from driftgrid.analysis.cluster_sample import ClusterSample
from driftgrid.analysis.descriptions import describe_clusters
from driftgrid.analysis.snapshot import NOISE, Event
from driftgrid.arrays import Floats, Ints
from driftgrid.config.options import read_settings
from driftgrid.config.spec import Spec
from driftgrid.errors import NoResultError
from driftgrid.estimator.estimator_state import EstimatorState, SavedModel
from driftgrid.estimator.online_model import OnlineModel
from driftgrid.estimator.query_alerts import compute_p_values, select_alerts
from driftgrid.estimator.row_buffer import RowBuffer
from driftgrid.estimator.row_labeler import RowLabeler, RowPredictor, RowScorer
from driftgrid.pipeline.examples import build_example_table
from driftgrid.pipeline.frames import add_sample_weights, to_table
from driftgrid.pipeline.prediction import predict_rows
from driftgrid.planning.options import build_options
from driftgrid.state.serialization import deserialize, serialize

_MIN_REFRESH_ROWS = 8
Duration = float | str | timedelta | None
Columns = Sequence[str] | str | None


class Clusterer(ClusterMixin, BaseEstimator):  # type: ignore[misc]
    """Finds the clusters in a stream of rows, and scores outliers.

    Rows are reduced to exponentially decayed sums on a sparse grid, and the cells are clustered
    whenever a result is needed. Each parameter that is None is chosen from a sample, or has the
    default of `driftgrid run`. A list of columns may also be one comma-separated string.

    Parameters
    ----------
    columns : list of str, optional
        The columns to cluster. By default, all but times, identifiers and free text.
    keep : list of str, optional
        Columns that are not clustered, and appear in `examples` and in the clusters' profiles.
        Prediction does not need them.
    time : str, optional
        The column of event times: dates or numbers. By default, time is the row number.
    half_life : float, str or timedelta, optional
        The age at which a row has half its weight: ``"10m"``, or a number in the unit of `time`.
        Without it and without `time`, nothing decays.
    every : float, str or timedelta, optional
        The interval between scheduled snapshots, which `predict_one` and `score_one` use.
    method : {"auto", "mixed", "tdca", "fractal", "uncertain"}, optional
        The clustering method. The default is "auto".
    cell_size : float, str or mapping, optional
        The width of a cell, for all columns or by column. With `geo`, a distance: ``"500m"``.
    detail : float, optional
        Above 1 for finer clusters, below 1 for coarser ones. The default is 1.
    min_cluster_size : float, optional
        The least weight of a cluster: a number of rows, if they have no weights and no decay.
    target_clusters : int, optional
        The number of clusters to aim for. The method "fractal" does not support it.
    geo : pair of str, optional
        The columns of latitude and longitude, in degrees.
    categorical : list of str, optional
        Numeric columns whose values are categories.
    ordinal : mapping of str to list of str, optional
        The levels of each ordinal column, in ascending order.
    cyclic : mapping of str to float, optional
        The period of each column that wraps around, such as ``{"hour": 24}``.
    vector_metric : {"cosine", "euclidean"}, optional
        The distance in columns of equal-length lists of numbers. The default is "cosine".
    weight : str, optional
        A column that says how many times each row counts. Prediction does not need it.
    feature_weights : mapping of str to float, optional
        A factor on the distances in each column. The default is 1, and 0 leaves a column out.
    error : mapping of str to str or float, optional
        Each column's measurement error, as another column or a constant, for "uncertain".
    alert_rate : float or str, optional
        The highest p-value of `find_alerts`, such as ``0.001`` or ``"0.1%"``. A rate under 0.001
        also enlarges the sample from which p-values start.
    max_cells : int, optional
        The number of cells above which they are made wider. The default is 200,000.
    parameters : mapping, optional
        The method's own parameters.
    settings : mapping, optional
        Any other key of a spec. These override `spec`, and the parameters above override both.
    spec : str or Path, optional
        A TOML file of settings, such as the ``spec.toml`` of a run.

    Attributes
    ----------
    labels_ : ndarray of int
        After `fit`, the cluster of each row, or -1 for noise.

    References
    ----------
    Y. Chen and L. Tu, "Density-Based Clustering for Real-Time Stream Data", KDD 2007, for the
    decayed grid. Each module of `driftgrid.methods` gives the sources of its method.

    Examples
    --------
    >>> import numpy as np
    >>> random = np.random.default_rng(0)
    >>> rows = random.normal(size=(2000, 2)) + random.choice([0, 12], size=(2000, 1))
    >>> model = Clusterer().partial_fit(rows)
    >>> model.n_clusters
    2
    >>> model.predict([[100.0, -100.0]])
    array([-1])
    """

    def __init__(
        self,
        *,
        columns: Columns = None,
        keep: Columns = None,
        time: str | None = None,
        half_life: Duration = None,
        every: Duration = None,
        method: str | None = None,
        cell_size: float | str | Mapping[str, float | str] | None = None,
        detail: float | None = None,
        min_cluster_size: float | None = None,
        target_clusters: int | None = None,
        geo: Columns = None,
        categorical: Columns = None,
        ordinal: Mapping[str, Sequence[str]] | Columns = None,
        cyclic: Mapping[str, float] | str | None = None,
        vector_metric: str | None = None,
        weight: str | None = None,
        feature_weights: Mapping[str, float] | str | None = None,
        error: Mapping[str, str | float] | str | None = None,
        alert_rate: float | str | None = None,
        max_cells: int | None = None,
        parameters: Mapping[str, Any] | None = None,
        settings: Mapping[str, Any] | None = None,
        spec: str | Path | None = None,
    ) -> None:
        self.columns = columns
        self.keep = keep
        self.time = time
        self.half_life = half_life
        self.every = every
        self.method = method
        self.cell_size = cell_size
        self.detail = detail
        self.min_cluster_size = min_cluster_size
        self.target_clusters = target_clusters
        self.geo = geo
        self.categorical = categorical
        self.ordinal = ordinal
        self.cyclic = cyclic
        self.vector_metric = vector_metric
        self.weight = weight
        self.feature_weights = feature_weights
        self.error = error
        self.alert_rate = alert_rate
        self.max_cells = max_cells
        self.parameters = parameters
        self.settings = settings
        self.spec = spec
        self._reset_state()

    def fit(self, X: Any, y: None = None, sample_weight: Any = None) -> Self:
        """Discard what was learned, learn `X` as a bounded input, and set `labels_`.

        Parameters
        ----------
        X : pandas, Arrow or Polars frame, NumPy array, or list of dicts
            The rows. Those that cannot be used raise a `RejectedRowsWarning`.
        y : None
            Ignored.
        sample_weight : array of shape (rows,) or float, optional
            How many times each row counts. It multiplies the column `weight`.
        """
        self._reset_state()
        table = to_table(X)
        weighted = table if sample_weight is None else add_sample_weights(table, sample_weight)
        self._flush_buffer().add_bounded_input(weighted)
        self.labels_ = self.predict(table)
        return self

    def fit_predict(self, X: Any, y: None = None, sample_weight: Any = None) -> Ints:
        """Call `fit`, and return `labels_`.

        Parameters
        ----------
        X : pandas, Arrow or Polars frame, NumPy array, or list of dicts
            The rows.
        y : None
            Ignored.
        sample_weight : array of shape (rows,) or float, optional
            How many times each row counts. It multiplies the column `weight`.
        """
        return self.fit(X, sample_weight=sample_weight).labels_

    def partial_fit(self, X: Any, y: None = None, sample_weight: Any = None) -> Self:
        """Learn the stream's next rows.

        Parameters
        ----------
        X : pandas, Arrow or Polars frame, NumPy array, or list of dicts
            The rows. Columns are matched by name, and an array's by index.
        y : None
            Ignored.
        sample_weight : array of shape (rows,) or float, optional
            How many times each row counts. It multiplies the column `weight`.
        """
        state = self._flush_buffer()
        if sample_weight is None:
            state.add_batch(X)
        else:
            state.add_batch(add_sample_weights(state.convert_frame(X), sample_weight))
        return self

    def learn_one(self, x: Mapping[Any, Any], sample_weight: float | None = None) -> None:
        """Learn the stream's next row.

        Parameters
        ----------
        x : mapping
            The row's value in each column. An absent key is a missing value.
        sample_weight : float, optional
            How many times the row counts. It multiplies the column `weight`.
        """
        buffer = self._buffer
        try:
            buffer.items += buffer.extract_items(x)
        except KeyError:
            buffer.items += buffer.extract_incomplete_row(x)
        if sample_weight is not None:
            buffer.set_last_weight(sample_weight)
        if len(buffer.items) >= buffer.capacity and not buffer.try_extend_block(x):
            self._start_next_block(x)

    def predict(self, X: Any) -> Ints:
        """Return each row's cluster id by all that has been learned, or -1 for noise.

        Parameters
        ----------
        X : pandas, Arrow or Polars frame, NumPy array, or list of dicts
            The rows. One that cannot be used gets -1, with a `RejectedRowsWarning`.
        """
        model, table = self._get_model(), self._to_query_table(X)
        if model is None:
            return np.full(len(table), NOISE)
        return predict_rows(table, model.spec.roles, model.get_labeler().predict_clusters, NOISE)

    def outlier_score(self, X: Any) -> Floats:
        """Return each row's outlier score: about 1 if it is typical, and NaN before any learning.

        Parameters
        ----------
        X : pandas, Arrow or Polars frame, NumPy array, or list of dicts
            The rows. One that cannot be used gets NaN, with a `RejectedRowsWarning`.
        """
        model, table = self._get_model(), self._to_query_table(X)
        if model is None:
            return np.full(len(table), math.nan)
        return predict_rows(table, model.spec.roles, model.get_scorer().score_rows, math.nan)

    def outlier_p_value(self, X: Any) -> Floats:
        """Return for each row the fraction of recent rows that scored at least as high.

        Query rows before learning them. The result is NaN before any learning.

        Parameters
        ----------
        X : pandas, Arrow or Polars frame, NumPy array, or list of dicts
            The rows. One that cannot be used gets NaN, with a `RejectedRowsWarning`.
        """
        scores = self.outlier_score(X)
        return compute_p_values(self._flush_buffer(), scores)

    def find_alerts(self, X: Any) -> pa.Table:
        """Return the rows whose `outlier_p_value` is at most `alert_rate`, with the reasons.

        Parameters
        ----------
        X : pandas, Arrow or Polars frame, NumPy array, or list of dicts
            The rows. One that cannot be used raises a `RejectedRowsWarning`, and no alert.

        Returns
        -------
        pyarrow.Table
            The columns of `Run.alerts` after `time`, with `row` the index in `X`. Those of the time
            column and the kept columns that `X` has come last.

        Raises
        ------
        ConfigurationError
            If `alert_rate` is not set.
        """
        scores = self.outlier_score(X)
        return select_alerts(self._flush_buffer(), self._to_query_table(X), scores)

    def predict_one(self, x: Mapping[Any, Any]) -> int:
        """Return one row's cluster id, or -1 for noise.

        The clusters are refreshed after `every`, or else when a fifth of the weight is new.

        Parameters
        ----------
        x : mapping
            The row's value in each column. An absent key is a missing value.
        """
        labeler = self._get_row_predictor(RowLabeler, x)
        return NOISE if labeler is None else labeler.predict_cluster(x)

    def score_one(self, x: Mapping[Any, Any]) -> float:
        """Return one row's outlier score, by a model that is refreshed as for `predict_one`.

        Parameters
        ----------
        x : mapping
            The row's value in each column. An absent key is a missing value.
        """
        scorer = self._get_row_predictor(RowScorer, x)
        return math.nan if scorer is None else scorer.score_row(x)

    @property
    def clusters(self) -> pa.Table:
        """One row for each cluster: its id, weight, center, extent, description and profile."""
        model = self._get_fitted_model()
        return describe_clusters(model.spec, model.get_snapshot())

    @property
    def examples(self) -> pa.Table:
        """Up to five typical and distinct rows of each cluster, with the kept columns."""
        model = self._get_fitted_model()
        return build_example_table(model.spec, model.get_snapshot())

    @property
    def n_clusters(self) -> int:
        """The number of clusters, which is 0 before any learning."""
        model = self._get_model()
        return 0 if model is None else len(ClusterSample(model.spec, model.get_snapshot()).ids)

    @property
    def events(self) -> list[Event]:
        """The clusters that were born, merged, split or faded between the last two clusterings."""
        model = self._get_model()
        return [] if model is None else model.get_snapshot().events

    @property
    def plan(self) -> Spec:
        """The settings in use, including those that were chosen from the sample."""
        return self._get_fitted_model().spec

    @property
    def rejected(self) -> pa.Table:
        """The latest 10,000 rows that could not be learned: row, reason and record."""
        self._get_model()
        return self._flush_buffer().rejected

    @property
    def held_row_count(self) -> int:
        """The number of rows that are ahead of the stream, and await the rows that follow them."""
        return self._flush_buffer().held_row_count

    def plot(self, x: str | None = None, y: str | None = None) -> Any:
        """Return a Plotly figure of the cells, colored by cluster.

        Parameters
        ----------
        x, y : str, optional
            The columns on the axes. By default, the first two, or a projection if there are more.
        """
        from driftgrid.report import plot_snapshot

        model = self._get_fitted_model()
        return plot_snapshot(model.spec, model.get_snapshot(), x, y)

    def save(self, path: str | Path) -> None:
        """Write the model, so that `Clusterer.load` can continue learning from here.

        Parameters
        ----------
        path : str or Path
            The file, which is replaced atomically.
        """
        temporary_path = Path(f"{path}.unfinished")
        temporary_path.write_bytes(serialize(self._flush_buffer().snapshot_state()))
        temporary_path.replace(path)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Return the model that `save` wrote, in this release or an earlier one.

        Parameters
        ----------
        path : str or Path
            The file.

        Raises
        ------
        CorruptDataError
            If the file is damaged, or is not a model.
        FormatVersionError
            If a later release wrote it.
        """
        state = EstimatorState.from_state(deserialize(Path(path).read_bytes(), SavedModel, path))
        settings = state.options.model_dump(exclude_defaults=True)
        keywords = {key: settings.pop(key) for key in cls._get_param_names() if key in settings}
        clusterer = cls(**keywords, settings=settings)
        clusterer._state = state
        return clusterer

    def __sklearn_is_fitted__(self) -> bool:
        return self._state is not None or bool(self._buffer.items)

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        from driftgrid.report import render_summary_html

        bundle: dict[str, str] = super()._repr_mimebundle_(**options)
        if model := self._get_model():
            bundle["text/html"] = render_summary_html(model.spec, model.get_snapshot())
        return bundle

    def _reset_state(self) -> None:
        self._state: EstimatorState | None = None
        self._buffer = RowBuffer()
        # Each predictor, with the row count at which it expires.
        self._row_predictors: dict[type[RowPredictor], tuple[Any, float]] = {}

    def _start_next_block(self, last_row: Mapping[Any, Any]) -> None:
        self._buffer = RowBuffer.for_next_block(self._flush_buffer(), last_row)

    def _flush_buffer(self) -> EstimatorState:
        """Return the state, with every buffered row in it."""
        if self._state is None:
            keywords = self.get_params(deep=False)
            path, settings = keywords.pop("spec"), keywords.pop("settings")
            saved = read_settings(path) if path else {}
            options = build_options({"shards": 1}, saved, settings or {}, keywords)
            self._state = EstimatorState(options)
        if self._buffer.items:
            self._buffer.flush_into(self._state)
        return self._state

    def _to_query_table(self, rows: Any) -> pa.Table:
        """An array may lack the weight column and the kept columns."""
        state = self._flush_buffer()
        weight, keep = state.options.weight, state.options.keep
        return state.convert_frame(rows, [*([weight] if weight else []), *keep])

    def _get_model(self) -> OnlineModel | None:
        return self._flush_buffer().get_model() if self.__sklearn_is_fitted__() else None

    def _get_fitted_model(self) -> OnlineModel:
        model = self._get_model()
        if model is None:
            raise NoResultError("The model has learned no rows yet.")
        return model

    @staticmethod
    def _estimate_active_rows(model: OnlineModel) -> float:
        """Return the total weight, unless row weights raise it above the decayed row count."""
        row_count = float(model.row_count)
        if math.isfinite(model.spec.half_life) and model.max_time > model.min_time:
            half_lives = (model.max_time - model.min_time) / model.spec.half_life
            row_count = min(row_count, 2 * row_count / half_lives)
        summary = model.get_summary()
        return min(float(summary.weights.sum()), max(row_count, summary.size))

    def _get_row_predictor[Predictor: RowPredictor](
        self, kind: type[Predictor], example: Mapping[Any, Any]
    ) -> Predictor | None:
        cached: tuple[Predictor | None, float] = self._row_predictors.get(kind, (None, 0.0))
        predictor, expiry = cached
        if self._state and self._state.row_count + self._buffer.row_count < expiry:
            return predictor
        model = self._get_model()
        if model is None:
            return None
        predictor = kind(model, example)
        interval = max(self._estimate_active_rows(model) / 4, _MIN_REFRESH_ROWS)
        if math.isfinite(model.spec.every) and model.max_time > model.min_time:
            interval = model.spec.every * model.row_count / (model.max_time - model.min_time)
        self._row_predictors[kind] = predictor, self._flush_buffer().row_count + interval
        return predictor
