import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import * as fs from "node:fs";
import * as os from "node:os";
import * as path from "node:path";
import { test } from "node:test";
import { openEditor, python, stepsOf } from "./rig.mjs";
import { resultsPanel } from "./webview.mjs";

const KERNEL = `import torch, rooflens

@rooflens.benchmark(args=lambda: (torch.randn(512, 1024),), ref=lambda x: x.softmax(-1))
def softmax(x):
    return x.softmax(1)
`;
// What torch itself imports. Nothing else is there: not pip, and none of the server's libraries.
const WITH_TORCH = /^(torch|functorch|typing_extensions|sympy|mpmath|networkx|jinja2|markupsafe|filelock|fsspec)/;

function onlyTorch(folder) {
  const packagesOf = (interpreter) => execFileSync(interpreter, ["-c", "import sysconfig; print(sysconfig.get_path('purelib'))"], { encoding: "utf8" }).trim();
  execFileSync(python, ["-m", "venv", "--without-pip", folder]);
  const bare = path.join(folder, "bin/python");
  const [from, to] = [python, bare].map(packagesOf);
  for (const name of fs.readdirSync(from).filter((each) => WITH_TORCH.test(each))) {
    fs.symlinkSync(path.join(from, name), path.join(to, name));
  }
  return { bare, listing: () => fs.readdirSync(to).filter((name) => name !== "__pycache__") };
}

test("the .vsix and an interpreter that has only torch are enough", async (t) => {
  const folder = fs.mkdtempSync(path.join(os.tmpdir(), "rooflens-bare-"));
  t.after(() => fs.rmSync(folder, { recursive: true }));
  const { bare, listing } = onlyTorch(folder);
  const before = listing();
  const environment = { PATH: "/usr/bin:/bin", PYTHONPATH: "" };
  const editor = await openEditor({ files: { "k.py": KERNEL }, machine: { "rooflens.python": bare }, environment });
  t.after(editor.close);
  const { page } = editor;
  const step = stepsOf(t, editor);

  await step("a first result, from the bundled server", async () => {
    await editor.clickBenchmark(0);
    await editor.lens(/of\sroofline.*correct/).waitFor();
    await editor.palette("Rooflens: Show Log");
    await page.locator(".output-view .view-line", { hasText: /bundled\/start\.py/ }).first().waitFor();
    await page.keyboard.press("Control+J");
  });

  await step("the panel opens, and the environment is as it was", async () => {
    await editor.palette("Rooflens: Show Results");
    const panel = resultsPanel(page);
    await panel.locator("svg.chart:visible").first().waitFor();
    await panel.locator("#results a", { hasText: "softmax" }).waitFor();
    assert.deepEqual(listing(), before);
  });
});
