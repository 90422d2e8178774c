// The slider, the Play button, and the periodic reload of a live report.

const FRAME_MILLISECONDS = 200;
let playbackTimer = null;
// When a pointer was last released, or Infinity while one is pressed.
let pointerReleaseTime = -Infinity;

// A click is lost if its target is replaced between the press and the release.
const isClickInProgress = () => performance.now() - pointerReleaseTime < FRAME_MILLISECONDS;

function trackPointer() {
  // A native menu swallows `pointerup`, so `pointermove` also detects the release.
  for (const type of ["pointerdown", "pointermove", "pointerup", "pointercancel"]) {
    const updateReleaseTime = ({ buttons }) =>
      (pointerReleaseTime = buttons && type !== "pointercancel" ? Infinity : Math.min(pointerReleaseTime, performance.now()));
    addEventListener(type, updateReleaseTime, { capture: true });
  }
}

function pausePlayback() {
  clearTimeout(playbackTimer);
  playbackTimer = null;
  getElement("play").textContent = "Play";
}

function playFromFrame(frameIndex) {
  getElement("play").textContent = "Pause";
  if (frameIndex !== getFrameIndex()) selectFrame(frameIndex);
  // The timer starts after rendering, so that a slow machine can still handle a click on Pause.
  if (frameIndex === lastFrameIndex) pausePlayback();
  else playbackTimer = setTimeout(() => playFromFrame(frameIndex + !isClickInProgress()), FRAME_MILLISECONDS);
}

function setUpPlayback() {
  const slider = getElement("slider");
  slider.max = lastFrameIndex;
  slider.oninput = () => {
    pausePlayback();
    selectFrame(Number(slider.value));
  };
  getElement("play").onclick = () =>
    playbackTimer === null ? playFromFrame((getFrameIndex() + 1) % frames.length) : pausePlayback();
  observeViewState(["time"], () => {
    slider.value = getFrameIndex();
    slider.ariaValueText = getElement("time").textContent = getFrame().label;
  });
}

function scheduleReloads(intervalSeconds) {
  setInterval(() => playbackTimer === null && !isClickInProgress() && location.reload(), 1000 * intervalSeconds);
}
