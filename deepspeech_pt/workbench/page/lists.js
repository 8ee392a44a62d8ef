// Lines from all over the project, in the editor: those to check next, and those that a search finds.

import { letterKey } from "../../serving/page/dock.js";
import { attempt, box, button, counted, el, field, fill } from "../../serving/page/dom.js";
import { withText } from "../../serving/page/lines.js";
import { api } from "./api.js";
import { desk, edit, editor, outbox } from "./desk.js";
import { hitNote, searchSound, wordsAt } from "./hits.js";
import { hint } from "./recordings.js";

/** @import { View } from "./api.js" */
/** @import { Line } from "../../serving/page/lines.js" */

const LISTS = {
  queue: {
    title: "To correct",
    about: "The drafts with the most doubt, and a few lines drawn at random to measure the model.",
    empty: "Every line is checked. Add recordings, or train.",
  },
  suspects: {
    title: "Perhaps mistyped",
    about:
      "Checked lines whose text fits their sound badly. Mend each, or press Enter if it is right.",
    empty: "No checked line looks mistyped to the model.",
  },
};

/** @param {string} [which] @returns {Promise<View>} */
export async function next(which) {
  const kind = which === "suspects" ? which : "queue";
  const [body, { title, about, empty }] = [box(""), LISTS[kind]];
  const other = kind === "queue" ? "suspects" : "queue";
  const link = el("a", { href: `#next/${other}`, className: "button" }, LISTS[other].title);
  let isShown = true;
  async function load(plays = false) {
    await outbox.settled();
    const lines = await api(kind);
    if (!isShown) return;
    fill(
      body,
      ...(lines.length
        ? [
            hint(),
            editor.element,
            box(
              "actions end",
              button("More lines", () => load(true)),
            ),
          ]
        : [box("card", empty)]),
    );
    edit(lines);
    scrollTo(0, 0);
    editor.go(editor.current?.line, plays, 0);
  }
  const onShow = () => {
    desk.onEnd = () => attempt(() => load(true));
    return load();
  };
  const heading = box("heading", el("div", {}, el("h1", {}, title), el("p", {}, about)), link);
  return { content: [heading, body], onShow, leave: () => (isShown = false) };
}

/** @returns {Promise<View>} */
export async function find() {
  const [query, replacement] = [0, 1].map(() =>
    el("input", { dir: "auto", spellcheck: false, autocapitalize: "off" }),
  );
  const [isWord, hasCase] = [true, false].map((checked) =>
    el("input", { type: "checkbox", checked }),
  );
  const [results, outcome] = [box(""), el("p", { role: "status" }, "In all the project's lines.")];

  let newest = 0; // of the searches

  /** @returns {Promise<{lines: (Line & {replaced: string})[], total: number}>} */
  async function search() {
    newest++;
    await outbox.settled();
    const asked = {
      query: query.value,
      replacement: replacement.value,
      isWord: isWord.checked,
      hasCase: hasCase.checked,
    };
    const found = await api("find", asked);
    const part =
      found.total > found.lines.length
        ? `, of which the first ${found.lines.length} are shown`
        : "";
    outcome.textContent = `Found in ${counted(found.total, "line")}${part}.`;
    if (!results.isConnected) return { lines: [], total: 0 };
    fill(results, found.lines.length > 0 && editor.element);
    desk.notesOf = () => [];
    edit(found.lines);
    return found;
  }

  async function listen() {
    const [text, own] = [query.value.trim().replace(/\s+/g, " ").normalize(), ++newest];
    if (!text) return query.focus();
    await outbox.settled();
    const answer = await searchSound(text, (share) => {
      if (own !== newest || !results.isConnected) return false;
      const done = share === undefined ? "" : ` new recordings, once: ${Math.floor(100 * share)}%`;
      outcome.textContent = done ? `Listening to${done}` : "Searching…";
      return true;
    });
    if (!answer) return;
    const { typed, heard, message } = answer;
    const guesses = `may be said in ${counted(heard.length, "unchecked line")}, the likeliest first`;
    outcome.textContent = `Typed in ${counted(typed.length, "line")}, and ${guesses}. ${message}`;
    const hits = new Map(heard.map((line) => [line.id, line.hits]));
    for (const line of heard)
      line.found = line.hits.flatMap((hit) =>
        wordsAt(line, hit).map(({ from, to }) => /** @type {[number, number]} */ ([from, to])),
      );
    desk.notesOf = (line) => hits.get(line.id)?.map((hit) => hitNote(line, hit, text)) ?? [];
    fill(results, typed.length + heard.length > 0 && editor.element);
    edit([...typed, ...heard]);
  }

  async function replace() {
    const { lines, total } = await search();
    if (!lines.length) return;
    editor.sheet.change(lines.map((line) => withText(line, line.replaced)));
    const rest =
      total > lines.length ? ` Replace again for the other ${total - lines.length}.` : "";
    outcome.textContent = `Replaced in ${counted(lines.length, "line")}. Undo takes it back.${rest}`;
  }

  const choice = (/** @type {HTMLElement} */ tick, /** @type {string} */ text) =>
    el("label", { className: "choice" }, tick, text);
  const buttons = box(
    "actions",
    el("button", { className: "primary" }, "Find"),
    button("Search the sound too", listen),
    button("Replace all", replace),
    choice(isWord, "Whole words"),
    choice(hasCase, "Same capitals"),
  );
  let typedIn = query;
  for (const input of [query, replacement]) input.onfocus = () => (typedIn = input);
  const letters = editor.dock.letters.map((letter) =>
    letterKey(letter, () => {
      typedIn.setRangeText(letter, typedIn.selectionStart ?? 0, typedIn.selectionEnd ?? 0, "end");
      typedIn.focus();
    }),
  );
  const form = el(
    "form",
    { className: "card stack" },
    box("fields", field("Find", query), field("Replace with", replacement)),
    letters.length > 0 && box("letters", ...letters),
    buttons,
  );
  form.onsubmit = (event) => {
    event.preventDefault();
    attempt(search);
  };
  const heading = box("heading", el("div", {}, el("h1", {}, "Find and replace"), outcome));
  return { content: [heading, box("stack", form, results)], onShow: () => query.focus() };
}
