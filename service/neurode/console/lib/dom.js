// Element builders. Strings always become text nodes, so user text is never parsed as markup.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";

/** h("p.muted", {attributes}, ...children). `vars` sets CSS variables, and `onx` listens for x. */
export const h = (selector, ...rest) =>
  buildElement((tag) => document.createElement(tag), selector, rest);

export const svg = (selector, ...rest) =>
  buildElement((tag) => document.createElementNS(SVG_NAMESPACE, tag), selector, rest);

/** Replaces the children. Arrays are flattened, and falsy values other than 0 are omitted. */
export function setChildren(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

function buildElement(createElement, selector, rest) {
  const [tag, ...classes] = selector.split(".");
  const element = createElement(tag);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (value == null || value === false) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "vars") setCssVariables(element, value);
    else element.setAttribute(name, value === true ? "" : value);
  }
  if (classes.length) element.classList.add(...classes);
  return setChildren(element, rest);
}

function setCssVariables(element, variables) {
  for (const [name, value] of Object.entries(variables))
    element.style.setProperty(`--${name}`, value);
}
