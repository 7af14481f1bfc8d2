// The page of an export. Names come from a model's file, so they are only ever set as text.
import { load, zeros } from "./tegula.js";

/** @import { Model, Tensor, TensorInfo } from "./tegula.js" */

const SHOWN_ELEMENTS = 48;

/** @param {string} selector */
const find = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));

/**
 * @param {string} tag
 * @param {string} className
 * @param {(Node | string)[]} children
 */
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

/** @param {TensorInfo} info */
const heading = ({ name, dtype, shape }) => [
  element("span", "name", name),
  element("span", "type", `${dtype}[${shape.join(", ")}]`),
];

/** @param {unknown} status Text, or an error. */
function report(status) {
  find("#status").textContent = status instanceof Error ? status.message : String(status);
  find("#status").className = status instanceof Error ? "failed" : "";
}

/**
 * @param {TensorInfo} info
 * @param {string} text
 */
function parse(info, text) {
  const tensor = zeros(info);
  const data = /** @type {{ [index: number]: number | bigint, length: number }} */ (tensor.data);
  const words = text.split(/[\s,[\]]+/).filter(Boolean);
  if (words.length !== 1 && words.length !== data.length) {
    throw new Error(`'${info.name}' takes ${data.length} numbers, or one, not ${words.length}`);
  }
  for (let i = 0; i < data.length; i++) {
    if (i >= words.length) {
      data[i] = data[0];
    } else if (!store(data, i, words[i], info.dtype)) {
      throw new Error(`'${info.name}': ${info.dtype} cannot hold ${words[i]}`);
    }
  }
  return tensor;
}

/**
 * Gives whether the array holds what `word` says, but for rounding a float.
 * @param {{ [index: number]: number | bigint }} data
 * @param {number} i
 * @param {string} word
 * @param {string} dtype
 */
function store(data, i, word, dtype) {
  if (dtype === "float32") {
    data[i] = Number(word);
    return word === "NaN" || !Number.isNaN(data[i]);
  }
  if (dtype === "bool") {
    data[i] = Number(word === "1" || word === "true");
    return /^(0|1|false|true)$/.test(word);
  }
  if (!/^-?\d+$/.test(word)) return false;
  data[i] = dtype.endsWith("64") ? BigInt(word) : Number(word);
  return BigInt(data[i]) === BigInt(word);
}

/**
 * @param {TensorInfo} info
 * @param {Tensor} tensor
 */
function show(info, { data }) {
  const words = Array.from({ length: Math.min(data.length, SHOWN_ELEMENTS) }, (_, i) =>
    String(info.dtype === "float32" ? Number(Number(data[i]).toPrecision(6)) : data[i]),
  );
  const rest = data.length > words.length ? `, and ${data.length - words.length} more` : "";
  return element("div", "tensor", ...heading(info), element("pre", "", words.join(", ") + rest));
}

/** @param {Model} model */
function offer(model) {
  const button = /** @type {HTMLButtonElement} */ (find("button"));
  const fields = model.inputs.map((info) => {
    const field = Object.assign(document.createElement("textarea"), { value: "0", spellcheck: false });
    find("#inputs").append(element("label", "tensor", ...heading(info), field));
    return field;
  });
  find("form").hidden = false;
  find("form").onsubmit = async (event) => {
    event.preventDefault();
    button.disabled = true;
    find("section").hidden = true;
    report("Running…");
    try {
      const inputs = Object.fromEntries(model.inputs.map((info, i) => [info.name, parse(info, fields[i].value)]));
      const start = performance.now();
      const outputs = await model.run(inputs);
      report(`Ran in ${(performance.now() - start).toFixed(1)} ms.`);
      find("#outputs").replaceChildren(...model.outputs.map((info) => show(info, outputs[info.name])));
      find("section").hidden = false;
    } catch (error) {
      report(error);
    }
    button.disabled = false;
  };
}

/** @param {number} bytes */
const megabytes = (bytes) => (bytes / 1e6).toFixed(1);

try {
  report("Loading…");
  const onProgress = (/** @type {number} */ received, /** @type {number} */ total) =>
    report(received < total ? `Loading… ${megabytes(received)} of ${megabytes(total)} MB` : "Compiling…");
  offer(await load({ onProgress }));
  report("Ready.");
} catch (error) {
  report(error);
}
