// Filters by the items' attributes, and the attributes that a card shows.

import { place, revise } from "./address.js";
import { $, icon, make, span } from "./dom.js";
import { model } from "./model.js";
import { amount, day, label } from "./words.js";

const FILTER = /^(is|min|max)\./;
const KINDS = ["category", "number", "flag", "date"]; // Free text has no filter.
const MOST_CHIPS = 8; // until all are asked for
const MOST_SHOWN = 3;
const MOST_TAGS = 5; // for one column
const ANSWERS = [{ value: "yes" }, { value: "no" }];

let controls = [];
let showsAll = false;

const usable = () => KINDS.flatMap((own) => model.columns.filter(({ kind, filled }) => kind === own && filled > 0));
const isRange = ({ kind }) => kind === "number" || kind === "date";

function chosen({ column, kind }) {
  const values = place().options.getAll(`is.${column}`);
  return kind === "flag" ? values.filter((given) => ANSWERS.some(({ value }) => value === given)) : values;
}

/** The ends that the address gives a range, as [["min", "10"], ["max", "50"]]. */
function ends({ column, kind }) {
  const isValid = (text) => (kind === "date" ? /^\d{4}-\d\d-\d\d$/.test(text) : Number.isFinite(Number(text)));
  const given = ["min", "max"].map((end) => [end, place().options.get(`${end}.${column}`)]);
  return given.filter(([, text]) => text && isValid(text));
}

function condition(column) {
  if (!isRange(column)) {
    const values = chosen(column).map((value) => (column.kind === "flag" ? value === "yes" : value));
    return values.length ? values : null;
  }
  const bounds = ends(column).map(([end, text]) => [end, column.kind === "date" ? text : Number(text)]);
  return bounds.length ? Object.fromEntries(bounds) : null;
}

export const isFiltered = () => usable().some(condition);

/** The fields of a request: the conditions, and the columns to show, which are the first few and those filtered by. */
export function rules() {
  const where = usable().filter(condition).map((column) => [column.column, condition(column)]);
  const columns = usable().filter((column, at) => at < MOST_SHOWN || condition(column)).map(({ column }) => column);
  return { ...(where.length && { where: Object.fromEntries(where) }), ...(columns.length && { columns }) };
}

const spelled = ({ kind }, value) => (kind === "date" ? day(String(value).slice(0, 10)) : amount(Number(value)));

/** An item's attributes, each in a few words. */
export function attributes({ columns: cells = {} }) {
  const known = usable().filter(({ column }) => Object.hasOwn(cells, column) && (cells[column] ?? "") !== "");
  return known.flatMap((column) => {
    const [name, cell] = [label(column.column), cells[column.column]];
    if (column.kind === "flag") return cell ? name : `${name}: no`;
    if (isRange(column)) return `${name} ${spelled(column, cell)}`;
    const values = String(cell).split("|");
    const others = values.splice(MOST_TAGS);
    return others.length ? [...values, `+${others.length}`] : values;
  });
}

function summary(column) {
  if (!isRange(column)) return chosen(column).join(" or ");
  const spell = column.kind === "date" ? day : String;
  const { min, max } = Object.fromEntries(ends(column).map(([end, text]) => [end, spell(text)]));
  return min && max ? `${min} to ${max}` : min ? `from ${min}` : max ? `up to ${max}` : "";
}

function rangeFields(column) {
  const fields = ["min", "max"].map((end) => {
    const name = `${end}.${column.column}`;
    const onchange = ({ target: { value } }) => revise((own) => own === name, value ? [[name, value]] : []);
    return make("input", { type: column.kind, step: "any", onchange, data: { end } });
  });
  const labels = ["From", "To"].map((text, at) => make("label", {}, text, fields[at]));
  const whole = `The items range from ${spelled(column, column.min)} to ${spelled(column, column.max)}.`;
  function update() {
    const given = Object.fromEntries(ends(column));
    for (const field of fields) if (field !== document.activeElement) field.value = given[field.dataset.end] ?? "";
  }
  return { nodes: [make("div", { className: "range" }, ...labels), make("p", { className: "note" }, whole)], update };
}

function choices(column) {
  const [name, listed, list] = [`is.${column.column}`, column.values ?? ANSWERS, make("div", { className: "choices" })];
  const set = (value, on) => revise((own, given) => own === name && given === value, on ? [[name, value]] : []);
  const boxes = new Map();
  function update() {
    for (const { value, count } of [...listed, ...chosen(column).map((value) => ({ value }))]) {
      if (boxes.has(value)) continue;
      boxes.set(value, make("input", { type: "checkbox", onchange: ({ target }) => set(value, target.checked) }));
      list.append(make("label", {}, boxes.get(value), make("bdi", {}, value), count && span("value", amount(count))));
    }
    for (const [value, box] of boxes) box.checked = chosen(column).includes(value);
  }
  const others = column.distinct - listed.length;
  const other = make("input", {
    placeholder: `Or type one of ${amount(others)} others`,
    ariaLabel: `Another value of ${column.column}`,
    maxLength: 1000,
    onchange() {
      if (other.value.trim()) set(other.value.trim(), true);
      other.value = "";
    },
  });
  return { nodes: [list, others > 0 && other], update };
}

function control(column, at) {
  const { nodes, update } = (isRange(column) ? rangeFields : choices)(column);
  const menu = make("div", { className: "menu", popover: "auto", role: "group", ariaLabel: column.column }, ...nodes);
  const text = span("summary");
  const button = make("button", { className: "chip", popoverTargetElement: menu }, text, icon("open"));
  $("chips").append(button, menu);
  return () => {
    text.replaceChildren(label(column.column), ...(summary(column) ? [" ", make("b", {}, summary(column))] : []));
    button.classList.toggle("on", Boolean(summary(column)));
    button.hidden = !showsAll && at >= MOST_CHIPS && !summary(column) && !menu.matches(":popover-open");
    update();
  };
}

export function showFilters() {
  for (const update of controls) update();
  $("filters").hidden = !controls.length;
  $("more").hidden = !$("chips").querySelector(".chip[hidden]");
  $("unfilter").hidden = !isFiltered();
}

addEventListener("model", () => {
  $("chips").replaceChildren();
  controls = usable().map(control);
});

$("more").onclick = () => {
  const next = $("chips").querySelector(".chip[hidden]");
  showsAll = true;
  showFilters();
  next.focus();
};
$("unfilter").onclick = () => {
  $("chips").querySelector("button").focus();
  revise((name) => FILTER.test(name));
};
