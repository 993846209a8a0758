// The Speech card: one take at a time, from its first audio to its file.

import { streamSpeech } from "./api.js";
import { $, offer } from "./dom.js";
import { LivePlayer } from "./player.js";
import { wavFile } from "./wav.js";
import { Waveform } from "./waveform.js";

const STATES = {
  waiting: "Waiting for audio…",
  streaming: "Streaming…",
  finished: "Finished",
  cut: "Cut short: the model did not stop. Try another seed.",
  stopped: "Stopped before the end",
  failed: "Failed",
};

const waveform = new Waveform($("waveform"));
let current = null; // the AbortController of the take that is arriving or playing

/** The `{fields, file}` of the take on show, if it is whole. */
export let finishedTake = null;

export function stopSpeech() {
  current?.abort();
  $("replay").pause();
}

/** Replace the take on show with the one that `makeRequest()` describes. */
export async function speak(makeRequest) {
  stopSpeech();
  const take = (current = new AbortController());
  const aborted = new Promise((resolve) => take.signal.addEventListener("abort", resolve));
  const player = new LivePlayer();
  clearTake();
  waveform.follow(() => (current === take ? player.position : null));
  try {
    await receive(makeRequest(), take.signal, player);
    await Promise.race([player.drained(), aborted]);
  } catch (error) {
    if (current !== take) return; // a newer take has the card
    showState(take.signal.aborted ? "stopped" : "failed");
    if (!take.signal.aborted) $("speech-error").textContent = error.message;
  } finally {
    take.abort();
    player.close();
    if (current === take) release();
  }
}

async function receive(request, signal, player) {
  const parts = [];
  let began;
  const reason = await streamSpeech(request, signal, {
    onSent: () => (began = performance.now()),
    onAudio(samples, seed) {
      if (parts.push(samples) === 1) {
        $("first-audio").textContent = `${Math.round(performance.now() - began)} ms`;
        $("seed-used").textContent = seed;
        showState("streaming");
      }
      player.add(samples);
      waveform.add(samples);
      $("length").textContent = `${waveform.seconds.toFixed(2)} s`;
    },
  });
  $("made-in").textContent = `${((performance.now() - began) / 1000).toFixed(2)} s`;
  const file = wavFile(parts, "speech.wav");
  if (reason === "stop") finishedTake = { fields: request.fields, file };
  waveform.close();
  offer(file, $("replay"), $("download"));
  $("finished").hidden = false;
  showState(reason === "stop" ? "finished" : "cut");
}

function clearTake() {
  finishedTake = null;
  waveform.clear();
  offer(null, $("replay"), $("download"));
  for (const id of ["first-audio", "length", "made-in", "seed-used", "speech-error"]) {
    $(id).textContent = "";
  }
  $("finished").hidden = true;
  $("stop").disabled = false;
  showState("waiting");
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
  waveform.follow(() => (replay.paused ? null : replay.currentTime));
});
$("replay").addEventListener("pause", () => current || release());
