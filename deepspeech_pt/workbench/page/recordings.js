// The list of recordings, and one recording in the editor.
import {
  ask,
  box,
  button,
  clock,
  counted,
  downloadMenu,
  el,
  FORMATS,
  field,
  filePicker,
  fill,
  request,
  save,
} from "../../serving/page/dom.js";
import { api, urlOf } from "./api.js";
import { desk, edit, editor, outbox } from "./desk.js";
import { upload } from "./uploads.js";

/** @import { View } from "./api.js" */
/** @typedef {{id: number, name: string, duration: number, note: string, lines: number, checked: number}} Recording */

const PAGE = 100;

/** @returns {Promise<View>} */
export async function recordings() {
  const [top, imports, list] = [box(""), box("notices"), el("ul", { className: "items" })];
  const filter = el("input", { type: "search", oninput: refresh });
  const [search, total] = [field("Find a recording", filter), el("p")];
  let count = PAGE;
  const more = button("Show more", () => {
    count += PAGE;
    return refresh();
  });
  const card = box("card stack", search, list, more);
  const actions = () =>
    box("actions", filePicker("Add files", upload, "primary"), button("Add a folder", addFolder));
  const heading = box("heading", el("div", {}, el("h1", {}, "Recordings"), total), actions());
  const lead =
    "Drop recordings of any length here: alone, with their text, or with ELAN, Praat or subtitle files. They stay on this computer.";
  const steps = [
    "Add recordings, or read sentences aloud",
    "Type or correct some lines",
    "Train, and get better drafts",
  ];
  const welcome = box(
    "welcome",
    el("h1", {}, "Teach a computer your language"),
    el("p", { className: "lead" }, lead),
    actions(),
    el("ol", {}, ...steps.map((step) => el("li", {}, step))),
  );
  let asked = "";

  async function refresh() {
    const name = filter.value;
    const found = await api(`recordings?count=${count}&name=${encodeURIComponent(name)}`);
    if (name !== filter.value) return;
    const isEmpty = !(found.total || name);
    if (top.firstChild !== (isEmpty ? welcome : heading)) fill(top, isEmpty ? welcome : heading);
    total.textContent = counted(found.total, "recording");
    [card.hidden, search.hidden, more.hidden] = [
      isEmpty,
      !name && found.total < 10,
      found.total <= count,
    ];
    // Only what has changed is built again, so that the focus stays.
    if (list.dataset.shown !== (list.dataset.shown = JSON.stringify(found.recordings)))
      fill(list, ...found.recordings.map(item));
    if (asked !== (asked = JSON.stringify(found.imports)))
      fill(imports, ...found.imports.map(notice));
  }
  await refresh();
  return { content: [imports, top, card], refresh };
}

/** @param {Recording} recording */
function item({ id, name, duration, note, lines, checked }) {
  const about = `${clock(duration)} · ${checked.toLocaleString("en")} of ${counted(lines, "line")} checked${note && ` · ${note}`}`;
  const link = el(
    "a",
    { href: `#recording/${id}`, className: "recording" },
    el("bdi", {}, name),
    el("small", {}, about),
  );
  const remove = async () => {
    const text = el(
      "p",
      {},
      "Its lines leave the lists and later training. Its file stays, and adding it again brings everything back.",
    );
    if ((await ask(`Remove ${name}?`, [text], ["Keep", "Remove"])) === "Remove")
      await api(`recordings/${id}`, undefined, "DELETE");
  };
  const bin = Object.assign(button("", remove, "tool", "delete"), {
    ariaLabel: `Remove ${name}`,
    title: "Remove",
  });
  return el(
    "li",
    {},
    link,
    el("progress", { max: lines || 1, value: checked, ariaHidden: "true" }),
    bin,
  );
}

/** @param {{id: number, state: string, message: string, tiers: string[]}} job */
function notice({ id, state, message, tiers }) {
  const ticks = tiers.map((value) => el("input", { type: "checkbox", value }));
  const answer = (/** @type {string[]} */ chosen) => api(`imports/${id}`, { tiers: chosen });
  const take = () => {
    const chosen = ticks.filter(({ checked }) => checked).map(({ value }) => value);
    if (!chosen.length) throw new Error("Tick at least one tier.");
    return answer(chosen);
  };
  const choices = ticks.map((tick) =>
    el("label", { className: "choice" }, tick, el("bdi", {}, tick.value)),
  );
  const buttons = [
    state === "asking" && button("Take these tiers", take, "primary"),
    button(state === "asking" ? "Cancel" : "Close", () => answer([])),
  ];
  return (
    state !== "waiting" &&
    box("notice", el("p", {}, message), box("actions", ...choices, ...buttons))
  );
}

async function addFolder() {
  const path = el("input", { spellcheck: false });
  const text = el(
    "p",
    {},
    "A folder of recordings and their texts, a corpus with train.csv, or a manifest. Its files stay where they are, unchanged.",
  );
  if (
    (await ask(
      "Add a folder",
      [text, field("Its whole path on this computer", path)],
      ["Add", "Cancel"],
    )) === "Add"
  )
    await api("imports", { path: path.value });
}

/** @param {string} id @param {string} [first] a line's id @returns {Promise<View>} */
export async function recording(id, first) {
  const { name, note, duration, lines, revision, hasModel } = await api(`recordings/${Number(id)}`);
  const about = el("p");
  /** @param {string} format */
  async function download(format) {
    await outbox.settled();
    if (outbox.edits.length) throw new Error(`Some edits are not saved yet. ${outbox.trouble}`);
    save(await (await request(urlOf(`recordings/${id}/as/${format}`))).blob(), name, format);
  }
  const { csv, ...formats } = FORMATS; // rows leave as a corpus, where they keep their sets
  const heading = box(
    "heading",
    el("div", {}, el("h1", {}, el("bdi", {}, name)), about),
    downloadMenu(formats, download),
  );
  function onShow() {
    desk.since = revision;
    desk.onChange = () => {
      const all = editor.sheet.lines;
      const checked = all.filter(({ state }) => state === "checked").length;
      about.textContent = `${clock(duration)} · ${checked.toLocaleString("en")} of ${counted(all.length, "line")} checked`;
    };
    edit(
      lines,
      Number(id),
      first ?? lines.find((/** @type {any} */ line) => line.state !== "checked")?.id,
    );
    editor.go(editor.current?.line, false, 0);
    if (editor.current?.line !== editor.sheet.lines[0])
      editor.current?.item.scrollIntoView({ block: "center" });
  }
  const whisper = el("a", { href: "#train" }, "Whisper can draft them");
  const advice =
    lines.length > 0 &&
    !hasModel &&
    el(
      "p",
      { className: "hint" },
      el(
        "span",
        {},
        "There is no model yet, so new lines are empty. If it knows the language, ",
        whisper,
        ".",
      ),
    );
  return {
    content: [heading, note && box("notice", note), advice, hint(), editor.element],
    onShow,
  };
}

export function hint() {
  const key = (/** @type {string} */ name) => el("kbd", {}, name);
  const doubtful = el("span", { className: "doubtful" }, "Shaded");
  const parts = [
    [doubtful, " words are doubtful"],
    [key("Enter"), " check, and play the next"],
    [key("Esc"), " play or pause"],
    [key("F1"), " all keys"],
  ];
  return el("p", { className: "hint" }, ...parts.map((part) => el("span", {}, ...part)));
}
