/** Takes the README's screenshots, of real runs of the examples. Arguments choose among them: lens, results. */

import * as fs from "node:fs";
import * as path from "node:path";
import { checkout, openEditor, python } from "./rig.mjs";
import { resultsPanel } from "./webview.mjs";

const PICTURES = {
  lens: { examples: ["softmax.py"], viewport: { width: 980, height: 660 }, take: lens },
  results: { examples: ["softmax.py", "matmul.py", "stream.py"], viewport: { width: 1640, height: 1000 }, take: results },
};

async function lens(editor, save) {
  await editor.palette("Benchmark All Kernels in File");
  await editor.lens(/of\sroofline/).nth(1).waitFor();
  await editor.page.waitForTimeout(1000);
  await editor.line(/def\snaive_softmax/).click({ position: { x: 2, y: 8 }, force: true });
  for (let line = 0; line < 14; line++) {
    await editor.page.keyboard.press("Control+ArrowDown");
  }
  await editor.hover("one_buffer_softmax");
  await save("lens");
}

async function results(editor, save) {
  const { page } = editor;
  const panel = resultsPanel(page);
  const benchAtCursor = async () => {
    await page.keyboard.press("Control+Alt+Enter");
    await editor.lens(/click\sto\scancel/).waitFor();
    await editor.lens(/click\sto\scancel/).waitFor({ state: "detached" });
  };
  await editor.palette("Benchmark All Kernels in Workspace");
  await editor.statusItem(/triad/).waitFor();
  await editor.statusItem(/triad/).waitFor({ state: "detached" });
  await editor.line(/return\se\s\/\se\.sum/).click({ position: { x: 2, y: 8 }, force: true });
  for (let run = 0; run < 3; run++) {
    await benchAtCursor();
  }
  await page.keyboard.press("End");
  await page.keyboard.press("Shift+Home");
  await page.keyboard.insertText("return (e / e.double().sum(-1, keepdim=True)).float()"); // a real slowdown
  await benchAtCursor();
  await page.keyboard.press("Control+Alt+R");
  await panel.locator("#results").waitFor();
  await save("results-dark");
  await editor.palette("Toggle between Light/Dark Themes");
  await panel.locator("body.vscode-light").waitFor();
  await panel.locator("#results a", { hasText: "split_k_matmul" }).first().click();
  await save("results-light");
}

for (const name of process.argv.length > 2 ? process.argv.slice(2) : Object.keys(PICTURES)) {
  const { examples, viewport, take } = PICTURES[name];
  const editor = await openEditor({
    files: Object.fromEntries(examples.map((file) => [file, fs.readFileSync(path.join(checkout, "examples", file), "utf8")])),
    machine: { "rooflens.python": python },
    user: { "workbench.colorTheme": "Dark Modern", "workbench.activityBar.location": "hidden", "editor.hover.above": false, "breadcrumbs.enabled": false },
    view: { viewport, deviceScaleFactor: 1.5 },
  });
  try {
    await editor.statusItem(/\((cpu|cuda:0|mps)\)/).waitFor();
    await editor.page.keyboard.press("Control+B");
    await editor.page.waitForTimeout(10_000); // the editor's own start-up would disturb the timing
    await take(editor, async (file) => {
      await editor.page.waitForTimeout(1000);
      await editor.page.screenshot({ path: path.join(checkout, "docs/images", `${file}.png`) });
    });
  } finally {
    await editor.close();
  }
}
