// The list of births, merges, splits and fades, in which a click moves the slider.

const EVENTS_PER_PAGE = 100;

function describeEvent({ kind, id, related }) {
  const relatedIds = related.join(", ");
  return {
    born: `Cluster ${id} was born`,
    merged: `${related.length > 1 ? "Clusters" : "Cluster"} ${relatedIds} merged into ${id}`,
    split: `Cluster ${id} split, giving ${relatedIds}`,
    faded: `Cluster ${id} faded`,
  }[kind];
}

// An event that 0.1.0 stored has neither a weight nor a significance.
function describeEvidence({ weight, significance }) {
  const parts = [
    Number.isFinite(weight) && `weight ${formatNumber(weight, 3)}`,
    Number.isFinite(significance) && `significance ${formatNumber(significance, 3)} σ`,
  ];
  return parts.filter(Boolean).join(", ");
}

function renderEventList(maxCount) {
  const { latest } = viewModel.events;
  const kind = getElement("event-kind").value;
  const indices = [...latest.keys()].filter((index) => !kind || latest[index].kind === kind).reverse();
  const listedIndices = indices.slice(0, maxCount);
  const rows = listedIndices.map((index) => latest[index]).map((event) => [
    event.label,
    [describeEvent(event), describeEvidence(event)],
  ]);
  const buttons = renderButtonTable("events", [["Time", "Event"], rows], listedIndices, (index) => {
    pausePlayback();
    selectFrame(findFrameIndex(latest[index].time), { selectedId: latest[index].id });
  });
  buttons.forEach((button, index) => (button.ariaLabel = `${rows[index][0]}: ${rows[index][1][0]}`));
  getElement("more-events").hidden = indices.length <= maxCount;
  getElement("more-events").onclick = () => renderEventList(maxCount + EVENTS_PER_PAGE)[maxCount].focus();
  return buttons;
}

function setUpEventList() {
  const { latest, isComplete } = viewModel.events;
  for (const [kind, events] of Map.groupBy(latest, (event) => event.kind)) {
    getElement("event-kind").append(new Option(`${kind} (${formatInteger(events.length)})`, kind));
  }
  getElement("event-kind").onchange = () => renderEventList(EVENTS_PER_PAGE);
  if (!isComplete) getElement("events-note").textContent = `The page has the latest ${formatInteger(latest.length)}.`;
  renderEventList(EVENTS_PER_PAGE);
}
