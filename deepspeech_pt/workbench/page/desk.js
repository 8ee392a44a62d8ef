// The one editor, joined to the project: its sounds, its outbox, and each line's history.
import { ask, button, byId, counted, el, field, fill, request } from "../../serving/page/dom.js";
import { Editor } from "../../serving/page/editor.js";
import { Sheet } from "../../serving/page/sheet.js";
import { PEAKS_PER_SECOND } from "../../serving/page/waveform.js";
import { api, urlOf } from "./api.js";
import { Outbox } from "./outbox.js";

/** @import { Child } from "../../serving/page/dom.js" */
/** @import { Line } from "../../serving/page/lines.js" */
/** @typedef {Line & {name?: string, heard?: string}} ListedLine */

/** What the screen on show adds. */
export const desk = {
  since: 0,
  onChange() {},
  onEnd() {},
  /** @type {(line: Line) => Child[]} */
  notesOf: () => [],
};

export const editor = new Editor({
  async soundOf(recording) {
    const peaks = new Uint8Array(
      await (await request(urlOf(`recordings/${recording}/peaks`))).arrayBuffer(),
    );
    return {
      url: urlOf(`recordings/${recording}/sound`),
      duration: peaks.length / PEAKS_PER_SECOND,
      peaks,
    };
  },
  notesOf,
  editLetters,
  commands: [
    {
      label: "History of the line",
      keys: "F2",
      icon: "history",
      run: (_, row) => showHistory(row.line),
    },
  ],
  onChange: () => desk.onChange(),
  onEnd: () => desk.onEnd(),
});

export const outbox = new Outbox((lines) => editor.receive(lines), showSaved);

/** @param {Line[]} lines @param {number} [recording] if they are all of one's @param {string} [first] */
export function edit(lines, recording, first) {
  editor.show(
    new Sheet(outbox.overlay(lines, recording), (changed) => outbox.add(changed), recording),
    first,
  );
}

export function showSaved() {
  const { edits, trouble, isVolatile } = outbox;
  const isStuck = Boolean(trouble && edits.length);
  byId("saved").textContent = isStuck ? "Not saved yet" : edits.length ? "Saving…" : "Saved";
  const where = isVolatile ? "Keep this tab open" : "This browser keeps your changes";
  fill(
    byId("unsaved"),
    isStuck && `${trouble} ${where}, until they can be saved (${counted(edits.length, "edit")}).`,
  );
}

export async function loadProject() {
  const project = await api("project");
  byId("project").textContent = project.name;
  document.title = `${project.name} · Workbench`;
  editor.speakers = project.speakers;
  editor.dock.showLetters(project.letters);
}

/** @param {ListedLine} line @returns {Child[]} */
function notesOf(line) {
  const reveal = () =>
    editor.sheet.change([{ ...(editor.sheet.get(line.id) ?? line), reveals: true }]);
  const isHidden = line.isTest && line.state === "draft" && line.id === editor.current?.line.id;
  return [
    ...desk.notesOf(line),
    line.heard && el("span", {}, "The model hears: ", el("bdi", {}, line.heard)),
    line.name &&
      el(
        "a",
        {
          href: `#recording/${line.recording}/${line.id}`,
          tabIndex: line.id === editor.current?.line.id ? 0 : -1,
        },
        el("bdi", {}, line.name),
      ),
    isHidden && el("span", {}, "Lines typed without a draft measure the model fairly."),
    isHidden && button("Show the draft anyway", reveal, "link"),
  ];
}

async function editLetters() {
  const letters = el("input", {
    value: editor.dock.letters.join(" "),
    dir: "auto",
    spellcheck: false,
  });
  const hint = el("p", {}, "Leave it empty to get the letters of your checked lines.");
  const content = [field("Letters, with a space between them", letters), hint];
  if ((await ask("The language's own letters", content, ["Save", "Cancel"])) !== "Save") return;
  await api("project", { letters: letters.value });
  await loadProject();
}

/** @param {Line} line */
async function showHistory(line) {
  await outbox.settled();
  /** @type {(Line & {time: number, isRefused: boolean})[]} */
  const versions = await api(`history/${encodeURIComponent(line.id)}`);
  const items = versions.map(({ text, time, state, isRefused }, n) => {
    const about = `${new Date(1000 * time).toLocaleString()} · ${isRefused ? "clashed with another edit" : state}`;
    const restore = el("button", { value: String(n), className: "tool" }, "Restore");
    return el(
      "li",
      {},
      el("div", {}, el("bdi", {}, text || "(empty)"), el("br"), el("small", {}, about)),
      restore,
    );
  });
  const list = items.length
    ? el("ul", { className: "items", tabIndex: 0 }, ...items)
    : el("p", {}, "Nobody has changed it yet.");
  const version =
    versions[Number.parseInt(await ask("History of the line", [list], ["Close"]), 10)];
  const now = editor.sheet.get(line.id);
  if (!version || !now) return;
  const { start, end, text, speaker, state } = version;
  editor.sheet.change([
    { ...now, start, end, text, speaker, state: state === "checked" ? state : "edited" },
  ]);
}
