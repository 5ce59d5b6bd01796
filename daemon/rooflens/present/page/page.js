"use strict";

// In VS Code the page is replaced at each refresh, and this state outlives it.
const editor = typeof acquireVsCodeApi === "function" ? acquireVsCodeApi() : undefined;
const saved = editor?.getState();
const state = saved?.title === document.title ? saved : { title: document.title, sorts: {}, open: {} };
const save = () => editor?.setState(state);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const FOCUSABLE = "a, button, summary";
const firstOrder = new Map(all("table").map((table) => [table, [...table.tBodies[0].rows]]));

/** With no heading, back to the order that the page came in. */
function sort(table, heading, ascending) {
  const headings = [...table.tHead.rows[0].cells];
  const column = headings.findIndex((each) => each.textContent === heading);
  const rows = [...firstOrder.get(table)];
  headings.forEach((each) => each.removeAttribute("aria-sort"));
  if (column >= 0) {
    const isNumber = headings[column].classList.contains("number");
    rows.sort((one, other) => {
      const [a, b] = [one, other].map((row) => row.cells[column].dataset.order);
      if (a === undefined || b === undefined) {
        return (a === undefined) - (b === undefined);
      }
      return (ascending ? 1 : -1) * (isNumber ? a - b : a.localeCompare(b, "en", { numeric: true }));
    });
    headings[column].setAttribute("aria-sort", ascending ? "ascending" : "descending");
  }
  table.tBodies[0].append(...rows);
}

/** One way, then the other, then not at all. */
function sortBy(cell) {
  const table = cell.closest("table");
  const [first, before] = [cell.classList.contains("text"), cell.getAttribute("aria-sort")];
  const isLast = before === (first ? "descending" : "ascending");
  state.sorts[table.id] = isLast ? [] : [cell.textContent, before ? !first : first];
  sort(table, ...state.sorts[table.id]);
}

function fit(boxes) {
  const tables = boxes.map((box) => box.firstElementChild);
  tables.forEach((table) => table.classList.remove("stacked"));
  tables.filter((table) => table.offsetWidth > table.parentElement.offsetWidth + 1).forEach((table) => table.classList.add("stacked"));
}

function unfold(table) {
  state.open[table.id] = true;
  table.classList.remove("folded");
  fit([table.parentElement]);
}

function reveal(element) {
  for (let each = element.closest("details"); each; each = each.parentElement.closest("details")) {
    state.open[each.id] = each.open = true;
  }
  element.scrollIntoView();
  element.querySelector(FOCUSABLE)?.focus({ preventScroll: true });
}

function follow(link, event) {
  const { uri, line, key } = link.dataset;
  const target = document.getElementById(link.getAttribute("href").slice(1));
  if (editor && uri) {
    editor.postMessage({ open: uri, line: Number(line) });
  } else if (target?.matches("table")) {
    unfold(target);
    const row = target.querySelector(`[data-key="${key}"]`);
    row.scrollIntoView({ block: "center" });
    row.tabIndex = -1;
    row.focus({ preventScroll: true });
  } else if (target) {
    if (uri) {
      document.getElementById(`${target.id}-source`).open = true;
    }
    reveal(target);
  } else {
    return;
  }
  event.preventDefault();
  event.stopPropagation(); // VS Code would follow it as well
}

function click(event) {
  const [link, heading, summary, button] = ["a", "th:has(button)", "summary", "button"].map((name) => event.target.closest(name));
  if (link) {
    follow(link, event);
  } else if (heading) {
    sortBy(heading);
  } else if (summary?.parentElement.id) {
    const details = summary.parentElement;
    state.open[details.id] = !details.open;
    if (details.matches(".chosen")) {
      document.querySelector(`td a[href="#${details.id}"]`).focus(); // since closing hides it
    }
  } else if (button?.matches(".unfold")) {
    unfold(button.previousElementSibling);
  } else if (button?.dataset.extract) {
    editor.postMessage({ extract: Number(button.dataset.extract) });
  } else if (button?.dataset.action) {
    editor.postMessage({ ...button.dataset });
  }
  save();
}

/** Lights the rows and marks of what is pointed at or focused, and spells a point out. A point's key starts with its kernel's. */
function light({ target }) {
  const key = target.closest("[data-key]")?.dataset.key;
  all(".lit").forEach((each) => each.classList.remove("lit"));
  if (key) {
    all(`[data-key^="${key}"], [data-key="${key.split("-")[0]}"]`).forEach((each) => each.classList.add("lit"));
  }
  const [readout, point] = [document.getElementById("readout"), target.closest(".point")];
  readout.textContent = point?.querySelector("title").textContent ?? "";
  readout.classList.toggle("above", point?.getBoundingClientRect().bottom > window.innerHeight - readout.offsetHeight - 8);
}

/** The same for an element of the next page, where figures may differ. */
function identity(element) {
  const role = element.matches(".point") ? element.closest("figure").firstElementChild.textContent : element.matches("summary") || element.textContent;
  return JSON.stringify([element.closest("[id]")?.id, element.closest("[data-key]")?.dataset.key, role]);
}

function keepFocus(event) {
  light(event);
  state.focus = identity(event.target);
  save();
}

/** Only once the page has the focus, which it must not take from the code. */
function restoreFocus() {
  if (state.focus && document.hasFocus() && document.activeElement === document.body) {
    all(FOCUSABLE)
      .find((each) => identity(each) === state.focus && each.getClientRects().length)
      ?.focus({ preventScroll: true });
  }
}

function restore() {
  all("details").forEach((each) => (each.open = state.open[each.id] ?? each.open));
  all("table").forEach((each) => state.sorts[each.id] && sort(each, ...state.sorts[each.id]));
  all(".folded").forEach((each) => each.classList.toggle("folded", !state.open[each.id]));
  all(".action").forEach((each) => (each.hidden = !editor));
  fit(all(".table"));
  if (editor) {
    window.scrollTo(0, state.scroll ?? 0);
  }
  if (saved?.scroll && saved !== state) {
    // VS Code scrolls a new page as far as the last, even if it is about something else.
    window.addEventListener("scroll", () => window.scrollTo(0, 0), { once: true });
  }
  save();
  restoreFocus();
}

restore();
// On the next frame, since stacking changes the height that is being observed.
const resizing = new ResizeObserver((entries) => requestAnimationFrame(() => fit(entries.map((each) => each.target))));
all(".table").forEach((each) => resizing.observe(each));
document.addEventListener("click", click, true);
document.addEventListener("mouseover", light);
document.documentElement.addEventListener("mouseleave", light);
document.addEventListener("focusin", keepFocus);
window.addEventListener("blur", () => light({ target: document.body }));
window.addEventListener("focus", restoreFocus);
window.addEventListener("scroll", () => {
  state.scroll = window.scrollY;
  save();
});
