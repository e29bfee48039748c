// Building and updating elements. Every string becomes a text node: nothing here parses markup.

// Characters that hide text, or that reorder what is around them. Joiners stay, for emoji and some scripts.
const UNSEEN =
  /[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\xad\u200b\u2028-\u202e\u2060-\u206f\ufeff\u{e0000}-\u{e01ef}]/gu;

const spelt = (found) => `⟨U+${found.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}⟩`;

const nodes = (children) =>
  children
    .flat(Infinity)
    .filter((child) => child || child === 0)
    .map((child) => (child instanceof Node ? child : String(child).replace(UNSEEN, spelt)));

/** `h("a.big", {href}, "text")`. The attributes may be left out, and `onclick` and the like are listeners. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value || value === 0) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...nodes(children));
  return element;
}

export const fill = (element, ...children) => element.replaceChildren(...nodes(children));

const drawn = new WeakMap();

/**
 * Make `parent` hold one element for each `[identity, draw]`. An element whose identity was there before is
 * left alone, so it keeps its focus, its selection and what has been typed in it.
 */
export function sync(parent, entries) {
  const before = drawn.get(parent) ?? new Map();
  const after = new Map();
  for (const [identity, draw] of entries.filter(Boolean)) {
    const key = JSON.stringify(identity);
    after.set(key, before.get(key) ?? draw());
  }
  drawn.set(parent, after);
  const focused = parent.contains(document.activeElement);
  const wanted = new Set(after.values());
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const element of wanted) {
    if (element === next) next = next.nextElementSibling;
    else parent.insertBefore(element, next);
  }
  // Not the next card's button: a second Enter must not decide something that has not been read.
  if (focused && !parent.contains(document.activeElement)) {
    parent.closest("[tabindex]")?.focus({ preventScroll: true });
  }
}

/** One run of `work` at a time. Calls that come meanwhile share one further run. */
export function coalesced(work) {
  let running = Promise.resolve();
  let next = null;
  return () => {
    next ??= running.then(() => {
      next = null;
      return work();
    });
    running = next.catch(() => {});
    return next;
  };
}

export function debounced(work) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(work, 200);
  };
}
