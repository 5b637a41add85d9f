// Playing, recording and reading sound.

import { $, attempt } from "./client.js";

const RATE = 24000; // of the server's pcm
const LEAD_SECONDS = 0.08; // Playing starts this late, so that the next chunk is in time.
const READABLE = /\.(wav|flac|mp3|ogg|opus)$/i;

let shared;
const context = () => (shared ??= new AudioContext({ sampleRate: RATE }));

export function load(player, blob) {
  URL.revokeObjectURL(player.src);
  Object.assign(player, { src: URL.createObjectURL(blob), hidden: false });
}

// The first channel, at RATE.
export async function samplesOf(blob) {
  return (await context().decodeAudioData(await blob.arrayBuffer())).getChannelData(0);
}

export function play(samples, when = 0) {
  const source = new AudioBufferSourceNode(context(), { buffer: context().createBuffer(1, samples.length, RATE) });
  source.buffer.copyToChannel(samples, 0);
  source.connect(context().destination);
  context().resume();
  source.start(when);
  return source;
}

export const between = (samples, start, end) => samples.subarray(Math.floor(start * RATE), Math.ceil(end * RATE));
export const secondsOf = (samples) => samples.length / RATE;

// Plays pcm as it arrives, until `signal` aborts, and keeps it for hearing again.
export class Stream {
  #chunks = [];
  #sources = [];
  #end = 0;

  constructor(signal) {
    signal.addEventListener("abort", () => this.#sources.forEach((source) => source.stop()));
  }

  push(bytes) {
    if (!bytes.length) return;
    const samples = Float32Array.from(new Int16Array(bytes.buffer), (sample) => sample / 32768);
    if (this.#end <= context().currentTime) this.#end = context().currentTime + LEAD_SECONDS;
    this.#sources.push(play(samples, this.#end));
    this.#chunks.push(bytes);
    this.#end += secondsOf(samples);
  }

  get file() {
    return wav(this.#chunks, RATE);
  }
}

// Calls `use(file, signal)` with each recording that is uploaded or made in `section`.
export function onRecording(section, doing, use) {
  const input = $("input[type=file]", section), button = $(".record", section), label = button.textContent;
  const take = (blob) => attempt(section, doing, async (signal) => use(await readable(blob), signal));
  let recorder;
  input.onchange = () => {
    if (input.files.length) take(input.files[0]);
    input.value = ""; // Otherwise the same file could not be chosen again.
  };
  const record = async () => {
    if (!navigator.mediaDevices) throw new Error("Browsers record only on localhost or over HTTPS. Upload a file.");
    const microphone = await navigator.mediaDevices.getUserMedia({ audio: true });
    recorder = new MediaRecorder(microphone);
    recorder.ondataavailable = ({ data }) => {
      microphone.getTracks().forEach((track) => track.stop());
      recorder = null;
      button.textContent = label;
      button.classList.remove("recording");
      take(data);
    };
    recorder.start();
    button.textContent = "Stop";
    button.classList.add("recording");
    return "Recording…";
  };
  button.onclick = async () => {
    if (recorder) return recorder.stop();
    button.disabled = true;
    await attempt(section, "Waiting for the microphone…", record);
    button.disabled = false;
  };
}

// Browsers and phones record webm or m4a, which the server reads only with an extra.
async function readable(blob) {
  if (READABLE.test(blob.name ?? "")) return blob;
  const samples = await samplesOf(blob).catch(() => {
    throw new Error("The browser cannot read this recording. Give a wav, flac, mp3, ogg or opus file.");
  });
  return wav([Int16Array.from(samples, (sample) => Math.max(-1, Math.min(1, sample)) * 32767)], RATE);
}

// Chunks of 16-bit mono samples as a file.
function wav(chunks, rate) {
  const size = chunks.reduce((sum, chunk) => sum + chunk.byteLength, 0);
  const format = [Uint32Array.of(16), Uint16Array.of(1, 1), Uint32Array.of(rate, 2 * rate), Uint16Array.of(2, 16)];
  const parts = ["RIFF", Uint32Array.of(36 + size), "WAVEfmt ", ...format, "data", Uint32Array.of(size), ...chunks];
  return new Blob(parts, { type: "audio/wav" });
}
