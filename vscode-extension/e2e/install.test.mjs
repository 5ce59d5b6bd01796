import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import * as fs from "node:fs";
import * as path from "node:path";
import { test } from "node:test";
import { openEditor, python, stepsOf } from "./rig.mjs";
import { resultsPanel } from "./webview.mjs";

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

test("from the .vsix alone, the walkthrough finds an interpreter that has only torch, and gets a first result", async (t) => {
  const editor = await openEditor({ files: { "notes.txt": "" }, environment: { PATH: "/usr/bin:/bin", PYTHONPATH: "", VIRTUAL_ENV: "" } });
  t.after(editor.close);
  const { bare, listing } = onlyTorch(path.join(editor.home, "miniforge3/envs/kernels"));
  const before = listing();
  const { page } = editor;
  const step = stepsOf(t, editor);
  const walkthrough = page.locator(".gettingStartedSlideDetails");
  const done = () => walkthrough.locator(".getting-started-step").evaluateAll((steps) => steps.map((each) => each.querySelector(".codicon.complete") !== null));
  const open = async () => {
    await editor.palette("Rooflens: Get Started");
    await walkthrough.locator(".step-title", { hasText: "Mark a kernel" }).waitFor();
  };
  const press = async (title, button) => {
    await open();
    await walkthrough.locator(".step-title", { hasText: title }).click();
    await walkthrough.getByText(button, { exact: true }).click();
  };

  await step("with no torch the example does not tick its step, and the error has a button", async () => {
    await editor.line(/^$/).first().waitFor();
    await press("Get a first result", "Benchmark the Example");
    await page.getByRole("button", { name: "Choose Interpreter…" }).waitFor();
    assert.doesNotMatch(await page.locator(".notification-list-item-message").first().innerText(), /--python/);
    await editor.statusItem("Rooflens: cannot run").waitFor();
    await open();
    assert.deepEqual(await done(), [false, true, false]);
  });

  await step("one button lists the interpreters that have torch", async () => {
    await editor.palette("Notifications: Clear All Notifications");
    await press("Choose an interpreter", "Find Interpreters");
    await page.locator(".quick-input-list .monaco-list-row", { hasText: /torch \d.*~\/miniforge3\/envs\/kernels/ }).waitFor();
  });

  await step("choosing one ticks its step", async () => {
    await page.locator(".quick-input-list .monaco-list-row", { hasText: "envs/kernels" }).click();
    await editor.statusItem(/\(cpu\)/).waitFor();
    await walkthrough.locator(".codicon.complete").nth(1).waitFor();
    assert.deepEqual(await done(), [true, true, false]);
    assert.equal(JSON.parse(fs.readFileSync(path.join(editor.home, "data/Machine/settings.json")))["rooflens.python"], bare);
  });

  await step("a first result, from the bundled server, with the environment as it was", async () => {
    await press("Get a first result", "Benchmark the Example");
    await editor.lens(/^correct.*of\sroofline/).waitFor();
    await resultsPanel(page).locator(".tiles").first().waitFor();
    await editor.screenshot("first-result");
    const logs = path.join(editor.home, "data/logs");
    const log = fs.readdirSync(logs, { recursive: true }).find((file) => file.endsWith("Rooflens.log"));
    assert.match(fs.readFileSync(path.join(logs, log), "utf8"), /Server: .*bundled\/start\.py/);
    await open();
    await walkthrough.locator(".codicon.complete").nth(2).waitFor();
    assert.deepEqual(listing(), before);
  });
});
