// The chart of the clusters' weights over time, or a bar chart if there is one snapshot.

const MAX_BOLD_SERIES = 10;
const EVENT_SYMBOLS = { born: "triangle-up", merged: "diamond", split: "star", faded: "x" };
// Maps each cluster id to its time series, { times, weights }.
const seriesById = new Map();

const isLogScale = () => viewState.logScale ?? shouldUseLogScale();

function decodeWeightSeries() {
  const ids = decodeArray(viewModel.weights.clusterIds, Int32Array);
  const values = decodeArray(viewModel.weights.values, Float32Array);
  let offset = 0;
  viewModel.weights.times.forEach((time, index) => {
    for (const end = offset + viewModel.weights.clusterCounts[index]; offset < end; offset++) {
      if (!seriesById.has(ids[offset])) seriesById.set(ids[offset], { times: [], weights: [] });
      seriesById.get(ids[offset]).times.push(time);
      seriesById.get(ids[offset]).weights.push(values[offset]);
    }
  });
}

// On a linear scale, one dominant cluster would make the other series unreadable.
function shouldUseLogScale() {
  const peaks = [...seriesById.values()].map(({ weights }) => Math.max(...weights)).sort((a, b) => b - a);
  return peaks[0] > 15 * peaks[Math.min(3, peaks.length - 1)];
}

// Returns the selected cluster, or else the clusters with the highest weight summed over time.
function getBoldIds() {
  if (seriesById.has(viewState.selectedId)) return new Set([viewState.selectedId]);
  const totals = [...seriesById].map(([id, { weights }]) => [id, weights.reduce((sum, weight) => sum + weight)]);
  const boldCount = totals.length > 2 * MAX_BOLD_SERIES ? MAX_BOLD_SERIES : totals.length;
  return new Set(totals.sort(([, a], [, b]) => b - a).slice(0, boldCount).map(([id]) => id));
}

// Returns the first point of a cluster's series at or after `time`, or else its last point.
function getSeriesPoint(id, time) {
  const { times, weights } = seriesById.get(id);
  const nextIndex = times.findIndex((other) => other >= time);
  const index = nextIndex < 0 ? times.length - 1 : nextIndex;
  return [toAxisTime(times[index]), weights[index]];
}

function buildWeightTraces(boldIds) {
  const sortedIds = [...seriesById.keys()].sort((a, b) => boldIds.has(a) - boldIds.has(b));
  const layers = Map.groupBy(sortedIds, (id) => `${boldIds.has(id)} ${getClusterColor(id)}`);
  const axisTimes = new Map(viewModel.weights.times.map((time) => [time, toAxisTime(time)]));
  return [...layers.values()].map((ids) => ({
    type: "scatter",
    mode: "lines",
    showlegend: false,
    x: ids.flatMap((id) => [...seriesById.get(id).times.map((time) => axisTimes.get(time)), null]),
    y: ids.flatMap((id) => [...seriesById.get(id).weights, null]),
    customdata: ids.flatMap((id) => [...seriesById.get(id).times.map(() => id), null]),
    hovertemplate: "<b>Cluster %{customdata}</b><br>weight %{y:,.3~r}<extra></extra>",
    line: { color: getClusterColor(ids[0]), width: boldIds.has(ids[0]) ? 2.2 : 1 },
    opacity: boldIds.has(ids[0]) ? 1 : 0.2,
  }));
}

// Dotted lines that connect the cluster of each merge or split to its related clusters.
function buildEventLinkTrace(events, boldIds) {
  const hasSelection = seriesById.has(viewState.selectedId);
  const points = events.flatMap(({ id, time, related }) =>
    related
      .filter((relatedId) => seriesById.has(relatedId) && boldIds.has(relatedId) && (boldIds.has(id) || hasSelection))
      .flatMap((relatedId) => [getSeriesPoint(id, time), getSeriesPoint(relatedId, time), [null, null]]),
  );
  const line = { color: "#8993a3", width: 1, dash: "dot" };
  const [x, y] = [0, 1].map((index) => points.map((point) => point[index]));
  return { type: "scatter", mode: "lines", x, y, line, showlegend: false, hoverinfo: "skip" };
}

// Two traces for each kind of event: its legend entry, and its markers.
function buildEventMarkerTraces(allEvents, boldIds) {
  const boldSize = allEvents.length > 60 ? 9 : 13;
  return Object.entries(EVENT_SYMBOLS).flatMap(([kind, symbol]) => {
    const events = allEvents.filter((event) => event.kind === kind);
    const points = events.map(({ id, time }) => getSeriesPoint(id, time));
    const baseTrace = { type: "scatter", mode: "markers", name: kind, legendgroup: kind };
    return [
      { ...baseTrace, x: [null], y: [null], marker: { symbol, size: 11, color: "#5a6575" } },
      {
        ...baseTrace,
        showlegend: false,
        x: points.map(([time]) => time),
        y: points.map(([, weight]) => weight),
        customdata: events.map(({ id }) => id),
        hoverinfo: "text",
        text: events.map((event) => [event.label, describeEvent(event), describeEvidence(event)].map(escapeHtml).join("<br>")),
        cliponaxis: false,
        marker: {
          symbol,
          size: events.map(({ id }) => (boldIds.has(id) ? boldSize : 5)),
          opacity: events.map(({ id }) => (boldIds.has(id) ? 1 : 0.25)),
          color: events.map(({ id }) => getClusterColor(id)),
          line: { width: 0 },
        },
      },
    ];
  });
}

// Labels each bold series at its peak, unless labels would overlap.
function buildSeriesAnnotations(boldIds) {
  const toAxisWeight = isLogScale() ? Math.log10 : Number;
  const { times } = viewModel.weights;
  const peaks = [...boldIds].filter((id) => seriesById.has(id)).map((id) => {
    const series = seriesById.get(id);
    const maxWeight = Math.max(...series.weights);
    return { id, time: series.times[series.weights.indexOf(maxWeight)], y: toAxisWeight(maxWeight) };
  });
  const minTimeSpacing = (36 / getElement("weights").clientWidth) * (times.at(-1) - times[0]);
  const minYSpacing = 0.09 * Math.max(...peaks.map(({ y }) => Math.abs(y)));
  const isOverlapping = (a, b) => Math.abs(a.time - b.time) < minTimeSpacing && Math.abs(a.y - b.y) < minYSpacing;
  return peaks
    .filter((peak, index) => !peaks.slice(0, index).some((other) => isOverlapping(peak, other)))
    .map(({ id, time, y }) => ({ ...buildIdAnnotation(id, toAxisTime(time), y), ax: -14, ay: -14 }));
}

function buildWeightBarTrace() {
  const ids = [...seriesById.keys()];
  const isDimmed = (id) => seriesById.has(viewState.selectedId) && id !== viewState.selectedId;
  return {
    type: "bar",
    x: ids.map(String),
    y: ids.map((id) => seriesById.get(id).weights[0]),
    customdata: ids,
    hovertemplate: "<b>Cluster %{x}</b><br>weight %{y:,.3~r}<extra></extra>",
    marker: { color: ids.map(getClusterColor), opacity: ids.map((id) => (isDimmed(id) ? 0.15 : 1)) },
  };
}

function renderWeightChart() {
  const scale = isLogScale() ? { type: "log", dtick: 1 } : { type: "linear", rangemode: "tozero" };
  const yaxis = { ...AXIS_STYLE, ...scale, title: { text: "weight", standoff: 8 } };
  getElement("log-scale").checked = isLogScale();
  if (viewModel.weights.times.length === 1) {
    const xaxis = { ...AXIS_STYLE, type: "category", title: { text: "cluster" } };
    renderPlot("weights", [buildWeightBarTrace()], { xaxis, yaxis });
    return;
  }
  const boldIds = getBoldIds();
  const events = viewModel.events.latest.filter(({ id }) => seriesById.has(id));
  const traces = [
    ...buildWeightTraces(boldIds),
    buildEventLinkTrace(events, boldIds),
    ...buildEventMarkerTraces(events, boldIds),
  ];
  renderPlot("weights", traces, { ...buildTimeLayout(), yaxis, annotations: buildSeriesAnnotations(boldIds) });
}

function setUpWeightChart() {
  const { halfLife, weightColumn, snapshotCount } = viewModel;
  const isTimeSeries = viewModel.weights.times.length > 1;
  if (!isTimeSeries) getElement("weights-title").textContent = "How large they are";
  getElement("weights-note").textContent = joinSentences([
    halfLife
      ? `A cluster's weight counts its recent rows: a new row counts ${weightColumn ? `its ${weightColumn}` : 1}, and half as much after each ${halfLife}.`
      : `A cluster's weight is ${weightColumn ? `the sum of ${weightColumn} in its rows` : "its number of rows"}.`,
    isTimeSeries && seriesById.size > 2 * MAX_BOLD_SERIES &&
      `Of the run's ${formatInteger(seriesById.size)} clusters, the ${MAX_BOLD_SERIES} heaviest are in bold.`,
    frames.length < snapshotCount &&
      `The slider stops at ${frames.length} of the ${formatInteger(snapshotCount)} snapshots.`,
  ]);
  getElement("log-scale").onchange = ({ target }) =>
    updateViewState({ logScale: target.checked, weightsZoom: [viewState.weightsZoom[0], null] });
  observeViewState(["selectedId", "logScale", "weightsZoom"], renderWeightChart);
  setUpTimeChart("weights", ({ customdata }) => toggleSelection(customdata));
}
