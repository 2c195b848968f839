// Sends every command in Pi's rpc-commands.md through Pi's own client. pi_rpc_client.py starts it.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";

const pi = process.argv[2];
const { RpcClient } = await import(pathToFileURL(join(pi, "dist/index.js")));
const cliPath = fileURLToPath(new URL("shim.mjs", import.meta.url));
const client = new RpcClient({ cliPath, provider: "local", model: "model" });

// The client's methods that return nothing ignore a failure, so every response is checked here.
const succeeded = new Set();
const failed = [];
const send = client.send.bind(client);
client.send = async (command) => {
  const response = await send(command);
  assert.equal(response.command, command.type);
  response.success ? succeeded.add(command.type) : failed.push(command.type);
  return response;
};

const next = (wanted) =>
  new Promise((resolve) => {
    const stop = client.onEvent((event) => wanted(event) && (stop(), resolve(event)));
  });
const nextOf = (type) => next((event) => event.type === type);
const lastText = () => client.getLastAssistantText();

const steps = {
  async "a prompt streams its answer"() {
    const events = await client.promptAndWait("one\u2028line");
    const deltas = events.map((event) => event.assistantMessageEvent?.delta ?? "");
    assert.equal(deltas.join(""), "Heard: one\u2028line");
    assert.equal(await lastText(), "Heard: one\u2028line");
    assert.equal((await client.getMessages()).length, 2);
  },

  async "a child reports, and its cost is counted"() {
    const events = await client.promptAndWait("delegate");
    assert(events.some((event) => event.type === "subagent_update" && event.status === "done"));
    assert.match(await lastText(), /status="done".*count the files/s);
    const stats = await client.getSessionStats();
    assert(stats.cost > stats.usage.own.cost.total);
  },

  async "queues, and abort"() {
    await client.setSteeringMode("all");
    await client.setFollowUpMode("all");
    const streaming = nextOf("message_update");
    assert.equal(await client.prompt("hold"), "started");
    await streaming;
    await assert.rejects(client.prompt("too soon"), /busy/);
    assert.equal(await client.steer("left"), "queued");
    assert.equal(await client.followUp("later"), "queued");
    assert.equal(await client.prompt("last", undefined, "followUp"), "queued");
    assert.deepEqual(await client.clearQueue(), { steering: ["left"], followUp: ["later", "last"] });
    const settled = nextOf("agent_settled");
    await client.abort();
    assert((await settled).aborted);
  },

  async "retries"() {
    await client.setAutoRetry(true);
    const [retrying, settled] = [nextOf("auto_retry_start"), nextOf("agent_settled")];
    await client.prompt("fail");
    await retrying;
    await client.abortRetry();
    assert.equal((await settled).status, "failed");
  },

  async "bash"() {
    const result = await client.bash("echo out; exit 3");
    assert.deepEqual(result, { output: "out\n", exitCode: 3, cancelled: false, truncated: false });
    const begun = nextOf("bash_execution_update");
    const long = client.bash("echo begun; sleep 600");
    await begun;
    await client.abortBash();
    assert((await long).cancelled);
  },

  async "models and thinking"() {
    assert.deepEqual((await client.getAvailableModels()).map((model) => model.id), ["model", "deep"]);
    assert.equal(await client.cycleThinkingLevel(), null);
    assert.equal((await client.cycleModel()).model.id, "deep");
    assert((await client.getAvailableThinkingLevels()).includes("high"));
    await client.setThinkingLevel("low");
    assert.deepEqual(await client.cycleThinkingLevel(), { level: "medium" });
    assert.equal((await client.setModel("local", "model")).id, "model");
  },

  async "an extension's command and its four dialogs"() {
    assert((await client.getCommands()).some((command) => command.name === "ask"));
    const answers = { confirm: { confirmed: true }, select: { value: "b" }, input: { cancelled: true }, editor: { value: "text" } };
    const stop = client.onEvent(({ type, id, method }) => {
      if (type !== "extension_ui_request" || !answers[method]) return;
      // RpcClient has no method for an answer.
      client.process.stdin.write(`${JSON.stringify({ type: "extension_ui_response", id, ...answers[method] })}\n`);
    });
    const notice = next((event) => event.method === "notify");
    assert.equal(await client.prompt("/ask"), "handled");
    assert.equal((await notice).message, "True b None text");
    stop();
  },

  async "a malformed line"() {
    const error = next((event) => event.command === "parse");
    client.process.stdin.write("{oops\n");
    assert.equal((await error).success, false);
  },

  async "compaction and export"() {
    await client.setAutoCompaction(false);
    assert((await client.compact("Keep it short")).summary);
    assert.match(readFileSync((await client.exportHtml("session.html")).path, "utf8"), /delegate/);
  },

  async "entries, forks and sessions"() {
    await client.setSessionName("First");
    const first = await client.getState();
    const { entries, leafId } = await client.getEntries();
    assert.deepEqual((await client.getEntries(leafId)).entries, []);
    assert.deepEqual((await client.getTree()).tree[0].entry, entries[0]);
    const points = await client.getForkMessages();
    assert.deepEqual(await client.fork(points[1].entryId), { text: "delegate", cancelled: false });
    await client.clone();
    assert.equal(await lastText(), "Heard: one\u2028line");
    await client.newSession(first.sessionFile);
    assert.equal(await lastText(), null);
    await client.switchSession(first.sessionFile);
    assert.deepEqual(await client.getState(), first);
  },
};

await client.start();
try {
  for (const [name, step] of Object.entries(steps)) {
    await step();
    console.log(`ok  ${name}`);
  }
} finally {
  await client.stop();
}
const manual = readFileSync(join(pi, "docs/rpc-commands.md"), "utf8");
const documented = [...manual.matchAll(/^### ([a-z_]+)$/gm)].map((match) => match[1]);
assert.deepEqual([...succeeded].sort(), documented.sort());
assert.deepEqual(failed, ["prompt"]);
assert.equal(client.getStderr(), "");
console.log(`All ${documented.length} documented commands work through Pi's RpcClient.`);
