// What the user has selected. The URL fragment stores it, so that it survives a reload.

const isAxisIndex = (value) => Number.isInteger(value) && value >= 0 && value < scene?.axes.length;
const isRange = (value) =>
  Array.isArray(value) && value.length === 2 && value.every(Number.isFinite) && value[0] < value[1];
// A zoom has a range for the x axis and one for the y axis. Null selects an axis's initial range.
const isZoom = (value) =>
  Array.isArray(value) && value.length === 2 && value.every((range) => range === null || isRange(range));
const NO_ZOOM = [null, null];
// The default and the validator of each field.
const STATE_FIELDS = {
  time: [null, Number.isFinite], // null selects the latest frame
  selectedId: [null, (value) => Number.isInteger(value) && value >= 0],
  xAxisIndex: [0, isAxisIndex],
  yAxisIndex: [1, isAxisIndex],
  logScale: [null, (value) => typeof value === "boolean"], // null selects it by the weights
  cellsZoom: [NO_ZOOM, isZoom],
  weightsZoom: [NO_ZOOM, isZoom],
  alertsZoom: [NO_ZOOM, isZoom],
};
const viewState = {};
const stateObservers = [];

const getFrameIndex = () => (viewState.time === null ? lastFrameIndex : findFrameIndex(viewState.time));
const getFrame = () => frames[getFrameIndex()];

// Calls `render` after each change to one of the fields in `keys`.
const addStateObserver = (keys, render) => stateObservers.push({ keys, render });

// Like `addStateObserver`, but also calls `render` now.
function observeViewState(keys, render) {
  addStateObserver(keys, render);
  render();
}

function updateViewState(changes) {
  const changedKeys = Object.keys(changes).filter((key) => changes[key] !== viewState[key]);
  Object.assign(viewState, changes);
  for (const { keys, render } of stateObservers) {
    if (keys.some((key) => changedKeys.includes(key))) render();
  }
  history.replaceState(null, "", `#${encodeURIComponent(JSON.stringify(viewState))}`);
}

// A field that is missing or invalid, as in a truncated link, gets its default.
function parseViewState(fragment) {
  let stored;
  try {
    stored = JSON.parse(decodeURIComponent(fragment.slice(1))) ?? {};
  } catch {
    stored = {};
  }
  return Object.fromEntries(
    Object.entries(STATE_FIELDS).map(([key, [defaultValue, isValid]]) => [
      key,
      isValid(stored[key]) ? stored[key] : defaultValue,
    ]),
  );
}

function setUpViewState() {
  Object.assign(viewState, parseViewState(location.hash));
  addEventListener("hashchange", () => updateViewState(parseViewState(location.hash)));
}

function selectFrame(frameIndex, otherChanges) {
  updateViewState({ time: frameIndex === lastFrameIndex ? null : frames[frameIndex].time, ...otherChanges });
}

function toggleSelection(id) {
  updateViewState({ selectedId: id === viewState.selectedId || id === NOISE ? null : id });
}
