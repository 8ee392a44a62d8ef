// Sends files to the project, and goes on trying while the server is away.
import { byId, el, newId, Refusal } from "../../serving/page/dom.js";
import { api, pause } from "./api.js";

let inHand = 0;

addEventListener("beforeunload", (event) => inHand && event.preventDefault());

/** @param {File[]} files @param {{sentence: string, speaker: string}} [reading] */
export async function upload(files, reading) {
  const batch = `${new Date().toLocaleDateString("sv")}-${newId().slice(0, 8)}`; // ISO's order
  const label = el("span");
  const job = el("p", { className: "job" }, label, el("progress", { ariaLabel: "Sending" }));
  const names = new Set();
  /** @param {string} what @param {() => Promise<unknown>} send */
  async function insist(what, send) {
    for (label.textContent = what; ; await pause(1000)) {
      try {
        return await send();
      } catch (error) {
        if (!(error instanceof Refusal) || (error.status && error.status !== 507)) throw error;
        label.textContent = `${error.message} Keep this tab open.`;
      }
    }
  }
  for (const file of files) {
    await file
      .slice(0, 1)
      .arrayBuffer()
      .catch(() => {
        throw new Error(`${file.name} cannot be read. For a folder, use “Add a folder”.`);
      });
  }
  inHand++;
  byId("jobs").append(job);
  try {
    await insist("Sending", () =>
      api("room", { files: files.map(({ name, size }) => [name, size]) }),
    );
    for (const file of files) {
      let name = file.name;
      while (names.has(name.toLowerCase())) name = `_${name}`;
      names.add(name.toLowerCase());
      await insist(`Sending ${name}`, () =>
        api(`uploads/${batch}?name=${encodeURIComponent(name)}`, file, "PUT"),
      );
    }
    await insist("Sending", () => api("imports", { batch, ...reading }));
  } finally {
    inHand--;
    job.remove();
  }
}
