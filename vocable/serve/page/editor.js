// A recording's words over its waveform, and the edit that retyping them asks for.

import { $, attempt, bytesOf, element, request } from "./client.js";
import { between, load, onRecording, play, samplesOf, secondsOf } from "./sound.js";

const PIXELS_PER_SECOND = 260;
const BAR_PIXELS = 4;
const WHOLE_BARS = 170;

export function setUpEditor(section) {
  const apply = $("#apply"), list = $("#words"), comparison = $("#comparison");

  onRecording(section, "Listening for words…", async (file, signal) => {
    list.replaceChildren();
    apply.hidden = comparison.hidden = true;
    const given = { file, text: $("#transcript").value.trim() };
    const found = await (await request("v1/audio/words", given, signal)).json();
    const samples = await samplesOf(file), peak = peakOf(samples);
    signal.throwIfAborted();
    // A word is shown with the pause after it, so that the pieces make up the whole waveform.
    const edges = [0, ...found.words.slice(1).map((word) => word.start), found.duration];
    list.append(...found.words.map(({ word }, n) => wordCard(word, n, between(samples, edges[n], edges[n + 1]), peak)));
    list.oninput = () => (apply.disabled = !$(".word.changed", list));
    Object.assign(apply, { hidden: false, disabled: true });
    apply.onclick = () => attempt(section, "Editing…", (signal) => edit(given, samples, signal));
    return "Retype a word, add some to it, or clear it. Click a waveform to hear its word.";
  });

  async function edit(given, before, signal) {
    const to = [...list.querySelectorAll("input")].map((input) => input.value.trim()).filter(Boolean).join(" ");
    if (!to) throw new Error("The edit leaves no word. Keep at least one.");
    const { audio, spans } = await (await request("v1/audio/edits", { ...given, to, seed: $("#seed").value }, signal)).json();
    const file = new Blob([bytesOf(audio)], { type: "audio/wav" }), after = await samplesOf(file);
    const seconds = Math.max(secondsOf(before), secondsOf(after)), peak = Math.max(peakOf(before), peakOf(after));
    for (const [id, blob, samples, side] of [["#before", given.file, before, "input"], ["#after", file, after, "output"]]) {
      $(`${id} .wave`).replaceChildren(waveform(samples, seconds, WHOLE_BARS, peak, spans.map((span) => span[side])));
      load($(`${id} audio`), blob);
    }
    comparison.hidden = false;
    return spans.map((span) => `“${span.old}” → “${span.new}”`).join(", ") || "No word sounds different.";
  }
}

function wordCard(word, number, samples, peak) {
  const input = element("input", { value: word, dir: "auto", spellcheck: false, ariaLabel: `Word ${number + 1}` });
  const pixels = Math.min(secondsOf(samples), 2) * PIXELS_PER_SECOND;
  const wave = waveform(samples, secondsOf(samples), Math.ceil(Math.max(pixels, 40) / BAR_PIXELS), peak, []);
  const card = element("div", { className: "word" }, input, wave);
  input.oninput = () => {
    card.style.width = `max(${pixels}px, ${input.value.length + 2}ch)`;
    card.classList.toggle("changed", input.value.trim() !== word);
  };
  input.oninput();
  wave.onclick = () => samples.length && play(samples);
  return card;
}

const peakOf = (samples) => samples.reduce((peak, sample) => Math.max(peak, Math.abs(sample)), 1e-4);

// `bars` bars cover `seconds`, and those within `spans` of seconds stand out.
function waveform(samples, seconds, bars, peak, spans) {
  const step = seconds / bars, paths = { same: "", changed: "" };
  for (let bar = 0; bar * step < secondsOf(samples); bar++) {
    const [start, end] = [bar * step, (bar + 1) * step];
    const height = Math.max(0.02, (0.92 * peakOf(between(samples, start, end))) / peak);
    const kind = spans.some(([first, last]) => first < end && start < last) ? "changed" : "same";
    paths[kind] += `M${bar + 0.2} ${-height}h.6V${height}h-.6z`;
  }
  const marks = spans.map(([first, last]) => shape("rect", { x: first / step, y: -1, width: Math.max(0.5, (last - first) / step), height: 2 }));
  const svg = shape("svg", { viewBox: `0 -1 ${bars} 2`, preserveAspectRatio: "none", "aria-hidden": true });
  svg.append(...marks, ...Object.entries(paths).map(([kind, d]) => shape("path", { class: kind, d })));
  return svg;
}

function shape(tag, attributes) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}
