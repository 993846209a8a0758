// Plays audio while more of it is arriving.

import { RATE } from "./api.js";

const LEAD_SECONDS = 0.08; // slack before the first part, and after running dry

export class LivePlayer {
  // At the audio's own rate, since parts that are resampled one by one click where they meet.
  #context = new AudioContext({ sampleRate: RATE });
  #end = 0; // of what is queued, in samples on the context's clock
  #length = 0;
  #lastEnded = Promise.resolve();

  add(samples) {
    const buffer = this.#context.createBuffer(1, samples.length, RATE);
    buffer.getChannelData(0).set(Float32Array.from(samples, (sample) => sample / 32768));
    const source = new AudioBufferSourceNode(this.#context, { buffer });
    source.connect(this.#context.destination);
    const now = this.#context.currentTime;
    if (this.#end <= now * RATE) this.#end = Math.ceil((now + LEAD_SECONDS) * RATE);
    source.start(this.#end / RATE);
    this.#end += samples.length;
    this.#length += samples.length;
    this.#lastEnded = new Promise((resolve) => (source.onended = resolve));
  }

  /** How many seconds have been played. */
  get position() {
    const queued = Math.max(0, this.#end / RATE - this.#context.currentTime);
    return Math.max(0, this.#length / RATE - queued);
  }

  /** Settles when all that was added has been played. */
  drained() {
    return this.#lastEnded;
  }

  close() {
    this.#context.close();
  }
}
