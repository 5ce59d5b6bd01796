import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import * as fs from "node:fs";
import * as path from "node:path";
import { test } from "node:test";
import { checkout, openEditor, python, stepsOf } from "./rig.mjs";
import { resultsPanel } from "./webview.mjs";

const LAPTOP = { width: 1440, height: 900 };
const SMALL = { width: 1024, height: 768 };
const statistics = (kernel) => `Name,Calls,TotalDurationNs,AverageNs,Percentage\n${kernel},4,8000,2000,100.0\n`;

/** Runs in the page: what is cut off at the side, and chart text that is drawn below 11 px. */
function layoutFaults(root) {
  const shown = (selector) => [...root.querySelectorAll(selector)].filter((each) => each.checkVisibility());
  const outside = shown("main *:not(.lines, .lines *)").filter((each) => each.getBoundingClientRect().right > root.clientWidth + 1);
  const small = shown(".chart text").filter((each) => parseFloat(root.ownerDocument.defaultView.getComputedStyle(each).fontSize) * each.getScreenCTM().a < 10.99);
  return [...outside, ...small].map((each) => each.outerHTML.slice(0, 100));
}

/** Runs in the page: the points whose centre a click would not reach. */
function coveredPoints(points) {
  const covered = points.filter((point) => {
    point.scrollIntoView({ block: "center" });
    const { x, y, width, height } = point.getBoundingClientRect();
    return point.ownerDocument.elementFromPoint(x + width / 2, y + height / 2)?.closest("a") !== point;
  });
  return covered.map((each) => each.textContent);
}

test("the panel beside the code, on a laptop and on a small screen", async (t) => {
  const editor = await openEditor({
    files: { "notes.py": "# notes\n", "one/k.stats.csv": statistics("scale"), "two/k.stats.csv": statistics("shift") },
    machine: { "rooflens.python": python, "rooflens.check": "basic" },
    view: { viewport: LAPTOP },
  });
  t.after(editor.close);
  execFileSync(python, ["-m", "rigs.stored_kernels", editor.folder, path.join(editor.home, "state")], { cwd: path.join(checkout, "tests") });
  const { page } = editor;
  const step = stepsOf(t, editor);
  const panel = resultsPanel(page);
  const tab = (name) => page.locator(".tab", { hasText: name });
  const button = (name) => panel.getByRole("button", { name, exact: true });

  const nextFrames = () =>
    panel.locator("html").evaluate(({ ownerDocument: { defaultView: view } }) => new Promise((resolve) => view.requestAnimationFrame(() => view.requestAnimationFrame(resolve))));
  const atBothSizes = async (check) => {
    for (const size of [SMALL, LAPTOP]) {
      await page.setViewportSize(size);
      const isSettled = (root, isSmall) => root.clientWidth < 400 === isSmall;
      while (!(await panel.locator("html").evaluate(isSettled, size === SMALL))) {
        await page.waitForTimeout(50);
      }
      await nextFrames();
      await panel.locator("html").evaluate((root) => root.scrollTo(0, 0));
      assert.deepEqual(await panel.locator("html").evaluate(layoutFaults), []);
      await check();
    }
  };
  const assertInView = async (...parts) => {
    const pane = await page.locator("iframe.webview.ready:visible").boundingBox();
    assert.ok(pane.x + pane.width <= page.viewportSize().width && pane.y + pane.height <= page.viewportSize().height);
    for (const part of parts) {
      const { x, y, width, height } = await part.boundingBox();
      assert.ok(x >= pane.x && y >= pane.y && x + width <= pane.x + pane.width && y + height <= pane.y + pane.height, String(part));
    }
  };
  const showOnly = async (name) => {
    await panel.locator("#results").getByRole("link", { name, exact: true }).click();
    await panel.locator(".card", { has: panel.locator("summary strong", { hasText: name }) }).getByRole("button", { name: "Show only this" }).click();
    await panel.locator("h1", { hasText: name }).waitFor();
    await nextFrames();
    await assertInView(panel.locator("h1"));
  };
  const showAll = async () => {
    await button("Show all kernels").click();
    await panel.locator("#results").waitFor();
  };
  const row = (name) => panel.locator("#results tbody tr", { has: panel.getByRole("link", { name, exact: true }) });

  await step("the problems and their figures come first", async () => {
    await editor.line("notes").waitFor();
    await editor.palette("Rooflens: Show Results");
    await panel.locator("#results").waitFor();
    assert.deepEqual((await panel.locator("#results a").allTextContents()).slice(0, 4), ["mistaken", "regressed", "slow", "hazardous"]);
    await atBothSizes(async () => {
      await assertInView(row("mistaken").getByText("wrong"), row("hazardous").getByText("hazard", { exact: true }));
      await assertInView(...["13.0× slower", "530 µs", "4.7%", "0.0937×"].map((text) => row("regressed").getByText(text).first()));
      assert.deepEqual(await panel.locator(".roofline:visible .point").evaluateAll(coveredPoints), []);
    });
  });

  await step("each of 42 dots has its own number and name, and opens its own kernel", async () => {
    const dots = panel.locator(".roofline:visible .point");
    const numbers = await dots.locator("text").allTextContents();
    const names = (await dots.locator("title").allTextContents()).map((title) => title.split(/\s/)[0]);
    assert.equal(new Set(numbers).size, 42);
    assert.deepEqual(await panel.locator(".index li").allTextContents(), numbers.map((number, at) => number + names[at]));
    await dots.nth(names.indexOf("twin_3")).click();
    await tab("crowd.py").waitFor();
    await editor.statusItem("Ln 16, Col 1").waitFor();
    await dots.nth(names.indexOf("twin_3")).focus();
    await page.keyboard.press("Tab");
    assert.match(await panel.locator("#readout").innerText(), /^twin_4\ncorrect · 61\.6 µs · 41% of roofline/);
    assert.equal(await panel.locator(".point:focus-visible").evaluate((dot) => dot.ownerDocument.defaultView.getComputedStyle(dot).outlineStyle), "solid");
    await page.keyboard.press("Enter");
    await editor.statusItem("Ln 20, Col 1").waitFor();
  });

  await step("a refresh keeps the sort, the scroll and the focus", async () => {
    await panel.locator("#results").getByRole("button", { name: "Time" }).click();
    await row("twin_0").getByRole("link").focus();
    await panel.locator("html").evaluate((root) => root.scrollTo(0, 150));
    fs.appendFileSync(path.join(editor.folder, "crowd.py"), "edited = 1\n");
    await row("twin_0").getByText("stale").waitFor();
    await row("twin_0").locator("a:focus").waitFor();
    assert.equal(await panel.locator("#results th[aria-sort=descending]").textContent(), "Time");
    assert.equal(await panel.locator("html").evaluate((root) => root.scrollTop), 150);
  });

  await step("every point of a sweep of three parameters can be reached", async () => {
    await showOnly("swept");
    await atBothSizes(async () => {
      await assertInView(panel.locator("header .badge").first(), panel.locator(".tiles"));
      assert.deepEqual(await panel.locator(".point:visible").evaluateAll(coveredPoints), []);
    });
    const point = "rows=256, columns=512, dtype=bfloat16";
    await panel.getByRole("link", { name: `swept [${point}]` }).first().click();
    await assertInView(panel.locator(".chosen[open] > summary", { hasText: point }));
    await showAll();
  });

  await step("one kernel's verdict, figures and actions are in view, and the actions work", async () => {
    await showOnly("slow");
    const actions = ["Benchmark again", "Diff", "Accept as baseline", "Show all kernels"].map(button);
    const figures = ["530 µs", "4.7%", "0.0937×"].map((text) => panel.locator(".tile strong", { hasText: text }));
    await atBothSizes(() => assertInView(panel.locator("header").getByText("13.0× slower"), ...figures, ...actions));
    await editor.screenshot("panel-one-kernel");
    await button("Accept as baseline").click();
    await panel.locator("header").getByText("13.0× slower").waitFor({ state: "detached" });
    await button("Benchmark again").click();
    await panel.locator("header .badge", { hasText: "unchecked" }).waitFor();
  });

  await step("each report has a view that names it, and the panel leads back to it", async () => {
    const file = (name) => page.locator(".explorer-viewlet .monaco-list-row", { hasText: name });
    for (const folder of ["two", "one"]) {
      await file(folder).click();
      await page.locator('.explorer-viewlet .monaco-list-row[aria-level="2"]').first().click({ button: "right" });
      await page.locator(".monaco-menu .action-item", { hasText: "Analyze profile" }).click({ delay: 200 });
      await panel.locator("td", { hasText: folder === "one" ? "scale" : "shift" }).waitFor();
      await file(folder).click();
    }
    assert.deepEqual(await tab("k.stats.csv").allInnerTexts(), ["k.stats.csv", "one/k.stats.csv"]);
    await atBothSizes(() => assertInView(panel.locator("h1", { hasText: "k.stats.csv" }), panel.locator("tbody tr")));
    await tab("Rooflens Results").click();
    await button("k.stats.csv").nth(1).click();
    await panel.locator("td", { hasText: "shift" }).waitFor();
  });
});
