/** Asserts that things can be seen on a laptop's screen, with no scrolling. */

import assert from "node:assert/strict";

export const SCREENS = [
  { width: 1440, height: 900 },
  { width: 1024, height: 768 },
];

/** Runs `check` at each size, and leaves the window at the first. */
export async function onEachScreen(editor, name, check) {
  for (const screen of [...SCREENS].reverse()) {
    await editor.page.setViewportSize(screen);
    await editor.page.waitForFunction((width) => Math.round(globalThis.document.querySelector(".statusbar").getBoundingClientRect().width) === width, screen.width);
    await check();
    await editor.screenshot(`${name}-${screen.width}`);
  }
}

/** Each pattern's first match in the element's text must lie inside the window, and inside every box that clips it. */
export async function assertInView(locator, ...patterns) {
  let hidden = await outOfView(locator, patterns);
  for (let retries = 25; hidden.length && retries; retries--) { // VS Code may be redrawing it
    await locator.page().waitForTimeout(200);
    hidden = await outOfView(locator, patterns);
  }
  assert.deepEqual(hidden, []);
}

function outOfView(locator, patterns) {
  return locator.evaluate((element, sources) => {
    const { document, getComputedStyle, innerWidth, innerHeight, NodeFilter } = globalThis;
    const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
    const characters = [];
    while (walker.nextNode()) {
      characters.push(...Array.from({ length: walker.currentNode.length }, (_, offset) => [walker.currentNode, offset]));
    }
    return sources.flatMap((source) => {
      const match = new RegExp(source).exec(element.textContent.replaceAll("\u00a0", " "));
      if (!match) {
        return `${source} is not in: ${element.textContent}`;
      }
      const range = document.createRange();
      const [[first, start], [last, end]] = [characters[match.index], characters[match.index + match[0].length - 1]];
      range.setStart(first, start);
      range.setEnd(last, end + 1);
      const box = range.getBoundingClientRect();
      const frames = [{ left: 0, top: 0, right: innerWidth, bottom: innerHeight }];
      for (let parent = last.parentElement; parent; parent = parent.parentElement) {
        const { overflow, position } = getComputedStyle(parent);
        if (overflow !== "visible") {
          frames.push(parent.getBoundingClientRect());
        }
        if (position === "fixed") {
          break;
        }
      }
      const isInside = frames.every((frame) => box.left >= frame.left - 1 && box.right <= frame.right + 1 && box.top >= frame.top - 2 && box.bottom <= frame.bottom + 2);
      return box.width && isInside ? [] : `${match[0]} is out of view at ${innerWidth}×${innerHeight}`;
    });
  }, patterns.map((pattern) => pattern.source));
}
