// Renders the static parts of page.html, and sets up the others.

function formatTotals() {
  if (lastFrameIndex < 0) return "There is no snapshot yet.";
  const frame = frames[lastFrameIndex];
  const { clusterCount, rowCount, rejectedCount, clusteredFraction } = frame;
  // Rounding error can make the percentage "-0.0".
  const noisePercent = (100 * (1 - clusteredFraction)).toFixed(1).replace("-", "");
  return joinSentences([
    clusterCount
      ? `${formatCount(clusterCount, "cluster")}${formatTimeSuffix(frame)}, with ${noisePercent}% noise.`
      : "No clusters: no rows are denser than their surroundings.",
    `${formatCount(rowCount, "row")} used, ${rejectedCount ? formatInteger(rejectedCount) : "none"} rejected.`,
  ]);
}

function renderStaticTables() {
  getElement("score-note").textContent = viewModel.scoreExplanation;
  getElement("outlier-rows-note").textContent = renderTable("outlier-rows", viewModel.outlierRows).length
    ? `The most anomalous rows of the entire run, ${viewModel.outlierOrder}. Rows are counted from 0.`
    : "Run with --labels to list single rows too.";
  getElement("outliers-note").textContent = renderTable("outlier-groups", viewModel.outlierGroups).length
    ? `Small groups far from the rest at the latest snapshot, ${viewModel.outlierOrder}.`
    : "No group stands far from the rest at the latest snapshot.";
  getElement("rejected-note").textContent = renderTable("rejected", viewModel.rejected).length
    ? "These were not clustered. The run directory keeps them all, under rejected/."
    : "None: every row was used.";
  renderTable("settings", viewModel.settings);
}

function initializePage() {
  const { title, refreshSeconds, events } = viewModel;
  document.title = `${title} · Driftgrid`;
  getElement("title").textContent = title;
  getElement("totals").textContent = formatTotals();
  setUpViewState();
  trackPointer();
  renderStaticTables();
  decodeWeightSeries();
  const hasEvents = lastFrameIndex > 0 && events.latest.length > 0;
  getElement("refresh-indicator").hidden = !refreshSeconds;
  getElement("controls").hidden = lastFrameIndex < 1;
  getElement("cells-section").hidden = !scene;
  getElement("events-section").hidden = !hasEvents;
  getElement("weights-section").hidden = getElement("clusters-section").hidden = !seriesById.size;
  if (refreshSeconds) scheduleReloads(refreshSeconds);
  if (lastFrameIndex < 0) return;
  setUpPlayback();
  setUpClusters();
  if (viewModel.alerts) setUpAlerts();
  if (scene) setUpCellPlot();
  if (seriesById.size) setUpWeightChart();
  if (hasEvents) setUpEventList();
}

initializePage();
