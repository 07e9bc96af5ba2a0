// What the board's and the settings' forms need beyond forms.js.
import { hooks, Refusal } from "./forms.js";
import { onRefresh } from "./live.js";

function peopleIn(fields) {
  const people = [...fields].flatMap((it) => (it.value.match(/[^\s,@]+/g) ?? []).map((login) => [login, it.dataset.loginsOf]));
  const twice = people.map(([login]) => login.toLowerCase()).find((it, index, all) => all.indexOf(it) < index);
  if (twice) throw new Refusal(`The login "${twice}" is given twice. It can be only one person's.`);
  return Object.fromEntries(people);
}

function compose(input, form) {
  // An empty list of hosts or tools means "none", and a missing one means "the default".
  for (const box of form.querySelectorAll("[data-empties]:checked")) {
    const [part, name] = box.dataset.empties.split(".");
    const message = `Clear this list, or untick "${box.parentElement.textContent.trim()}".`;
    if (input[part][name]) throw new Refusal("", [{ path: box.dataset.empties, message }]);
    input[part][name] = [];
  }
  const logins = form.querySelectorAll("[data-logins-of]");
  if (logins.length) input.configuration.github.people = peopleIn(logins);
  const upload = form.querySelector("[data-uploads]");
  if (upload) {
    const bytes = new TextEncoder().encode(input[upload.name]);
    const content = btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""));
    input.files = [{ path: upload.dataset.uploads, content }];
    delete input[upload.name];
  }
}

onRefresh(() => {
  const zone = document.querySelector("[data-own-zone]");
  if (zone) zone.defaultValue = Intl.DateTimeFormat().resolvedOptions().timeZone;
  for (const { form, dataset } of document.querySelectorAll("[data-empties], [data-uploads], [data-next], [data-logins-of]")) {
    // One press can take two operations, such as storing a key and then using it.
    const sent = () => dataset.next && document.getElementById(dataset.next).requestSubmit();
    hooks.set(form.getAttribute("id"), { compose, sent });
  }
});
