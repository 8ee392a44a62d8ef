// Edits wait here, and in the browser's storage, until the server has them on its disk.
import { ask, el, newId, Refusal, report } from "../../serving/page/dom.js";
import { api, pause } from "./api.js";

/** @import { Line } from "../../serving/page/lines.js" */
/** @typedef {{id: string, lines: Line[]}} Edit its id sorts by time; its lines have the versions that were seen */
/** @typedef {Line & {revision: number}} StoredLine */

const PREFIX = `${new URL(import.meta.url).pathname.split("/")[1].slice(0, 8)} `; // the project's
const [GATHERING, RETRY, PATIENCE] = [300, 1000, 40_000]; // milliseconds

export class Outbox {
  /** @type {Edit[]} with those that a closed tab has left. The server takes each only once */
  edits = Object.keys(localStorage)
    .filter((key) => key.startsWith(PREFIX))
    .sort()
    .map((key) => JSON.parse(localStorage[key]));
  /** why the first cannot be sent */
  trouble = "";
  /** whether the browser has refused to store one */
  isVolatile = false;
  /** @type {Edit | undefined} the last, until it is sent for the first time */
  #unsent;
  #isSending = false;
  #time = 0;
  /** @type {Map<string, number>} */
  #revisions = new Map();

  /** @param {(lines: Line[]) => void} onLines @param {() => void} onState */
  constructor(onLines, onState) {
    this.onLines = onLines;
    this.onState = onState;
    this.#send();
  }

  /** Gives the lines' new version. @param {Line[]} lines */
  add(lines) {
    this.#time = Math.max(Date.now(), this.#time + 1);
    const [edit, last] = [{ id: `${this.#time}-${newId()}`, lines }, this.#unsent];
    const isSameLine =
      last?.lines.length === 1 && lines.length === 1 && last.lines[0].id === lines[0].id;
    if (last && isSameLine) edit.lines = [{ ...lines[0], version: last.lines[0].version }];
    this.edits.push((this.#unsent = edit));
    this.#keep(edit);
    if (last && isSameLine) this.#drop(last);
    this.#send();
    this.onState();
    return edit.id;
  }

  /** The server's lines as the waiting edits leave them. @template {Line} L @param {L[]} lines @param {number} [recording] */
  overlay(lines, recording) {
    const byId = new Map(lines.map((line) => [line.id, line]));
    for (const [id, line] of this.#latest()) {
      if (byId.has(id) || line.recording === recording)
        byId.set(id, /** @type {L} */ ({ ...byId.get(id), ...line }));
    }
    return [...byId.values()];
  }

  /** Hands on what is neither outdated by an answer nor being edited. @param {StoredLine[]} lines */
  receive(lines) {
    const waiting = this.#latest();
    const news = lines.filter(
      ({ id, revision }) => !waiting.has(id) && revision >= (this.#revisions.get(id) ?? 0),
    );
    for (const { id, revision } of news) this.#revisions.set(id, revision);
    this.onLines(news);
  }

  async settled() {
    while (this.edits.length && !this.trouble) await pause(50);
  }

  #latest() {
    return new Map(
      this.edits.flatMap(({ id, lines }) =>
        lines.map((line) => [line.id, { ...line, version: id }]),
      ),
    );
  }

  /** @param {Edit} edit */
  #keep(edit) {
    try {
      localStorage.setItem(PREFIX + edit.id, JSON.stringify(edit));
    } catch {
      this.isVolatile = true;
    }
  }

  /** @param {Edit} edit */
  #drop(edit) {
    this.edits = this.edits.filter((each) => each !== edit);
    localStorage.removeItem(PREFIX + edit.id);
    if (edit === this.#unsent) this.#unsent = undefined;
  }

  async #send() {
    if (this.#isSending) return;
    this.#isSending = true;
    while (this.edits.length) {
      if (this.edits[0] === this.#unsent) await pause(GATHERING);
      const [edit] = this.edits;
      if (edit === this.#unsent) this.#unsent = undefined;
      try {
        const { isRefused, lines } = await api(
          "edits",
          edit,
          "POST",
          AbortSignal.timeout(PATIENCE),
        );
        this.trouble = "";
        if (isRefused) await this.#resolve(edit, lines);
        else this.#drop(edit);
        this.receive(lines);
      } catch (error) {
        const status = error instanceof Refusal ? error.status : 0;
        if (status === 400 || status === 413) {
          // It can never be stored, so it must not hold up the others.
          const texts = edit.lines.slice(0, 3).map(({ text }) => `“${text}”`);
          report(
            `An edit was not saved: ${texts.join(", ")}. ${/** @type {Error} */ (error).message}`,
          );
          this.#drop(edit);
        } else {
          this.trouble = status
            ? /** @type {Error} */ (error).message
            : "The workbench is not running.";
          this.onState();
          await pause(RETRY);
        }
      }
      this.onState();
    }
    this.#isSending = this.isVolatile = false;
  }

  /** Someone else has edited one of its lines. The history keeps both. @param {Edit} edit @param {StoredLine[]} stored */
  async #resolve(edit, stored) {
    const versions = new Map(stored.map((line) => [line.id, line.version]));
    const clashes = stored.filter((line) =>
      edit.lines.some(({ id, version }) => id === line.id && version !== line.version),
    );
    const shown = (/** @type {string} */ who, /** @type {Line | undefined} */ line) =>
      el(
        "p",
        {},
        el("small", {}, who),
        el("br"),
        el("bdi", {}, line?.state === "deleted" ? "(deleted)" : line?.text),
      );
    const mine = this.#latest();
    const both = clashes
      .slice(0, 3)
      .flatMap((line) => [shown("Here", mine.get(line.id)), shown("Elsewhere", line)]);
    const title = `${clashes.length > 1 ? `${clashes.length} lines were` : "This line was"} also changed elsewhere`;
    let choice = "";
    this.trouble = "Choose which text to keep.";
    // The texts take the focus, so that an Enter meant for the line decides nothing.
    while (!choice)
      choice = await ask(
        title,
        [el("div", { tabIndex: 0, className: "rivals" }, ...both)],
        ["Keep mine", "Keep the other"],
      );
    this.trouble = "";
    if (choice === "Keep mine") {
      edit.lines = edit.lines.map((line) => ({ ...line, version: versions.get(line.id) ?? "" }));
      this.#keep(edit);
      return;
    }
    // Later edits that build on it are refused as well, and so reach the history.
    const ids = new Set(edit.lines.map(({ id }) => id));
    for (const each of this.edits.filter(({ lines }) => lines.every(({ id }) => ids.has(id)))) {
      if (each !== edit) await api("edits", each);
      this.#drop(each);
    }
    this.onLines(
      edit.lines
        .filter(({ id }) => !versions.has(id))
        .map((line) => ({ ...line, state: "deleted" })),
    );
  }
}
