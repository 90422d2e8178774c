// The table of clusters, the details of one, and the status of the selection.

const formatTimeSuffix = (frame) => (lastFrameIndex > 0 ? ` at ${frame.label}` : "");

function createSwatch(id) {
  const swatch = createElement("span", { className: "swatch" });
  swatch.style.background = getClusterColor(id);
  return swatch;
}

function renderClusterTable() {
  const frame = getFrame();
  const ids = getClusterIds(frame);
  getElement("clusters-title").textContent = formatCount(ids.length, "cluster") + formatTimeSuffix(frame);
  const textTable = [viewModel.clusterHeadings, frame.clusterRows];
  renderButtonTable("clusters", textTable, ids, toggleSelection).forEach((button, index) => {
    const isSelected = ids[index] === viewState.selectedId;
    button.prepend(createSwatch(ids[index]));
    Object.assign(button, { ariaLabel: `Cluster ${ids[index]}`, ariaPressed: String(isSelected) });
    button.closest("tr").classList.toggle("selected", isSelected);
  });
}

// Scrolls the table, but not the page, to a cluster that was selected elsewhere.
function scrollToSelectedRow() {
  const [container, row] = [getElement("clusters").parentElement, document.querySelector("#clusters .selected")];
  if (row && !isInRange(row.offsetTop - container.scrollTop, [0, container.clientHeight - 20])) {
    container.scrollTop = row.offsetTop - container.clientHeight / 3;
  }
}

// In a long run only some frames have details, so these may be from the nearest later frame.
function renderClusterDetails() {
  const ids = getClusterIds(getFrame());
  const id = ids.includes(viewState.selectedId) ? viewState.selectedId : ids[0];
  const frame = frames.slice(getFrameIndex()).find(({ clusterDetails }) => id in clusterDetails);
  getElement("details-section").hidden = id === undefined;
  if (id === undefined) return;
  const noTable = [[], []];
  const [values, examples] = frame?.clusterDetails[id] ?? [noTable, noTable];
  const title = `Cluster ${id}${frame ? formatTimeSuffix(frame) : ""}`;
  getElement("details-title").replaceChildren(createSwatch(id), title);
  getElement("details-note").textContent = joinSentences([
    id !== viewState.selectedId && "This is the heaviest cluster. Select another to see it here.",
    !frame && "To stay small, the page omits its details. The command “driftgrid show” prints them.",
  ]);
  getElement("values-panel").hidden = !renderTable("values", values).length;
  getElement("examples-panel").hidden = !renderTable("examples", examples).length;
}

// Returns where a cluster that is not in the current frame went, and the id that continues it there, if any.
function traceCluster(id) {
  const [frame, events] = [getFrame(), viewModel.events.latest];
  const end = events.find((event) =>
    event.kind === "merged" ? event.related.includes(id) : event.kind === "faded" && event.id === id,
  );
  if (end?.time <= frame.time) {
    if (end.kind === "faded") return { text: `Cluster ${id} faded at ${end.label}.` };
    const text = `Cluster ${id} merged into cluster ${end.id} at ${end.label}.`;
    const successor = getClusterIds(frame).includes(end.id) ? { successorId: end.id } : traceCluster(end.id);
    return { ...successor, text: joinSentences([text, successor.text]) };
  }
  const start = events.find((event) =>
    event.kind === "split" ? event.related.includes(id) : event.kind === "born" && event.id === id,
  );
  if (!(start?.time > frame.time)) return { text: `Cluster ${id} does not exist at this time.` };
  const predicate = start.kind === "split" ? `splits from cluster ${start.id}` : "is born";
  return { text: `Cluster ${id} ${predicate} later, at ${start.label}.` };
}

function describeSelection() {
  const row = getFrame().clusterRows[getClusterIds(getFrame()).indexOf(viewState.selectedId)];
  if (!row) return traceCluster(viewState.selectedId);
  return { text: `Cluster ${viewState.selectedId}: ${row.at(-1)}` };
}

function renderSelectionStatus() {
  const hasSelection = viewState.selectedId !== null;
  const { text, successorId } = hasSelection ? describeSelection() : { text: "" };
  getElement("selection").classList.toggle("active", hasSelection);
  if (getElement("selection-status").textContent !== text) getElement("selection-status").textContent = text;
  getElement("clear-selection").hidden = !hasSelection;
  Object.assign(getElement("select-successor"), {
    hidden: successorId === undefined,
    textContent: `Select cluster ${successorId}`,
    onclick: () => toggleSelection(successorId),
  });
}

function setUpClusters() {
  for (const render of [renderClusterTable, renderClusterDetails, renderSelectionStatus]) {
    observeViewState(["time", "selectedId"], render);
  }
  observeViewState(["selectedId"], scrollToSelectedRow);
  const clearSelection = () => updateViewState({ selectedId: null });
  getElement("clear-selection").onclick = clearSelection;
  addEventListener("keydown", ({ key }) => key === "Escape" && clearSelection());
}
