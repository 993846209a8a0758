// The Speech card: one take at a time, from its first audio to its file.

import { streamSpeech } from "./api.js";
import { $, announceChange, clearMessages, offer } from "./dom.js";
import { LivePlayer } from "./player.js";
import { wavFile } from "./wav.js";
import { Waveform } from "./waveform.js";
import { Words } from "./words.js";

const STATES = {
  none: "Nothing yet",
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

/** The `{request, seed, parts, state, transcript}` on show, until the next take's first audio. */
export let shownTake = null;

const players = [...document.querySelectorAll("audio")];

export const stopSpeech = () => silenceAllBut(null);

function silenceAllBut(player) {
  current?.abort();
  for (const other of players) if (other !== player) other.pause();
}

/** Say what `makeRequest()` describes. Gives the error, if it fails. */
export async function speak(makeRequest) {
  stopSpeech();
  const take = (current = new AbortController());
  const aborted = new Promise((resolve) => take.signal.addEventListener("abort", resolve));
  const [player, earlier] = [new LivePlayer(), shownTake];
  clearMessages();
  showStop();
  showState("waiting");
  for (const id of ["speech", "finished"]) $(id).scrollIntoView({ block: "nearest" });
  try {
    await receive(makeRequest(), take.signal, player);
    await Promise.race([player.drained(), aborted]);
  } catch (error) {
    if (current !== take) return; // a newer take has the card
    const state = take.signal.aborted ? "stopped" : "failed";
    if (shownTake !== earlier) shownTake.state = state;
    showState(state);
    if (state === "stopped") return;
    $("speech-error").textContent = error.message;
    return error;
  } finally {
    take.abort();
    player.close();
    if (current === take) {
      current = null;
      words.dropEstimates();
      showStop();
    }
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
  words.dropEstimates();
  take.transcript = $("words").textContent;
  offer(wavFile(take.parts, "speech.wav"), $("replay"), $("download"));
  $("finished").classList.remove("pending");
  showState((take.state = reason === "stop" ? "finished" : "cut"));
}

function show(take, firstAudioMs) {
  shownTake = take;
  waveform.clear();
  words.expect(take.request.fields.input);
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

function showStop() {
  const isSilent = !current && players.every((player) => player.paused);
  if (isSilent && document.activeElement === $("stop")) $("speak").focus({ preventScroll: true });
  $("stop").disabled = isSilent;
}

/** The status is that of the last Speak, which may have left an earlier take on show. */
function showState(state) {
  $("status").dataset.state = state;
  $("status").textContent = STATES[state];
  $("waveform").dataset.state = state === "streaming" ? state : shownTake?.state;
}

/** The card grows as it fills, which would push Download off a small screen. */
function keepDownloadInView() {
  let height = $("speech").offsetHeight;
  new ResizeObserver(() => {
    const growth = $("speech").offsetHeight - height;
    height += growth;
    const overhang = $("finished").getBoundingClientRect().bottom - innerHeight;
    if (overhang > 0 && overhang <= growth) $("finished").scrollIntoView({ block: "nearest" });
  }).observe($("speech"));
}

for (const player of players) {
  player.addEventListener("play", () => player.paused || silenceAllBut(player));
  for (const type of ["play", "pause", "emptied"]) player.addEventListener(type, showStop);
}
$("replay").addEventListener("play", ({ target: replay }) => {
  follow(() => (replay.paused ? null : replay.currentTime));
});
document.addEventListener("messagescleared", () => {
  if ($("status").dataset.state === "failed") showState(shownTake?.state ?? "none");
});
keepDownloadInView();
