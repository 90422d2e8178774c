// The view model that view_model.py builds, and the utilities that all other scripts use.
// page.py concatenates the scripts into one scope, starting with this one.
"use strict";

const NOISE = -1;
const MAX_TIMESTAMP = 8.64e15; // the range of `Date`, in milliseconds

const getElement = (id) => document.getElementById(id);
const createElement = (tag, properties) => Object.assign(document.createElement(tag), properties);
const viewModel = JSON.parse(getElement("view-model").textContent);
const { frames, scene, palette } = viewModel;
const lastFrameIndex = frames.length - 1;

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const formatInteger = (value) => value.toLocaleString("en");
const formatCount = (count, noun) => `${formatInteger(count)} ${noun}${count === 1 ? "" : "s"}`;
const formatNumber = (value, digits) => String(Number(value.toPrecision(digits)));
const truncateText = (text, length) => (text.length > length ? `${text.slice(0, length - 1).toWellFormed()}…` : text);
const joinSentences = (sentences) => sentences.filter(Boolean).join(" ");
const getClusterColor = (id) => (id === NOISE ? viewModel.noiseColor : palette[id % palette.length]);
const getClusterIds = (frame) => frame.clusterRows.map(([id]) => Number(id));

// Returns the index of the first frame at or after `time`, or else of the last frame.
function findFrameIndex(time) {
  const index = frames.findIndex((frame) => frame.time >= time);
  return index < 0 ? lastFrameIndex : index;
}

function decodeArray(base64, ArrayType) {
  const binary = atob(base64);
  const bytes = new Uint8Array(binary.length);
  for (let index = 0; index < binary.length; index++) bytes[index] = binary.charCodeAt(index);
  return new ArrayType(bytes.buffer);
}
