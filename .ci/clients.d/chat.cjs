// See chat.sh. This starts the server itself, since it restarts it under the open page.
const assert = require("node:assert/strict");
const { spawn } = require("node:child_process");
const { once } = require("node:events");
const { chromium } = require("playwright-core");

const MARKUP = '<b>bold</b> <img src=x onerror="alert(1)"> &amp;';

// Starts a program. `expect` waits until its output matches.
function run(program, ...args) {
  const child = spawn(program, args);
  process.on("exit", () => child.kill());
  child.output = "";
  for (const stream of [child.stdout, child.stderr]) {
    stream.setEncoding("utf8").on("data", (text) => {
      child.output += text;
      child.emit("output");
    });
  }
  child.expect = async (pattern) => {
    const signal = AbortSignal.timeout(20_000);
    while (!pattern.test(child.output)) {
      await once(child, "output", { signal }).catch(() => assert.fail(`no ${pattern} in: ${child.output}`));
    }
    return child.output.match(pattern);
  };
  child.type = (line) => child.stdin.write(`${line}\n`);
  return child;
}

async function startServer(address) {
  const server = run(process.env.SPHEROMAK, "chat", "--loops", "2", "--listen", address, "--telnet", "127.0.0.1:0");
  [, server.address, server.telnetPort] = await server.expect(/listening on ([\d.]+:\d+).*?127\.0\.0\.1:(\d+)\D/s);
  return server;
}

async function enterByTelnet(server, name) {
  // The hyphen makes telnet negotiate options, as it does on port 23.
  const telnet = run("telnet", "-8", "--", "127.0.0.1", `-${server.telnetPort}`);
  await telnet.expect(/your name/);
  telnet.type(name);
  await telnet.expect(new RegExp(`${name} joined #lobby`));
  return telnet;
}

async function stop(server) {
  server.kill();
  assert.deepEqual(await once(server, "exit"), [0, null]);
}

async function main() {
  let server = await startServer("127.0.0.1:0");
  const browser = await chromium.launch({ executablePath: process.env.CHROMIUM });
  const page = await browser.newPage({ viewport: { width: 820, height: 640 } });
  page.on("pageerror", assert.ifError);
  const shown = (text) => page.locator("#log").getByText(text, { exact: true }).waitFor();
  const enter = async (field, text) => {
    await page.fill(field, text);
    await page.press(field, "Enter");
  };

  await page.goto(`http://${server.address}/`);
  await page.waitForSelector("#status.online");
  await enter("#name", "browser");
  let telnet = await enterByTelnet(server, "terminal");
  await shown("terminal joined #lobby");

  await enter("#text", "Hello from Chromium. Can you read me?");
  await telnet.expect(/<browser> Hello from Chromium/);
  telnet.type("Loud and clear, over telnet. Grüße!");
  await shown("Loud and clear, over telnet. Grüße!");
  console.log("ok: Chromium and telnet chat");

  telnet.type(MARKUP);
  await shown(MARKUP);
  assert.equal(await page.locator("#log b, #log img").count(), 0);
  console.log("ok: markup shows as text");

  await enter("#text", "That markup stayed text here.");
  await shown("That markup stayed text here.");
  if (process.env.CHAT_SCREENSHOT) await page.screenshot({ path: process.env.CHAT_SCREENSHOT });

  await enter("#text", "\x1b[2Jcleared");
  await telnet.expect(/<browser> \ufffd\[2Jcleared/);
  console.log("ok: an escape sequence does not reach the terminal");

  await enter("#room", "games");
  await telnet.expect(/browser left/);
  await stop(server);
  await page.waitForSelector("#status:not(.online)");
  server = await startServer(server.address);
  await page.waitForSelector("#status.online");
  telnet = await enterByTelnet(server, "terminal");
  telnet.type("/join games");
  await shown("terminal joined #games");
  await enter("#text", "back again");
  await telnet.expect(/<browser> back again/);
  console.log("ok: the page reconnects, with its name and room");

  await browser.close();
  await stop(server);
}

main().then(() => process.exit(0));
