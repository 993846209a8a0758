// A request as a program that writes a wav file. The key comes from the environment, and a clip
// from the file of its name in the current folder.

const CLIP_PREFIX = "data:;base64,"; // the server tells the format from the content

const shellQuoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

const outputFor = (clip) =>
  clip?.name.toLowerCase() === "speech.wav" ? "speech-2.wav" : "speech.wav";

/** The body's members, a line each. JSON's strings and numbers are also Python's. */
function membersOf(fields) {
  return Object.entries({ ...fields, response_format: "wav" })
    .filter(([, value]) => value !== undefined)
    .map(([name, value]) => `"${name}": ${JSON.stringify(value)}`);
}

export function asCurl({ fields, clip }, url, needsKey) {
  const members = membersOf(fields).map((member) => `    ${member}`).join(",\n");
  const command = [
    `curl --fail-with-body ${shellQuoted(url)}`,
    ...(needsKey ? ['-H "Authorization: Bearer $VLLM_API_KEY"'] : []),
    "-H 'Content-Type: application/json'",
    "-o reply.tmp",
    `-d ${clip ? "@-" : shellQuoted(`{\n${members}\n  }`)}`,
    `&& mv reply.tmp ${outputFor(clip)} || { cat reply.tmp; false; }`,
  ].join(" \\\n  ");
  if (!clip) return command;
  // Through a pipe, because a clip is too long for an argument.
  return [
    "{",
    `  printf %s ${shellQuoted(`{\n${members},\n    "ref_audio": "${CLIP_PREFIX}`)}`,
    `  base64 < ${shellQuoted(clip.name)} | tr -d '\\n'`,
    `  printf '"}'`,
    `} | ${command}`,
  ].join("\n");
}

export function asPython({ fields, clip }, url, needsKey) {
  const members = membersOf(fields);
  if (clip) members.push(`"ref_audio": "${CLIP_PREFIX}" + clip`);
  const lines = [
    clip && "import base64",
    needsKey && "import os",
    "from pathlib import Path",
    "",
    "import requests",
    "",
    needsKey && 'key = os.environ["VLLM_API_KEY"]',
    clip && `audio = Path(${JSON.stringify(clip.name)}).read_bytes()`,
    clip && "clip = base64.b64encode(audio).decode()",
    "response = requests.post(",
    `    ${JSON.stringify(url)},`,
    needsKey && '    headers={"Authorization": f"Bearer {key}"},',
    "    json={",
    ...members.map((member) => `        ${member},`),
    "    },",
    ")",
    "if not response.ok:",
    "    raise SystemExit(response.text)",
    `Path("${outputFor(clip)}").write_bytes(response.content)`,
  ];
  return lines.filter((line) => typeof line === "string").join("\n");
}
