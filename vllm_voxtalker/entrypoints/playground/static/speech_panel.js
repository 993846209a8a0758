// The Speech card: one take at a time, from its first audio to its file.

import { streamSpeech } from "./api.js";
import { $, announceChange, offer } from "./dom.js";
import { LivePlayer } from "./player.js";
import { wavFile } from "./wav.js";
import { Waveform } from "./waveform.js";
import { Words } from "./words.js";

const STATES = {
  waiting: "Waiting for audio…",
  streaming: "Streaming…",
  finished: "Finished",
  cut: "Cut short: the model did not stop. Try another seed.",
  stopped: "Stopped before the end",
  failed: "Failed",
};

const waveform = new Waveform($("waveform"));
const words = new Words($("words"));
let current = null; // the AbortController of the take that is arriving or playing
let playhead = null; // the function that gives its position

/** The `{request, seed, parts, state}` of the take on show. A new one's first audio replaces it. */
export let shownTake = null;

export function stopSpeech() {
  current?.abort();
  for (const audio of document.querySelectorAll("audio")) audio.pause();
}

/** Say what `makeRequest()` describes. Gives the error, if it fails. */
export async function speak(makeRequest) {
  stopSpeech();
  const take = (current = new AbortController());
  const aborted = new Promise((resolve) => take.signal.addEventListener("abort", resolve));
  const [player, earlier] = [new LivePlayer(), shownTake];
  $("speech-error").textContent = "";
  $("stop").disabled = false;
  showState("waiting");
  try {
    await receive(makeRequest(), take.signal, player);
    await Promise.race([player.drained(), aborted]);
  } catch (error) {
    if (current !== take) return; // a newer take has the card
    const state = take.signal.aborted ? "stopped" : "failed";
    if (shownTake !== earlier) shownTake.state = state;
    showState(shownTake?.state ?? state);
    if (state === "stopped") return;
    $("speech-error").textContent = error.message;
    return error;
  } finally {
    take.abort();
    player.close();
    if (current === take) release();
  }
}

async function receive(request, signal, player) {
  const take = { request, parts: [], state: "stopped" };
  let began, madeAt;
  const reason = await streamSpeech(request, signal, {
    onSent: () => (began = performance.now()),
    onWords: (timed) => words.add(timed),
    onAudio(samples, seed) {
      madeAt = performance.now();
      if (take.parts.push(samples) === 1) {
        show(Object.assign(take, { seed }), madeAt - began);
        follow(() => (signal.aborted ? null : player.position));
      }
      player.add(samples);
      waveform.add(samples);
      $("length").textContent = `${waveform.seconds.toFixed(2)} s`;
    },
  });
  $("made-in").textContent = `${((madeAt - began) / 1000).toFixed(2)} s`;
  waveform.close();
  offer(wavFile(take.parts, "speech.wav"), $("replay"), $("download"));
  $("finished").classList.remove("pending");
  showState((take.state = reason === "stop" ? "finished" : "cut"));
}

function show(take, firstAudioMs) {
  shownTake = take;
  waveform.clear();
  words.clear();
  offer(null, $("replay"), $("download"));
  $("finished").classList.add("pending");
  $("first-audio").textContent = `${Math.round(firstAudioMs)} ms`;
  $("made-in").textContent = "";
  $("seed-used").textContent = take.seed;
  showState("streaming");
  announceChange();
}

/** Move through the take with `position()`, in seconds, until that gives null. */
function follow(position) {
  playhead = position;
  const seconds = position();
  waveform.moveTo(seconds);
  words.light(seconds);
  if (seconds !== null) requestAnimationFrame(() => playhead === position && follow(position));
}

function release() {
  current = null;
  if (document.activeElement === $("stop")) $("speak").focus({ preventScroll: true });
  $("stop").disabled = $("replay").paused;
}

function showState(state) {
  $("speech").dataset.state = state;
  $("status").textContent = STATES[state];
}

$("replay").addEventListener("play", ({ target: replay }) => {
  current?.abort();
  $("stop").disabled = false;
  follow(() => (replay.paused ? null : replay.currentTime));
});
$("replay").addEventListener("pause", () => current || release());
