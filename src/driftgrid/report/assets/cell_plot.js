// The plot of the cells. A `cell` is an index into the arrays of `scene`.

const MAX_CLUSTER_LABELS = 30;
const MAX_TOOLTIP_LENGTH = 60;
const MIN_LABEL_DISTANCE = 30; // in pixels
const MIN_TICK_DISTANCE = 60; // in pixels

const getCellAxes = () => [scene.axes[viewState.xAxisIndex], scene.axes[viewState.yAxisIndex]];
const sumWeights = (points) => points.reduce((sum, point) => sum + point.weight, 0);

function getCoordinate(axis, cell) {
  if (typeof axis.offsets === "string") axis.offsets = decodeArray(axis.offsets, Float32Array);
  return axis.midpoint + axis.offsets[cell];
}

function formatDegrees(value, kind) {
  const wrapped = kind === "longitude" ? value - 360 * Math.round(value / 360) : value;
  const magnitude = Number(Math.abs(wrapped).toFixed(5));
  const hemisphere = magnitude % 180 === 0 ? "" : (kind === "longitude" ? "EW" : "NS")[Number(wrapped < 0)];
  return `${magnitude}°${hemisphere}`;
}

function formatTooltipLine(axis, value) {
  if (axis.kind === "projection" || axis.kind === "log") return "";
  const digits = Math.min(4 + Math.log10(1 + Math.abs(value / (axis.limits[1] - axis.limits[0]))), 15);
  let text = formatNumber(value, digits);
  if (axis.kind === "discrete") text = axis.ticks[Math.round(value)]?.[1] ?? text;
  else if (axis.kind !== "linear") text = formatDegrees(Number(value.toFixed(4)), axis.kind);
  return `<br>${escapeHtml(axis.name)}: ${escapeHtml(text)}`;
}

function getFrameCells() {
  const firstCell = frames.slice(0, getFrameIndex()).reduce((sum, frame) => sum + frame.plottedCellCount, 0);
  return Array.from({ length: getFrame().plottedCellCount }, (_, index) => firstCell + index);
}

const getSelectedCells = () => getFrameCells().filter((cell) => scene.clusterIds[cell] === viewState.selectedId);

function getPoints(cells) {
  const [xAxis, yAxis] = getCellAxes();
  return cells.map((cell) => ({
    x: getCoordinate(xAxis, cell),
    y: getCoordinate(yAxis, cell),
    weight: scene.weights[cell],
  }));
}

function getVisiblePoints(cells, [xRange, yRange]) {
  return getPoints(cells).filter(({ x, y }) => isInRange(x, xRange) && isInRange(y, yRange));
}

function computeCentroid(points) {
  const computeMean = (key) => points.reduce((sum, point) => sum + point[key] * point.weight, 0) / sumWeights(points);
  return { x: computeMean("x"), y: computeMean("y") };
}

// Returns the initial ranges, extended to include `cells`.
function computeRangesIncluding(cells) {
  return getCellAxes().map((axis) => {
    const values = [...axis.limits, ...cells.map((cell) => getCoordinate(axis, cell))];
    const [low, high] = [Math.min(...values), Math.max(...values)];
    return [low - 0.08 * (high - low), high + 0.08 * (high - low)];
  });
}

// Unless the user has zoomed, a selected cluster is brought into view.
function getCellRanges() {
  const [limits, selectedCells] = [getCellAxes().map((axis) => axis.limits), getSelectedCells()];
  const isOutOfView = selectedCells.length > 0 && getVisiblePoints(selectedCells, limits).length === 0;
  const initialRanges = isOutOfView ? computeRangesIncluding(selectedCells) : limits;
  return viewState.cellsZoom.map((range, index) => range ?? initialRanges[index]);
}

function computeTicks(axis, range, unitsPerPixel) {
  if (axis.kind !== "latitude" && axis.kind !== "longitude") return axis.ticks;
  // The limits bound the number of ticks at any zoom.
  const [low, high] = range.map((degrees) => clamp(degrees, -720, 720));
  const minStep = Math.max(MIN_TICK_DISTANCE * unitsPerPixel, 1e-5);
  const power = 10 ** Math.floor(Math.log10(minStep));
  const step = [...[1, 2, 5, 10].map((factor) => factor * power).filter((size) => size <= 10), 30, 60]
    .find((size) => size >= minStep) ?? 90;
  const ticks = [];
  // Ticks extend beyond the range, since a map widens one axis to preserve its aspect ratio.
  for (let index = Math.floor(low / step) - 40; index <= high / step + 40; index++) {
    if (axis.kind === "longitude" || Math.abs(index * step) <= 90) {
      ticks.push([index * step, formatDegrees(index * step, axis.kind)]);
    }
  }
  return ticks;
}

function buildAxisLayout(axis, range, unitsPerPixel) {
  const ticks = computeTicks(axis, range, unitsPerPixel);
  return {
    ...AXIS_STYLE,
    type: "linear",
    title: { text: escapeHtml(axis.name) + (axis.kind === "log" ? " (log scale)" : ""), standoff: 8 },
    range: [...range],
    showticklabels: axis.kind !== "projection",
    ...(ticks && {
      tickvals: ticks.map(([position]) => position),
      ticktext: ticks.map(([, label]) => escapeHtml(label)),
    }),
  };
}

// All of `cells` have the same color.
function buildCellTrace(cells, isDimmed) {
  const [xAxis, yAxis] = getCellAxes();
  const [x, y] = [xAxis, yAxis].map((axis) => cells.map((cell) => getCoordinate(axis, cell)));
  const formatTitle = ([id, , , text]) => `<b>Cluster ${id}</b><br>${escapeHtml(truncateText(text, MAX_TOOLTIP_LENGTH))}`;
  const titles = new Map(getFrame().clusterRows.map((row) => [Number(row[0]), formatTitle(row)]));
  return {
    type: "scatter",
    mode: "markers",
    x,
    y,
    customdata: cells.map((cell) => scene.clusterIds[cell]),
    hoverinfo: "text",
    text: cells.map((cell, index) => {
      const title = titles.get(scene.clusterIds[cell]) ?? "<b>Noise</b>";
      const coordinates = formatTooltipLine(xAxis, x[index]) + formatTooltipLine(yAxis, y[index]);
      return `${title}<br>weight of this cell: ${formatNumber(scene.weights[cell], 4)}${coordinates}`;
    }),
    marker: {
      color: getClusterColor(scene.clusterIds[cells[0]]),
      size: cells.map((cell) => (scene.markerSizes[cell] / 10) * clamp(innerWidth / 900, 0.6, 1)),
      opacity: isDimmed ? 0.12 : 0.8,
      line: { width: 0 },
    },
  };
}

// Labels the clusters in `ids`, each in a dense bin near its centroid, unless labels would overlap.
function buildClusterAnnotations(ids, cells, ranges, [xScale, yScale]) {
  const cellsById = Map.groupBy(cells, (cell) => scene.clusterIds[cell]);
  const getDistance = (a, b) => Math.hypot((a.x - b.x) / xScale, (a.y - b.y) / yScale);
  const getBinKey = ({ x, y }) => `${Math.round(x / xScale / 20)} ${Math.round(y / yScale / 20)}`;
  const annotations = [];
  for (const id of ids) {
    if (annotations.length === MAX_CLUSTER_LABELS) break;
    const points = getVisiblePoints(cellsById.get(id) ?? [], ranges);
    if (!points.length) continue;
    const centroid = computeCentroid(points);
    const bins = [...Map.groupBy(points, getBinKey).values()];
    const maxBinWeight = Math.max(...bins.map(sumWeights));
    const { x, y } = bins
      .filter((bin) => sumWeights(bin) >= maxBinWeight / 3)
      .flat()
      .reduce((nearest, point) => (getDistance(point, centroid) < getDistance(nearest, centroid) ? point : nearest));
    if (annotations.every((other) => getDistance(other, { x, y }) > MIN_LABEL_DISTANCE)) {
      annotations.push({ ...buildIdAnnotation(id, x, y), ax: 14, ay: -16 });
    }
  }
  return annotations;
}

function renderCellPlot() {
  const [frame, cells, [xAxis, yAxis], ranges] = [getFrame(), getFrameCells(), getCellAxes(), getCellRanges()];
  const { selectedId } = viewState;
  const hasSelection = getClusterIds(frame).includes(selectedId);
  // One trace per color, with noise at the back and the selected cluster in front.
  const layers = Map.groupBy(cells, (cell) => {
    const id = scene.clusterIds[cell];
    return id === selectedId ? palette.length : id % palette.length;
  });
  const traces = [...layers]
    .sort(([a], [b]) => a - b)
    .map(([key, layer]) => buildCellTrace(layer, hasSelection && key !== palette.length));
  const isMap = xAxis.kind === "longitude" && yAxis.kind === "latitude";
  const scaleRatio = 1 / Math.max(Math.cos(((ranges[1][0] + ranges[1][1]) * Math.PI) / 360), 0.1);
  // In units per pixel, without the approximate margins.
  const { clientWidth, clientHeight } = getElement("cells");
  let scales = [clientWidth, clientHeight].map((size, index) => (ranges[index][1] - ranges[index][0]) / (size - 70));
  if (isMap) scales = [1, 1 / scaleRatio].map((factor) => factor * Math.max(scales[0], scales[1] * scaleRatio));
  const layout = {
    showlegend: false,
    xaxis: buildAxisLayout(xAxis, ranges[0], scales[0]),
    yaxis: buildAxisLayout(yAxis, ranges[1], scales[1]),
    annotations: buildClusterAnnotations(hasSelection ? [selectedId] : getClusterIds(frame), cells, ranges, scales),
  };
  if (isMap) Object.assign(layout.yaxis, { scaleanchor: "x", scaleratio: scaleRatio });
  const hasCoastlines = isMap && scene.coastlines[0].length > 0;
  if (hasCoastlines) {
    const [x, y] = scene.coastlines;
    traces.unshift({ type: "scatter", mode: "none", x, y, fill: "toself", fillcolor: "#e9e6df", hoverinfo: "skip" });
  }
  renderPlot("cells", traces, layout);
  const hiddenCount = cells.length - getVisiblePoints(cells, getDisplayedRanges("cells")).length;
  getElement("cells-note").textContent = joinSentences([
    xAxis.kind === "projection" &&
      "This view flattens all columns into two directions, so clusters that overlap here may differ elsewhere.",
    frame.plottedCellCount < frame.cellCount &&
      `${formatInteger(frame.plottedCellCount)} of ${formatCount(frame.cellCount, "cell")} are drawn.`,
    hiddenCount > 0 && `Out of view: ${formatCount(hiddenCount, "cell")}.`,
    hasCoastlines && "Coastlines: GSHHG (Wessel and Smith, LGPL).",
  ]);
}

function setUpCellPlot() {
  scene.coastlines = scene.coastlines.map((coordinates) => decodeArray(coordinates, Float32Array));
  scene.clusterIds = decodeArray(scene.clusterIds, Int32Array);
  scene.weights = decodeArray(scene.weights, Float32Array);
  scene.markerSizes = decodeArray(scene.markerSizes, Uint8Array);
  for (const [elementId, stateKey] of [["x-axis", "xAxisIndex"], ["y-axis", "yAxisIndex"]]) {
    const menu = getElement(elementId);
    menu.append(...scene.axes.map((axis, index) => new Option(axis.name, index)));
    menu.onchange = () => updateViewState({ [stateKey]: Number(menu.value), cellsZoom: NO_ZOOM });
    observeViewState([stateKey], () => (menu.value = viewState[stateKey]));
  }
  observeViewState(["time", "selectedId", "xAxisIndex", "yAxisIndex", "cellsZoom"], renderCellPlot);
  setUpPlot("cells", {
    onPointClick: ({ customdata }) => toggleSelection(customdata),
    // Without a selection the coordinates are NaN, which leaves the center unchanged.
    getZoomCenter: () => Object.values(computeCentroid(getPoints(getSelectedCells()))),
  });
  const showAll = () => setZoom("cells", computeRangesIncluding(getFrameCells()));
  const properties = { type: "button", textContent: "All", title: "Show all cells", ariaLabel: "Show all cells" };
  getElement("cells-zoom").append(createElement("button", { ...properties, onclick: showAll }));
}
