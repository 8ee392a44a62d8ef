// What ds-serve's page keeps in the browser, since the server keeps nothing.

/** @import { Line } from "./lines.js" */
/**
 * @typedef {object} Take a recording on the shelf
 * @property {number} id the time at which it came
 * @property {string} name
 * @property {number} duration
 * @property {number} until the second up to which it is transcribed
 * @property {string[]} letters the model's
 */
/** @typedef {{original: Blob, playable: Blob, peaks: Uint8Array}} TakeAudio */

/** @type {Promise<IDBDatabase>} */
const database = new Promise((resolve, reject) => {
  const opening = indexedDB.open("deepspeech_pt", 1);
  opening.onupgradeneeded = () => {
    for (const name of ["takes", "audio", "lines"]) opening.result.createObjectStore(name);
  };
  opening.onsuccess = () => resolve(opening.result);
  opening.onerror = () => reject(opening.error);
});
const otherTabs = new BroadcastChannel("lines");
let writing = 0;

/** @param {IDBTransactionMode} mode @param {(store: (name: string) => IDBObjectStore) => IDBRequest | void} work */
async function transact(mode, work) {
  writing += Number(mode === "readwrite");
  try {
    const transaction = (await database).transaction(["takes", "audio", "lines"], mode);
    const request = work((name) => transaction.objectStore(name));
    await new Promise((resolve, reject) => {
      transaction.oncomplete = resolve;
      transaction.onabort = () => reject(transaction.error);
      transaction.commit();
    });
    return request?.result;
  } catch {
    throw new Error(
      "This browser cannot keep your work. Free some space, or download it before you leave.",
    );
  } finally {
    writing -= Number(mode === "readwrite");
  }
}

/** @param {number} id */
const linesOf = (id) => IDBKeyRange.bound([id], [id, []]);

export const shelf = {
  isWriting: () => writing > 0,

  /** @returns {Promise<Take[]>} */
  takes: () => transact("readonly", (store) => store("takes").getAll()),

  /** @param {number} id @returns {Promise<TakeAudio>} */
  audio: (id) => transact("readonly", (store) => store("audio").get(id)),

  /** @param {number} id @returns {Promise<Line[]>} */
  lines: (id) => transact("readonly", (store) => store("lines").getAll(linesOf(id))),

  /** @param {Line[]} lines @param {Take} [take] @param {TakeAudio} [audio] */
  put(lines, take, audio) {
    otherTabs.postMessage(lines);
    return transact("readwrite", (store) => {
      for (const line of lines) store("lines").put(line, [line.recording, line.id]);
      if (take) store("takes").put(take, take.id);
      if (take && audio) store("audio").put(audio, take.id);
    });
  },

  /** @param {number} id */
  remove: (id) =>
    transact("readwrite", (store) => {
      store("takes").delete(id);
      store("audio").delete(id);
      store("lines").delete(linesOf(id));
    }),

  /** @param {(lines: Line[]) => void} receive */
  watch(receive) {
    otherTabs.onmessage = ({ data }) => receive(data);
  },
};
