// Says each turn with LiveKit's plugin for Cartesia, and prints how each one ended.
import { initializeLogger } from "@livekit/agents";
import { TTS } from "@livekit/agents-plugin-cartesia";
import { setTimeout as sleep } from "node:timers/promises";

const [baseUrl, apiKey, turns] = process.argv.slice(2);
initializeLogger({ pretty: false, level: "silent" });
process.on("unhandledRejection", () => {}); // as an agent's worker does

const tts = new TTS({ baseUrl, apiKey });
let errors;
tts.on("error", ({ error }) => errors.push(error.message));

async function say({ voice, text }) {
  errors = [];
  tts.updateOptions({ voice });
  const stream = tts.stream({ connOptions: { maxRetry: 1, retryIntervalMs: 0, timeoutMs: 60_000 } });
  for (const part of text) {
    stream.pushText(part);
    stream.flush();
    await sleep(300);
  }
  stream.endInput();
  let samples = 0;
  for await (const event of stream) samples += event.frame?.samplesPerChannel ?? 0;
  return { samples, errors };
}

const endings = [];
for (const turn of JSON.parse(turns)) {
  endings.push(await Promise.race([say(turn), sleep(30_000, "hangs")]));
}
console.log(JSON.stringify(endings));
process.exit(0);
