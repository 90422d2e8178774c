// What all plots share: style, clicks, and zooming by mouse, keyboard and touch.

const FONT = { family: "system-ui, sans-serif", size: 13, color: "#1c2430" };
const AXIS_STYLE = { gridcolor: "#edf0f4", linecolor: "#c9cfd8", zeroline: false, automargin: true };
const PAN_FRACTION = 0.4;

// Plotly interprets some HTML tags in labels.
const escapeHtml = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const isInRange = (value, [low, high]) => value >= low && value <= high;
const setZoom = (plotId, zoom) => isZoom(zoom) && updateViewState({ [`${plotId}Zoom`]: zoom });

function toAxisTime(time) {
  if (!viewModel.hasTimestamps) return time;
  return new Date(clamp(time, -MAX_TIMESTAMP, MAX_TIMESTAMP)).toISOString().slice(0, -1);
}

// Returns the displayed range of the x axis and of the y axis. A date becomes milliseconds.
function getDisplayedRanges(plotId) {
  const parseDate = (text) => Date.parse(`${text.length > 10 ? text.replace(" ", "T") : `${text}T00:00`}Z`);
  const { xaxis, yaxis } = getElement(plotId).layout;
  return [xaxis, yaxis].map(({ type, range }) => range.map(type === "date" ? parseDate : Number));
}

// The layout of a chart over time, with a cursor at the slider's time.
function buildTimeLayout() {
  const type = viewModel.hasTimestamps ? "date" : "linear";
  return {
    xaxis: { ...AXIS_STYLE, type, title: { text: escapeHtml(viewModel.timeAxisTitle), standoff: 8 } },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
    shapes: buildCursorShapes(),
  };
}

function buildCursorShapes() {
  const x = toAxisTime(getFrame().time);
  const line = { color: "#1c2430", width: 1, dash: "dot" };
  return [{ type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1, line }];
}

// `name` identifies the cluster in a click event.
function buildIdAnnotation(id, x, y) {
  const style = { font: { size: 12 }, bgcolor: "rgba(255,255,255,0.9)", borderwidth: 2, borderpad: 1 };
  const label = { text: `<b>${id}</b>`, name: String(id), captureevents: true, bordercolor: getClusterColor(id) };
  return { ...style, ...label, x, y, arrowhead: 0, arrowwidth: 1 };
}

function renderPlot(plotId, traces, layout) {
  const plot = getElement(plotId);
  viewState[`${plotId}Zoom`].forEach((range, index) => {
    const axis = index ? layout.yaxis : layout.xaxis;
    if (range) axis.range = range.map(axis.type === "date" ? toAxisTime : Number);
  });
  // Plotly's own Autoscale would include all coastlines and far cells.
  const resetButton = { name: "Autoscale", icon: Plotly.Icons.autoscale, click: () => setZoom(plotId, NO_ZOOM) };
  const config = {
    responsive: true,
    displaylogo: false,
    showTips: false,
    doubleClick: false,
    doubleClickDelay: 0, // `setUpPlot` detects double-clicks
    modeBarButtons: [["zoom2d", "pan2d", resetButton, "toImage"]],
  };
  const margin = { l: 30, r: 10, t: 24, b: 40 };
  const dragmode = plot.layout?.dragmode ?? "zoom";
  Plotly.react(plot, traces, { font: FONT, hovermode: "closest", margin, dragmode, ...layout }, config);
}

// Adds the listeners and the zoom buttons to a plot that has been rendered.
// `getZoomCenter` returns the point to zoom in on, with a coordinate for each axis that the buttons change.
function setUpPlot(plotId, { onPointClick, getZoomCenter }) {
  const plot = getElement(plotId);
  let stateBeforeClick = {};
  // A double-click undoes its first click, and Plotly never sees the second.
  const handleMouseDown = (event) => {
    if (event.target.closest(".legend, .modebar")) return;
    if (event.detail < 2) {
      stateBeforeClick = { time: viewState.time, selectedId: viewState.selectedId };
      return;
    }
    event.stopPropagation();
    event.preventDefault();
    updateViewState({ ...stateBeforeClick, [`${plotId}Zoom`]: NO_ZOOM });
  };
  plot.addEventListener("mousedown", handleMouseDown, { capture: true });
  plot.on("plotly_click", ({ points }) => onPointClick(points[0]));
  plot.on("plotly_clickannotation", ({ annotation, event }) => {
    if (event.detail < 2) toggleSelection(Number(annotation.name));
  });
  plot.on("plotly_relayout", (changes) => {
    if (!Object.keys(changes).some((key) => key.includes("range"))) return;
    const axes = [plot.layout.xaxis, plot.layout.yaxis];
    setZoom(plotId, getDisplayedRanges(plotId).map((range, index) => (axes[index].autorange ? null : range)));
  });
  // Without touch events Plotly starts no drag, so a swipe scrolls the page. A tap still arrives as a click.
  plot.addEventListener("touchstart", (event) => event.stopPropagation(), { capture: true, passive: true });
  addZoomButtons(plotId, getZoomCenter);
}

function addZoomButtons(plotId, getZoomCenter) {
  const axisCount = getZoomCenter().length;
  const changeRanges = (changeRange) => {
    const ranges = getDisplayedRanges(plotId).slice(0, axisCount).map(changeRange);
    setZoom(plotId, Object.assign([...viewState[`${plotId}Zoom`]], ranges));
  };
  const zoomBy = (factor, center = []) =>
    changeRanges(([low, high], index) => {
      const midpoint = isInRange(center[index], [low, high]) ? center[index] : (low + high) / 2;
      return [-1, 1].map((sign) => midpoint + (sign * factor * (high - low)) / 2);
    });
  const panBy = (...steps) =>
    changeRanges((range, index) => range.map((end) => end + steps[index] * PAN_FRACTION * (range[1] - range[0])));
  const actions = [
    ["+", "Zoom in", () => zoomBy(0.5, getZoomCenter())],
    ["−", "Zoom out", () => zoomBy(2)],
    ["←", "Pan left", () => panBy(-1, 0)],
    ["→", "Pan right", () => panBy(1, 0)],
    ...(axisCount > 1 ? [["↑", "Pan up", () => panBy(0, 1)], ["↓", "Pan down", () => panBy(0, -1)]] : []),
    ["Reset", "Reset zoom", () => setZoom(plotId, NO_ZOOM)],
  ];
  const buttons = actions.map(([textContent, title, onclick]) =>
    createElement("button", { type: "button", textContent, title, ariaLabel: title, onclick }),
  );
  getElement(`${plotId}-zoom`).append(...buttons);
}

function setUpTimeChart(plotId, onPointClick) {
  const isOverTime = "shapes" in getElement(plotId).layout;
  setUpPlot(plotId, { onPointClick, getZoomCenter: () => [isOverTime ? getFrame().time : NaN] });
  if (isOverTime) addStateObserver(["time"], () => Plotly.relayout(plotId, { shapes: buildCursorShapes() }));
}
