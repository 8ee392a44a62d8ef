// How ds-serve's page calls its server: with the key, which it asks for once in a tab's life.
import { ask, el, field, Refusal, request } from "./dom.js";

const PATIENCE = 3000; // milliseconds, for the last words of a dictation

const key = () => sessionStorage.getItem("key") ?? "";
/** @type {Promise<void> | undefined} */
let asking;

/** A call that lacks the key waits for it. @param {string} path @param {RequestInit} [options] */
export async function call(path, options) {
  for (;;) {
    try {
      return await request(path, {
        ...options,
        headers: key() ? { Authorization: `Bearer ${key()}` } : {},
      });
    } catch (error) {
      if (!(error instanceof Refusal && error.status === 401)) throw error;
      await (asking ??= askForKey().finally(() => (asking = undefined)));
    }
  }
}

async function askForKey() {
  const input = el("input", { type: "password", autocomplete: "off" });
  const title = key() ? "That is not the server's key" : "This server needs its key";
  if (!(await ask(title, [field("API key", input)], ["Unlock"])))
    throw new Error("The server needs its API key.");
  sessionStorage.setItem("key", input.value.replace(/[^!-~]/g, ""));
}

/** @param {Response} response @returns {AsyncGenerator<any>} */
export async function* jsonLines(response) {
  const reader = /** @type {ReadableStream} */ (response.body)
    .pipeThrough(new TextDecoderStream())
    .getReader();
  for (let rest = ""; ; ) {
    const { value } = await reader.read().catch(() => ({ value: undefined }));
    if (value === undefined) throw new Error("The server stopped before the end of the recording.");
    const lines = (rest + value).split("\n");
    rest = lines.pop() ?? "";
    yield* lines.map((line) => JSON.parse(line));
  }
}

/**
 * Live recognition, in Vosk's protocol. It resolves once the server has taken the settings.
 * @param {object} config @param {(reply: any) => void} onReply
 */
export async function listen(config, onReply) {
  const url = new URL(key() ? `./?api_key=${encodeURIComponent(key())}` : "./", location.href);
  url.protocol = url.protocol.replace("http", "ws");
  const socket = new WebSocket(url);
  await new Promise((resolve, reject) => {
    socket.onopen = () => {
      socket.send(JSON.stringify({ config }));
      socket.send(new Int16Array(0)); // which gets a reply, as the settings do not
    };
    socket.onmessage = ({ data }) => {
      const { error } = JSON.parse(data);
      if (error) reject(new Error(error));
      else resolve(undefined);
    };
    socket.onclose = () => reject(new Error("The server is busy or cannot be reached. Try again."));
    setTimeout(socket.onclose, 10 * PATIENCE);
  });
  socket.onmessage = ({ data }) => onReply(JSON.parse(data));
  /** @type {Promise<boolean>} whether all was heard */
  const ended = new Promise((resolve) => (socket.onclose = ({ code }) => resolve(code === 1000)));
  /** @param {string | Int16Array<ArrayBuffer>} content */
  const send = (content) => socket.readyState === WebSocket.OPEN && socket.send(content);
  async function finish() {
    send('{"eof" : 1}');
    const isWhole = await Promise.race([
      ended,
      new Promise((resolve) => setTimeout(resolve, PATIENCE, false)),
    ]);
    socket.onmessage = null;
    socket.close();
    return isWhole;
  }
  return { send, finish };
}
