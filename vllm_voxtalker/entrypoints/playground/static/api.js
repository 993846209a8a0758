// The server's routes. Every failure is thrown as an Error with a message for the user.

export const RATE = 48000;

/** `needed` is set once the server has turned a request away for its key. */
export const apiKey = { value: "", needed: false };

/** Relative to the page, so that a proxy's prefix is kept. */
export const urlOf = (route) => new URL(`v1/audio/${route}`, location.origin + location.pathname);

async function call(route, options = {}) {
  const headers = new Headers(options.headers);
  // Shows that this is the server's own page, even if a proxy rewrites the Host.
  headers.set("x-voxtalker-playground", "1");
  if (/[^ -~]/.test(apiKey.value)) throw new Error("An API key can hold only ASCII characters.");
  if (apiKey.value) headers.set("authorization", `Bearer ${apiKey.value}`);
  const response = await fetch(urlOf(route), { ...options, headers }).catch(() => {
    options.signal?.throwIfAborted();
    throw new Error("The server can't be reached.");
  });
  if (response.ok) return response;
  if (response.status === 401) {
    apiKey.needed = true;
    throw new Error(`The server ${apiKey.value ? "refused this" : "needs an"} API key.`);
  }
  const reply = await response.json().catch(() => null); // a proxy's errors are not JSON
  const message = reply?.error?.message ?? `The server answered with status ${response.status}.`;
  throw Object.assign(new Error(message), { status: response.status, param: reply?.error?.param });
}

export async function fetchModels() {
  const { models } = await (await call("models")).json();
  return models.map((model) => model.id);
}

/** Every usable name, the voices that users stored, and the size of the largest clip. */
export async function fetchVoices() {
  const response = await call("voices");
  const reply = await response.json();
  return {
    names: reply.voices.map((voice) => voice.id ?? voice), // by the server's dialect
    stored: reply.uploaded_voices,
    maxClipBytes: Number(response.headers.get("x-max-clip-bytes") ?? Infinity),
  };
}

/** Gives the name as the server stored it. */
export async function postVoice(fields, signal) {
  const body = new FormData();
  for (const [name, value] of Object.entries(fields)) {
    if (value !== undefined) body.set(name, value);
  }
  return (await (await call("voices", { method: "POST", body, signal })).json()).voice.name;
}

/** The server trims the space, which keeps a browser from reading a stored `..` as a step up. */
const routeOf = (name) => `voices/${encodeURIComponent(`${name} `)}`;

export const deleteVoice = (name) => call(routeOf(name), { method: "DELETE" });

export const fetchClip = async (name, signal) =>
  (await call(`${routeOf(name)}/audio`, { signal })).blob();

/**
 * Say `fields`, cloning the file `clip` if there is one, and give the finish reason.
 * `onAudio` gets each Int16Array, with the seed, and `onWords` each list of timed words.
 * Only the server's closing event counts as success: a proxy can end a broken stream politely.
 */
export async function streamSpeech({ fields, clip }, signal, { onSent, onAudio, onWords }) {
  const body = JSON.stringify({
    ...fields,
    ref_audio: clip && (await dataUrlOf(clip)),
    response_format: "pcm",
    sample_rate: RATE,
    stream_format: "sse",
    word_timestamps: true,
  });
  const headers = { "content-type": "application/json" };
  onSent();
  const response = await call("speech", { method: "POST", headers, body, signal });
  for await (const event of eventsOf(response)) {
    signal.throwIfAborted();
    if (event.type === "speech.audio.delta") {
      const bytes = Uint8Array.from(atob(event.audio), (byte) => byte.charCodeAt(0));
      onAudio(new Int16Array(bytes.buffer), Number(response.headers.get("x-seed")));
    } else if (event.type === "speech.audio.timestamps") {
      onWords(event.words);
    } else if (event.type === "speech.audio.error") {
      throw new Error(event.error.message);
    } else if (event.type === "speech.audio.done") {
      return event.finish_reason;
    }
  }
  throw new Error("The connection broke before the speech was finished.");
}

/** Server-sent events, until the body ends or breaks. */
async function* eventsOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (;;) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) return;
    const lines = (rest + value).split("\n");
    rest = lines.pop();
    for (const line of lines) {
      if (line.startsWith("data:")) yield JSON.parse(line.slice("data:".length));
    }
  }
}

function dataUrlOf(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(new Error(`${file.name} can't be read. Choose it again.`));
    reader.readAsDataURL(file);
  });
}
