// Building elements, and bringing a page up to date in place. A string only ever becomes a text node.

const SVG_TAGS = new Set(["svg", "path", "line", "circle"]);
const HANDLERS = ["onclick", "oninput", "onchange", "onsubmit"];

/** h("a.quiet", {href}, "text"). Attributes and children that are null, undefined or false are left out. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  if (classes.length) element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (!isShown(value)) continue;
    if (HANDLERS.includes(name)) element[name] = value;
    else if (name === "style")
      element.style.cssText = value; // the policy forbids it as an attribute
    else element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...nodesOf(rest));
  return element;
}

const isShown = (value) => value != null && value !== false;

const nodesOf = (children) =>
  children
    .flat(Infinity)
    .filter(isShown)
    .map((child) => (child instanceof Node ? child : document.createTextNode(child)));

/** Gives `parent` these children, reusing those it has, so focus, selection, scrolling and open details survive. */
export function morph(parent, ...children) {
  const spare = Map.groupBy(parent.childNodes, identity);
  const wanted = nodesOf(children).map((node) => {
    const old = spare.get(identity(node))?.shift();
    return old ? update(old, node) : node;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  let place = parent.firstChild;
  for (const node of wanted) {
    // Moving an element takes its focus, so the others move around it.
    if (node.contains(document.activeElement)) while (node.previousSibling && place !== node) place = removed(place);
    if (node === place) place = place.nextSibling;
    else parent.insertBefore(node, place);
  }
}

const identity = (node) => `${node.nodeName} ${node.classList?.[0] ?? ""} ${node.dataset?.key ?? ""}`;

function removed(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

function update(old, fresh) {
  if (old instanceof Text) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return old;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else if (name === "style") old.style.cssText = value;
    else old.setAttribute(name, value);
  }
  for (const name of HANDLERS) old[name] = fresh[name];
  morph(old, [...fresh.childNodes]);
  return old;
}
