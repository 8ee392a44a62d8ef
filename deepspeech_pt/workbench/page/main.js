// Shows the screen that the address names, and keeps it up to date with the project.
import { acceptDrops, attempt, byId, el, fill, report } from "../../serving/page/dom.js";
import { api, pause } from "./api.js";
import { desk, editor, loadProject, outbox, showSaved } from "./desk.js";
import { find, next } from "./lists.js";
import { models } from "./models.js";
import { reading } from "./reading.js";
import { recording, recordings } from "./recordings.js";
import { upload } from "./uploads.js";

/** @import { View } from "./api.js" */

const POLL = 700; // milliseconds
/** @type {Map<string, (...parts: string[]) => Promise<View>>} */
const VIEWS = new Map(
  Object.entries({ recordings, recording, next, read: reading, find, train: models }),
);

/** @type {View | undefined} */
let view;
let revision = -1;

async function navigate() {
  const { hash } = location;
  const [name, ...parts] = hash.slice(1).split("/");
  await outbox.settled();
  await loadProject();
  const made = await (VIEWS.get(name) ?? recordings)(...parts);
  if (hash !== location.hash) return;
  view?.leave?.();
  view = made;
  Object.assign(desk, { onChange() {}, onEnd() {}, notesOf: () => [] });
  editor.player.audio.pause();
  fill(byId("view"), ...made.content);
  const tab = VIEWS.has(name) && name !== "recording" ? name : "recordings";
  for (const link of document.querySelectorAll("nav a"))
    link.ariaCurrent = link.getAttribute("href") === `#${tab}` ? "page" : null;
  scrollTo(0, 0);
  await made.onShow?.();
}

const jobs = ["chores", "training"].map((name) => {
  const [label, bar] = [
    el("span"),
    el("progress", { ariaLabel: name === "training" ? "Training" : "Work in hand" }),
  ];
  return {
    name,
    label,
    bar,
    item: byId("jobs").appendChild(el("p", { className: "job", hidden: true }, label, bar)),
  };
});

async function poll() {
  const { sheet } = editor;
  const watched =
    editor.element.isConnected && sheet.recording
      ? `?recording=${sheet.recording}&since=${desk.since}`
      : "";
  const status = await api(`status${watched}`);
  if (watched && sheet === editor.sheet) {
    desk.since = status.revision;
    outbox.receive(status.lines);
  }
  for (const { name, label, bar, item } of jobs) {
    const { title, share } = status[name];
    [item.hidden, label.textContent] = [!title, title];
    if (typeof share === "number") bar.value = share;
    else bar.removeAttribute("value");
  }
  if (revision !== (revision = status.revision)) await view?.refresh?.();
}

acceptDrops((files) => {
  location.hash = "recordings";
  return upload(files);
});
addEventListener("hashchange", () => attempt(navigate));
addEventListener("beforeunload", (event) => outbox.isVolatile && event.preventDefault());
showSaved();
await navigate().catch(report);
for (;;) {
  const began = performance.now();
  if (!document.hidden) await poll().catch(() => {}); // an edit says when the server is away
  await pause(POLL + 3 * Math.min(performance.now() - began, 1000));
}
