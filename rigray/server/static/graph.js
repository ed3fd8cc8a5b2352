// Shows the server's drawing of a topology, with zoom, dragging and a selected node.

import { fill, h } from "./dom.js";

const LEAST_READABLE = 0.7;
const policy = window.trustedTypes?.createPolicy("drawing", { createHTML: (svg) => svg });

/** Make the view. `show(svg, selected)` updates it, and keeps its zoom and position. */
export function graphView(onselect) {
  const canvas = h(".canvas");
  let source, svg, zoom, selection;

  const nodes = () => [...svg.querySelectorAll(".node")];

  function fitting() {
    const { width, height } = svg.viewBox.baseVal;
    return Math.min(1, (canvas.offsetWidth - 8) / width, (parseFloat(getComputedStyle(canvas).maxHeight) - 8) / height);
  }

  function resize(wanted) {
    const x = (canvas.scrollLeft + canvas.clientWidth / 2) / canvas.scrollWidth;
    const y = (canvas.scrollTop + canvas.clientHeight / 2) / canvas.scrollHeight;
    setZoom(Math.min(wanted, 2.5));
    canvas.scrollTo(x * canvas.scrollWidth - canvas.clientWidth / 2, y * canvas.scrollHeight - canvas.clientHeight / 2);
  }

  function setZoom(wanted) {
    zoom = wanted;
    svg.setAttribute("width", svg.viewBox.baseVal.width * zoom);
    svg.setAttribute("height", svg.viewBox.baseVal.height * zoom);
  }

  function reveal(node) {
    const [box, frame] = [node.getBoundingClientRect(), canvas.getBoundingClientRect()];
    if (box.left >= frame.left && box.right <= frame.right && box.top >= frame.top && box.bottom <= frame.bottom) return;
    canvas.scrollBy(box.x + box.width / 2 - frame.x - frame.width / 2, box.y + box.height / 2 - frame.y - frame.height / 2);
  }

  function replace(text) {
    const focused = document.activeElement?.dataset.node;
    const position = [canvas.scrollLeft, canvas.scrollTop];
    source = text;
    svg = new DOMParser().parseFromString(policy?.createHTML(text) ?? text, "image/svg+xml").documentElement;
    fill(canvas, svg);
    setZoom(zoom ?? Math.max(fitting(), LEAST_READABLE));
    canvas.scrollTo(...position);
    for (const node of nodes()) {
      node.setAttribute("tabindex", 0);
      node.setAttribute("role", "button");
      node.onclick = () => (expand(false), onselect(node.dataset.node));
      node.onkeydown = (event) => event.key === "Enter" && node.onclick();
      if (node.dataset.node === focused) node.focus({ preventScroll: true });
    }
  }

  canvas.onpointermove = (event) => {
    if (event.buttons === 1 && event.pointerType === "mouse") canvas.scrollBy(-event.movementX, -event.movementY);
  };
  const tool = (label, title, wanted) => h("button", { "aria-label": title, title, onclick: () => svg && resize(wanted()) }, label);
  const expander = tool("Expand", "Fill the window, or go back", () => (expand(), Math.max(fitting(), LEAST_READABLE)));
  const tools = h(".tools", tool("−", "Zoom out", () => zoom / 1.25), tool("+", "Zoom in", () => zoom * 1.25), tool("Fit", "Fit", fitting), expander);
  const element = h("section.card.graph", { onkeydown: (event) => event.key === "Escape" && expand(false) }, canvas, tools);

  function expand(wanted) {
    fill(expander, element.classList.toggle("expanded", wanted) ? "Close" : "Expand");
  }

  element.show = (text, selected) => {
    if (!element.isConnected) return; // its page was left while the drawing was on its way
    const isFirst = !svg;
    if (text !== source) replace(text);
    for (const node of nodes()) node.classList.toggle("selected", node.dataset.node === selected);
    for (const edge of svg.querySelectorAll(".edge")) edge.classList.toggle("near", [edge.dataset.from, edge.dataset.to].includes(selected));
    const target = svg.querySelector(".selected") ?? (isFirst && nodes()[0]);
    if (target && (isFirst || selected !== selection)) reveal(target);
    selection = selected;
  };
  return element;
}
