// The chart of the alerts over time, and their list up to the slider's time.

const MAX_LISTED_ALERTS = 50;

function renderAlertChart() {
  const { times, counts, expectedCounts } = viewModel.alerts;
  const intervals = times.slice(1).map((time, index) => time - times[index]);
  // A bar ends at its snapshot. It does not span a gap in the stream.
  const usualInterval = intervals.toSorted((a, b) => a - b)[intervals.length >> 1];
  const widths = [usualInterval, ...intervals].map((interval) => Math.min(interval, usualInterval));
  const x = times.map(toAxisTime);
  const bars = {
    type: "bar",
    name: "alerts",
    x,
    y: counts,
    customdata: times,
    width: widths.map((width) => 0.9 * width),
    offset: widths.map((width) => -0.95 * width),
    marker: { color: "#c62f3e" },
    hovertemplate: "%{y:,} in the interval up to %{x}<extra></extra>",
  };
  const line = { color: "#1c2430", width: 1.5, shape: "vh" };
  const name = "expected if nothing changes";
  const expected = { type: "scatter", mode: "lines", name, x, y: expectedCounts, line, hoverinfo: "skip" };
  const yaxis = { ...AXIS_STYLE, rangemode: "tozero", title: { text: "alerts", standoff: 8 } };
  renderPlot("alerts", [bars, expected], { ...buildTimeLayout(), yaxis, hovermode: "x" });
}

function renderAlertList() {
  const { table: [headings, rows], rowTimes, totalCount } = viewModel.alerts;
  const maxTime = getFrameIndex() === lastFrameIndex ? Infinity : getFrame().time;
  const listedRows = rows.filter((_, index) => rowTimes[index] <= maxTime).slice(0, MAX_LISTED_ALERTS);
  renderTable("alert-rows", [headings, listedRows]);
  getElement("alert-rows-title").textContent =
    maxTime === Infinity ? "Latest alerts" : `Alerts up to ${getFrame().label}`;
  getElement("alert-rows-note").textContent = listedRows.length
    ? joinSentences([
        viewModel.scoreExplanation,
        rows.length < totalCount && "Of earlier alerts, the page has only the highest of each interval; alerts/ has all.",
      ])
    : "None.";
}

function setUpAlerts() {
  const { totalCount, summary } = viewModel.alerts;
  const hasChart = lastFrameIndex > 0 && totalCount > 0;
  getElement("alerts-section").hidden = false;
  getElement("alerts-title").textContent = formatCount(totalCount, "alert");
  getElement("alerts-note").textContent = joinSentences([
    summary,
    hasChart && "Bars well above the line mark a change. Select a bar, or move the slider, to list its alerts.",
  ]);
  getElement("alerts").hidden = !hasChart;
  observeViewState(["time"], renderAlertList);
  if (!hasChart) return;
  observeViewState(["alertsZoom"], renderAlertChart);
  setUpTimeChart("alerts", ({ customdata }) => {
    pausePlayback();
    selectFrame(findFrameIndex(customdata));
  });
}
