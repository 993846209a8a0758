// Gets a token as an application's own server does, and speaks with it. The SDK finds `ws` only
// from CommonJS.
const { Cartesia } = require("@cartesia/cartesia-js");

async function main(baseURL, apiKey) {
  const client = new Cartesia({ baseURL, apiKey });
  const { token } = await client.accessToken.create({ grants: { tts: true }, expires_in: 600 });
  const { speak } = await import("./cartesia.js");
  console.log(JSON.stringify({ token, ...(await speak(Cartesia, baseURL, token)) }));
}

main(...process.argv.slice(2));
