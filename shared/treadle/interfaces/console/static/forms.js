// Sends a form made by ui.form to the API, and shows a refusal beside the field that caused it.
import { edited, local, toast } from "./dom.js";
import { onRefresh, refresh } from "./live.js";

const attempts = new WeakMap();

/**
 * By a form's id: `compose(input, form)` adds to its request, `sent()` follows its success, and
 * `advise(status)` adds words to a refusal.
 */
export const hooks = new Map();

export class Refusal extends Error {
  constructor(detail, problems = []) {
    super(detail);
    this.problems = problems;
  }
}

const fieldsOf = (form) => [...form.querySelectorAll(":is(input, select, textarea)[name]")];

function valueOf(field, form) {
  if (field.type === "checkbox") {
    if (!field.dataset.item) return field.checked;
    const ticked = fieldsOf(form).filter((it) => it.name === field.name && it.checked);
    return ticked.map((it) => it.dataset.item);
  }
  const text = field.value;
  if (!text.trim()) {
    if (field.required) throw new Refusal("", [{ path: field.name, message: "This is required." }]);
    return undefined;
  }
  if (field.type === "number") return Number(text);
  if (field.dataset.type === "lines") return text.split("\n").map((it) => it.trim()).filter(Boolean);
  if (field.dataset.type !== "json") return field.type === "textarea" ? text : text.trim();
  try {
    return JSON.parse(text);
  } catch (error) {
    throw new Refusal("", [{ path: field.name, message: `This is not JSON: ${error.message}` }]);
  }
}

async function requestOf(form, button) {
  const input = { ...JSON.parse(form.dataset.given), ...JSON.parse(button?.dataset.given ?? "{}") };
  for (const field of button?.formNoValidate ? [] : fieldsOf(form)) {
    const names = field.name.split(".");
    const last = names.pop();
    names.reduce((part, name) => (part[name] ??= {}), input)[last] = valueOf(field, form);
  }
  await hooks.get(form.getAttribute("id"))?.compose?.(input, form);
  const [method, template] = (button?.dataset.api ?? form.dataset.api).split(" ");
  const path = fill(template, input);
  for (const [, name] of template.matchAll(/{(\w+)}/g)) delete input[name];
  if (method !== "DELETE") return { method, path, body: JSON.stringify(input) };
  const query = Object.entries(input).filter(([, value]) => value !== undefined);
  return { method, path: `${path}?${new URLSearchParams(query)}` };
}

function fill(template, values) {
  return template.replace(/(?:{|%7B)(\w+)(?:}|%7D)/g, (_, name) => encodeURIComponent(values[name]));
}

/** A request whose answer never came keeps its key, so that sending it again does nothing twice. */
async function send(form, request) {
  const content = JSON.stringify(request);
  if (attempts.get(form)?.content !== content) {
    attempts.set(form, { content, key: crypto.getRandomValues(new Uint32Array(4)).join("-") });
  }
  const headers = { "Content-Type": "application/json", "Idempotency-Key": attempts.get(form).key };
  let response, answer;
  try {
    response = await fetch(request.path, { method: request.method, body: request.body, headers });
    answer = await response.json();
  } catch {
    throw new Refusal("The server did not answer. It is safe to send this again.");
  }
  if (response.status < 500) attempts.delete(form);
  // Now that the person is told that it has changed, sending again is about what is there now.
  if (response.status === 409) form.dataset.given = form.dataset.latest ?? form.dataset.given;
  if (response.status === 401) throw new Refusal("You are signed out. Reload the page to sign in.");
  if (response.ok) return answer;
  const advice = hooks.get(form.getAttribute("id"))?.advise?.(response.status) || "";
  throw new Refusal(answer.detail + advice, answer.problems);
}

function clearFaults(form) {
  for (const fault of form.querySelectorAll(".fault")) fault.remove();
  for (const field of fieldsOf(form)) {
    field.removeAttribute("aria-invalid");
    field.removeAttribute("aria-describedby");
  }
}

function showFaults(form, { message, problems = [] }) {
  const fields = fieldsOf(form).filter((field) => field.type !== "hidden");
  const lone = fields.length === 1 ? fields[0] : undefined;
  const named = (path) => fields.find(({ name }) => `${path}.`.replace("[", ".").startsWith(`${name}.`));
  const faults = new Map(problems.length ? [] : [[lone, [message]]]);
  for (const { path, message, file, line } of problems) {
    // A problem with a file is about the text that was typed or pasted as one.
    const field = (file && fields.find((it) => it.dataset.type === "code")) || named(path) || lone;
    const place = [line && `Line ${line}`, path !== field?.name && path];
    faults.set(field, [...(faults.get(field) ?? []), [...place, message].filter(Boolean).join(": ")]);
  }
  for (const [field, texts] of faults) {
    const id = `${form.getAttribute("id")}-fault-${field?.name ?? ""}`;
    const fault = local("p", { id, className: "fault", role: "alert" }, texts.join("\n"));
    (field?.closest(".field") ?? form).append(fault);
    field?.setAttribute("aria-invalid", "true");
    field?.setAttribute("aria-describedby", id);
  }
  const first = form.querySelector("[aria-invalid]");
  first?.closest("details")?.setAttribute("open", "");
  first?.focus();
}

function reveal(form, secret) {
  form.querySelector(".revealed")?.remove();
  const words = local("p", {}, form.dataset.about ?? "Copy it now. It is not shown again.");
  const note = { className: "notice good revealed", role: "status" };
  form.append(local("div", note, words, local("pre", {}, secret)));
}

document.addEventListener("submit", async (event) => {
  const [form, button] = [event.target, event.submitter];
  if (!form.dataset.api) return;
  event.preventDefault();
  if (form.ariaBusy || (button?.dataset.confirm && !confirm(button.dataset.confirm))) return;
  clearFaults(form);
  form.ariaBusy = "true";
  try {
    const answer = await send(form, await requestOf(form, button));
    if (!button?.dataset.given || !button.formNoValidate) form.reset();
    hooks.get(form.getAttribute("id"))?.sent();
    saveDraft(form);
    if (form.dataset.then) {
      sessionStorage.setItem("notes", answer.notes?.join(" ") ?? "");
      return location.assign(fill(form.dataset.then, answer));
    }
    if (form.dataset.reveal) reveal(form, answer[form.dataset.reveal]);
    toast(button?.dataset.done ?? form.dataset.done ?? "Done.");
    refresh();
  } catch (refusal) {
    showFaults(form, refusal);
  } finally {
    form.ariaBusy = null;
  }
});

// The second half of a double click must not approve the gate that has just taken the first's place.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.matches("form[data-api] button")) event.preventDefault();
});

document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.target.form?.requestSubmit();
});

document.addEventListener("change", async ({ target }) => {
  if (!target.dataset.fills || !target.files.length) return;
  target.form.elements[target.dataset.fills].value = await target.files[0].text();
  saveDraft(target.form);
});

// Drafts outlive a reload and a visit to another page, but not the tab. Secrets are never kept.
const draftKey = (form) => `draft ${location.pathname} ${form.getAttribute("id")}`;
const restored = new WeakSet();

function saveDraft(form) {
  const fields = edited(form).filter((field) => field.type !== "password" && !field.dataset.secret);
  sessionStorage.removeItem(draftKey(form));
  const draft = JSON.stringify(fields.map((field) => [field.name, field.value]));
  if (fields.length && draft.length < 500_000) sessionStorage.setItem(draftKey(form), draft);
}

document.addEventListener("input", ({ target }) => target.form?.dataset.api && saveDraft(target.form));

onRefresh(() => {
  for (const form of document.querySelectorAll("form[data-api]")) {
    if (restored.has(form)) continue;
    restored.add(form);
    for (const [name, value] of JSON.parse(sessionStorage.getItem(draftKey(form))) ?? []) {
      const field = form.elements[name];
      if (field) field.value = value;
      field?.closest("details")?.setAttribute("open", "");
    }
  }
});

if (sessionStorage.getItem("notes")) {
  const note = local("p", { className: "notice attention" }, sessionStorage.getItem("notes"));
  document.getElementById("content").prepend(note);
  sessionStorage.removeItem("notes");
}
