// Draws speech as bars in the canvas's CSS colour, paler where it has not been played yet.

import { RATE } from "./api.js";

const PEAKS_PER_SECOND = 400;
const BAR_PITCH = 3; // CSS pixels
const OPEN_SECONDS = 3; // the least that the width stands for while audio is arriving

export class Waveform {
  #canvas;
  #peaks = [];
  #samples = 0;
  #loudest = 0;
  #isOpen = true;
  #position = Infinity;
  #isDue = false;

  constructor(canvas) {
    this.#canvas = canvas;
    new ResizeObserver(() => this.#redraw()).observe(canvas);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.#redraw());
  }

  get seconds() {
    return this.#samples / RATE;
  }

  clear() {
    this.#peaks = [];
    this.#samples = this.#loudest = 0;
    this.#isOpen = true;
    this.#redraw();
  }

  add(samples) {
    for (const sample of samples) {
      const index = Math.floor((this.#samples++ * PEAKS_PER_SECOND) / RATE);
      this.#peaks[index] = Math.max(this.#peaks[index] ?? 0, Math.abs(sample));
      this.#loudest = Math.max(this.#loudest, this.#peaks[index]);
    }
    this.#redraw();
  }

  /** No more audio will come, so it may fill the width. */
  close() {
    this.#isOpen = false;
    this.#redraw();
  }

  /** Move the playhead to `seconds`. Null takes it away. */
  moveTo(seconds) {
    this.#position = seconds ?? Infinity;
    this.#redraw();
  }

  #redraw() {
    if (this.#isDue) return;
    this.#isDue = true;
    requestAnimationFrame(() => {
      this.#isDue = false;
      this.#draw();
    });
  }

  #draw() {
    const canvas = this.#canvas;
    const { clientWidth: width, clientHeight: height } = canvas;
    canvas.width = width * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    const pen = canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.fillStyle = getComputedStyle(canvas).color;
    const span = Math.max(this.#peaks.length, this.#isOpen ? OPEN_SECONDS * PEAKS_PER_SECOND : 0);
    const scale = (0.85 * height) / Math.max(this.#loudest, 2048); // silence stays small
    const bars = Math.floor(width / BAR_PITCH);
    for (let bar = 0; bar < bars; bar++) {
      const start = Math.floor((bar * span) / bars);
      if (start >= this.#peaks.length) break;
      const peaks = this.#peaks.slice(start, Math.ceil(((bar + 1) * span) / bars));
      const size = Math.max(1, scale * peaks.reduce((a, b) => Math.max(a, b)));
      pen.globalAlpha = start < this.#position * PEAKS_PER_SECOND ? 1 : 0.35;
      pen.fillRect(bar * BAR_PITCH, (height - size) / 2, BAR_PITCH - 1, size);
    }
  }
}
