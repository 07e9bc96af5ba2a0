export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** An element that the script adds, and that a refresh leaves alone. */
export function local(tag, properties, ...children) {
  const made = element(tag, properties, ...children);
  made.dataset.local = "";
  return made;
}

/** The text fields under `root` that a person has changed. */
export function edited(root) {
  const fields = root.querySelectorAll("form[data-api] :is(textarea, input)[name]");
  return [...fields].filter((field) => field.type !== "checkbox" && field.value !== field.defaultValue);
}

let fading;

export function toast(text) {
  const shown = Object.assign(document.getElementById("toast"), { textContent: text, hidden: !text });
  clearTimeout(fading);
  fading = setTimeout(() => (shown.hidden = true), 4000);
}
