// Requests to the server, and how a section shows their progress.

export const session = { key: "" };
export const $ = (selector, within = document) => within.querySelector(selector);

// Without `fields` it is a GET. Fields that are empty are left out.
export async function request(path, fields, signal) {
  const options = { headers: session.key ? { Authorization: `Bearer ${session.key}` } : {}, signal };
  if (fields) {
    Object.assign(options, { method: "POST", body: new FormData() });
    for (const [name, value] of Object.entries(fields)) if (value !== "") options.body.append(name, value);
  }
  const response = await fetch(path, options);
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  throw Object.assign(new Error(body?.error?.message ?? `The server answered ${response.status}.`), { status: response.status });
}

export async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read; !(read = await reader.read()).done; ) {
    const blocks = (rest + read.value).split("\n\n");
    rest = blocks.pop();
    for (const block of blocks) {
      const event = JSON.parse(block.slice("data: ".length));
      if (event.error) throw new Error(event.error.message);
      yield event;
    }
  }
}

export const bytesOf = (base64) => Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0));

const running = new WeakMap();

// A section does one thing at a time: new work hangs up on the old. What `work` returns stays as the status.
export async function attempt(section, doing, work) {
  running.get(section)?.abort();
  const controller = new AbortController();
  running.set(section, controller);
  const show = (text, failed, busy) => {
    if (controller.signal.aborted) return;
    Object.assign($("[role=status]", section), { textContent: text, className: failed ? "failed" : "" });
    section.ariaBusy = busy;
  };
  show(doing, false, true);
  try {
    show((await work(controller.signal)) ?? "", false, false);
  } catch (error) {
    show(error.message, true, false);
  }
}

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}
