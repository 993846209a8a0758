// Writes mono 16-bit wav files.

import { RATE } from "./api.js";

const WAV_HEADER_BYTES = 44;

/** `parts` are Int16Arrays or Blobs of samples. */
export function wavFile(parts, name) {
  const samples = new Blob(parts);
  const u16 = (value) => Uint16Array.of(value);
  const u32 = (value) => Uint32Array.of(value);
  const [pcm, channels, width] = [1, 1, 2];
  const format = [u16(pcm), u16(channels), u32(RATE), u32(RATE * width), u16(width), u16(16)];
  const riff = ["RIFF", u32(WAV_HEADER_BYTES - 8 + samples.size), "WAVE"];
  const chunks = ["fmt ", u32(16), ...format, "data", u32(samples.size), samples];
  return new File([...riff, ...chunks], name, { type: "audio/wav" });
}
