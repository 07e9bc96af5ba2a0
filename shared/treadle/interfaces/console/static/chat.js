// The chat page: it waits for news, writes the reply as it comes, and sends files.
import { hooks, Refusal } from "./forms.js";
import { keepingTails, refresh } from "./live.js";

const REST_MS = 80;
const RETRY_MS = 2000;
const log = document.getElementById("messages");
const say = document.getElementById("say");
const rest = (ms) => new Promise((wake) => setTimeout(wake, ms));
let following;

/** A hidden tab holds no connection. */
async function follow() {
  following?.abort();
  const { signal } = (following = new AbortController());
  let mark = "";
  while (!signal.aborted && !document.hidden && log.isConnected && log.dataset.news) {
    try {
      const query = new URLSearchParams({ cursor: log.dataset.after, mark });
      const limited = AbortSignal.any([signal, AbortSignal.timeout(40_000)]);
      const response = await fetch(`${log.dataset.news}?${query}`, { signal: limited });
      if (!response.ok) throw new Error(response.statusText);
      const news = await response.json();
      const shown = () => +log.dataset.after >= +news.next_cursor;
      if (!shown() || log.dataset.state !== JSON.stringify([news.answering, news.subagents])) await refresh();
      const draft = document.querySelector(`#draft-${news.next_cursor} [data-keep]`);
      if (draft) keepingTails(() => (draft.textContent = news.draft));
      mark = draft || !news.answering ? news.mark : ""; // or the page is ahead of this news
      await rest(shown() ? REST_MS : RETRY_MS);
    } catch {
      if (signal.aborted) return;
      await refresh(); // which says what is wrong
      await rest(RETRY_MS);
    }
  }
}

document.addEventListener("visibilitychange", follow);
follow();

// A growing message box or a phone's keyboard must not cover the latest message.
let height = log.clientHeight;
new ResizeObserver(() => {
  log.scrollTop += Math.max(height - log.clientHeight, 0);
  height = log.clientHeight;
}).observe(log);

function upload(file) {
  return new Promise((done, fail) => {
    const reader = new FileReader();
    reader.onload = () => done({ name: file.name, content: reader.result.replace(/^data:(.*,)?/, "") });
    reader.onerror = () => fail(new Refusal(`"${file.name}" cannot be read. Choose it again.`));
    reader.readAsDataURL(file);
  });
}

if (say) {
  const { text, project } = say.elements;
  const picker = say.querySelector("[type=file]");
  const most = JSON.parse(picker.dataset.most);
  const hasKeyboard = matchMedia("(pointer: fine)").matches;
  let going, kept;

  async function compose(input) {
    const files = [...picker.files];
    const large = files.find((it) => it.size > most.bytes);
    if (large) throw new Refusal(`"${large.name}" is over ${most.bytes / 1e6} MB, the limit for a file.`);
    if (files.length > most.files) throw new Refusal(`A message can have at most ${most.files} files.`);
    going = text.value;
    input.text ??= "";
    input.files = await Promise.all(files.map(upload));
  }

  // What was typed while a message was on its way belongs to the next one.
  say.onreset = () => (kept = [text.value.replace(going, ""), project?.value]);

  function sent() {
    text.value = kept[0];
    if (project) project.value = kept[1];
    log.scrollTop = log.scrollHeight;
    text.focus();
  }

  const advise = (status) => status === 413 && " Files count for a third more than their size. Send fewer or smaller ones.";
  hooks.set("say", { compose, sent, advise });
  hooks.set("stop", { sent: () => text.focus() });
  text.onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || !hasKeyboard) return;
    event.preventDefault();
    if (text.value.trim() || picker.files.length) say.requestSubmit();
  };
  if (hasKeyboard) text.focus();
}
