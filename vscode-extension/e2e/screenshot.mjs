/** Takes the manual's screenshots. Arguments choose among them: h100, examples. */

import { execFileSync } from "node:child_process";
import * as fs from "node:fs";
import * as path from "node:path";
import { checkout, openEditor, python } from "./rig.mjs";
import { resultsPanel } from "./webview.mjs";

const RECORDED = path.join(checkout, "tests/formats/1/rooflens.sqlite");
const RECORDED_IN = "/tmp/project"; // the store names its kernel's file
const LOOK = { "workbench.activityBar.location": "hidden", "editor.hover.above": false, "breadcrumbs.enabled": false, "editor.occurrencesHighlight": "off" };

/** A Triton kernel with the results that an H100 stored for it. */
async function h100() {
  const read = "from rigs.gpu_kernels import ROW_SUM; print(ROW_SUM.replace('(256, 2048)', '(32, 64)'), end='')";
  const source = execFileSync(python, ["-c", read], { cwd: path.join(checkout, "tests"), encoding: "utf8" });
  fs.mkdirSync(RECORDED_IN);
  const setting = {
    folder: RECORDED_IN,
    files: { "k.py": source },
    homeFiles: { "state/rooflens.sqlite": fs.readFileSync(RECORDED) },
    // With no interpreter, this machine's device is not compared with the H100, which would make the result stale.
    machine: { "rooflens.python": "/no/interpreter", "rooflens.serverCommand": [python, "-m", "rooflens", "serve"] },
    user: { ...LOOK, "workbench.colorTheme": "Dark Modern", "workbench.statusBar.visible": false, "editor.wordWrap": "on" },
  };
  try {
    await inEditor(setting, { width: 1440, height: 720 }, async (editor, save) => {
      await editor.lens(/slower/).waitFor();
      await editor.palette("Rooflens: Show Results");
      await resultsPanel(editor.page).locator(".tiles").first().waitFor();
      const { mouse } = editor.page;
      await mouse.move(720, 500); // the divider
      await mouse.down();
      await mouse.move(920, 500, { steps: 5 });
      await mouse.up();
      await mouse.move(0, 0);
      await save("results-dark");
      await editor.page.locator(".tab", { hasText: "Rooflens Results" }).click({ button: "middle" });
      await editor.page.setViewportSize({ width: 1000, height: 640 });
      await (await editor.hover(/^row_sum$/)).getByText("Next:").waitFor();
      await save("lens");
    });
  } finally {
    fs.rmSync(RECORDED_IN, { recursive: true });
  }
}

/** Real runs of the examples, on this machine. */
async function examples() {
  const files = Object.fromEntries(["softmax.py", "matmul.py", "stream.py"].map((file) => [file, fs.readFileSync(path.join(checkout, "examples", file), "utf8")]));
  await inEditor({ files, machine: { "rooflens.python": python }, user: LOOK }, { width: 1440, height: 900 }, async (editor, save) => {
    await editor.statusItem(/\((cpu|cuda:0|mps)\)/).waitFor();
    await editor.page.waitForTimeout(10_000); // the editor's own start-up would disturb the timing
    await editor.palette("Benchmark All Kernels in Workspace");
    await editor.statusItem(/triad/).waitFor();
    await editor.page.waitForTimeout(30_000);
    await editor.palette("Rooflens: Show Results");
    await resultsPanel(editor.page).locator("#results").waitFor();
    await save("results-light");
  });
}

async function inEditor(setting, viewport, take) {
  const editor = await openEditor({ ...setting, view: { viewport, deviceScaleFactor: 1.5 } });
  try {
    await editor.lens("Benchmark this kernel").first().waitFor();
    await editor.page.keyboard.press("Control+B");
    await take(editor, async (file) => {
      await editor.page.waitForTimeout(1500);
      await editor.page.screenshot({ path: path.join(checkout, "docs/images", `${file}.png`) });
    });
  } finally {
    await editor.close();
  }
}

const PICTURES = { h100, examples };
for (const name of process.argv.length > 2 ? process.argv.slice(2) : Object.keys(PICTURES)) {
  await PICTURES[name]();
}
