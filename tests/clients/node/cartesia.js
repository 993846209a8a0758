// What a page does with a token. It runs in Node too.
export async function speak(Cartesia, baseURL, token) {
  const client = new Cartesia({ baseURL, token });
  const manner = {
    model_id: "sonic-3",
    voice: { mode: "id", id: "Ann" },
    output_format: { container: "raw", encoding: "pcm_s16le", sample_rate: 24000 },
    seed: 0,
  };
  const file = await client.tts.generate({ ...manner, transcript: "Purple tiger." });
  const bytes = [...new Uint8Array(await file.arrayBuffer())];

  const socket = await client.tts.websocket();
  const streamed = [];
  for await (const event of socket.generate({ ...manner, transcript: "Yellow monkey." })) {
    if (event.type === "chunk") for (const byte of event.audio) streamed.push(byte);
  }
  socket.close();

  const listing = await client.voices.list().then(() => 200, (error) => error.status);
  return { bytes, streamed, listing };
}
