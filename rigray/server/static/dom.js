// Builds elements. Strings only ever become text nodes, so markup in a payload stays text.

const present = (children) => children.flat(Infinity).filter((child) => child != null && child !== false && child !== "");

/** Make an element, such as h("a.button.primary", { href }, "Open"). Attributes may be left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  if (classes.length) element.className = classes.join(" ");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...present(children));
  return element;
}

export function fill(element, ...children) {
  element.replaceChildren(...present(children));
}

/** Make an element whose `show(data)` redraws it only if the data differs, which spares selections and focus. */
export function region(selector, draw) {
  const element = h(selector);
  let shown;
  element.show = (...data) => {
    const now = JSON.stringify(data);
    if (now !== shown) fill(element, draw(...data));
    shown = now;
  };
  return element;
}

/** Make a list whose `show(items)` keeps the elements of the items that stay, with what has been typed into them. */
export function keyedList(draw) {
  const element = h(".stack");
  const shown = new Map();
  element.show = (items) => {
    const ids = new Set(items.map((item) => item.id));
    for (const [id, child] of shown) if (!ids.has(id) && shown.delete(id)) child.remove();
    for (const item of items) if (!shown.has(item.id)) shown.set(item.id, element.appendChild(draw(item)));
  };
  return element;
}

let press, release;
addEventListener("pointerdown", () => (press ??= new Promise((resolve) => (release = resolve))), true);
for (const name of ["pointerup", "pointercancel", "pointermove", "contextmenu"]) {
  addEventListener(name, (event) => {
    if (!press || (name === "pointermove" && event.buttons)) return;
    setTimeout(release); // after the click
    press = null;
  }, true);
}

/** Wait until no button is held. A click is lost if its target is redrawn or moved between press and release. */
export const released = () => press;
