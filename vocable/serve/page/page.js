// Shows the sections that the served model can fill, and wires all but the editor.

import { $, attempt, bytesOf, element, events, request, session } from "./client.js";
import { setUpEditor } from "./editor.js";
import { load, onRecording, Stream } from "./sound.js";

const REMEMBERED_TURNS = 8;

const voiced = () => ({ voice: $("#voice").value, seed: $("#seed").value, response_format: "pcm" });
const ending = (reason) => (reason === "length" ? "It was cut short at the model's limit." : "");

function offer(name, choices, list, shown) {
  list.replaceChildren(...choices.map((choice) => new Option(choice, choice)));
  $(`#${name}-field`).hidden = !shown;
}

function setUpSpeaking(section, model) {
  offer("language", model.languages, $("#language"), model.languages.length > 1);
  offer("style", model.styles, $("#styles"), model.styles.length);
  $("#speak").onclick = () =>
    attempt(section, "Speaking…", async (signal) => {
      if (!$("#text").value.trim()) throw new Error("Type some text first.");
      const fields = { input: $("#text").value, language: $("#language").value, instructions: $("#style").value };
      const response = await request("v1/audio/speech", { ...fields, ...voiced(), stream_format: "sse" }, signal);
      const stream = new Stream(signal);
      for await (const event of events(response)) {
        if (event.type === "speech.audio.done") {
          load($("#spoken"), stream.file);
          return ending(event.stop_reason);
        }
        stream.push(bytesOf(event.audio));
      }
    });
}

function setUpAsking(section, model) {
  const turns = $("#turns");
  let history = [];
  $("#system").hidden = !model.takes_history;
  $("#forget").onclick = () =>
    attempt(section, "", () => {
      history = [];
      turns.replaceChildren();
      $("#forget").hidden = $("#answered").hidden = true;
    });
  onRecording(section, "Answering…", async (file, signal) => {
    const around = model.takes_history ? { system: $("#system").value, history: JSON.stringify(history) } : {};
    const response = await request("v1/audio/answers", { file, ...around, ...voiced(), stream: true }, signal);
    const [question, answer] = ["question", "answer"].map((className) => element("li", { className, dir: "auto" }));
    const stream = new Stream(signal);
    turns.append(question, answer);
    $("#forget").hidden = false;
    for await (const event of events(response)) {
      question.textContent = event.question ?? "Your question";
      if (event.type === "answer.done") {
        history = [...history, [event.question, event.text]].slice(-REMEMBERED_TURNS);
        if (model.speaks_answers) load($("#answered"), stream.file);
        return ending(event.stop_reason);
      }
      answer.append(event.text);
      turns.scrollTop = turns.scrollHeight;
      stream.push(bytesOf(event.audio));
    }
  });
}

function setUpTranscribing(section) {
  onRecording(section, "Transcribing…", async (file, signal) => {
    $("#heard").replaceChildren();
    for await (const event of events(await request("v1/audio/transcriptions", { file, stream: true }, signal))) {
      if (event.delta) $("#heard").append(event.delta);
    }
    return $("#heard").textContent ? "" : "No words were heard.";
  });
}

function setUpContinuing(section) {
  onRecording(section, "Continuing…", async (file, signal) => {
    const fields = { file, seed: $("#seed").value, with_prompt: true };
    const more = await (await request("v1/audio/continuations", fields, signal)).json();
    $("#continuation").replaceChildren(...(more.text ? [`${more.prompt} `, element("strong", {}, more.text)] : []));
    load($("#continued"), new Blob([bytesOf(more.audio)], { type: "audio/wav" }));
    $("#continued").play().catch(() => {}); // A browser may insist on a click.
  });
}

const SECTIONS = { tts: setUpSpeaking, qa: setUpAsking, edit: setUpEditor, asr: setUpTranscribing, continue: setUpContinuing };

async function start() {
  const [model] = (await (await request("v1/models")).json()).data;
  $("#model").textContent = model.id;
  $("#unlock").hidden = true;
  $("#settings").hidden = false;
  offer("voice", model.voices, $("#voice"), model.voices.length > 1);
  for (const task of model.tasks) {
    SECTIONS[task]($(`#${task}`), model);
    $(`#${task}`).hidden = false;
  }
}

$("#unlock form").onsubmit = (event) => {
  event.preventDefault();
  session.key = $("#key").value.trim();
  attempt($("#unlock"), "Checking…", start);
};
start().catch((error) => {
  if (error.status === 401) $("#unlock").hidden = false;
  else $("#model").textContent = error.message;
});
