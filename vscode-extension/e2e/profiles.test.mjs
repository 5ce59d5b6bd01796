import assert from "node:assert/strict";
import * as fs from "node:fs";
import * as path from "node:path";
import { test } from "node:test";
import { checkout, openEditor, python, stepsOf } from "./rig.mjs";

const example = (name) => fs.readFileSync(path.join(checkout, "examples/transformer", name), "utf8");
const STATISTICS = "Name,Calls,TotalDurationNs,AverageNs,Percentage\nscale,4,8000,2000,100.0\n";

test("from a model's profile to a benchmark", async (t) => {
  const editor = await openEditor({
    files: { "train.py": example("train.py"), "model.py": example("model.py"), "results.stats.csv": STATISTICS },
    machine: { "rooflens.python": python, "rooflens.check": "basic" },
    view: { viewport: { width: 1440, height: 900 } },
  });
  t.after(editor.close);
  const { page } = editor;
  const step = stepsOf(t, editor);
  const view = page.frameLocator("iframe.webview.ready:visible").frameLocator("#active-frame");
  const tab = (name) => page.locator(".tab", { hasText: name });
  const accept = async (expected) => {
    await page.locator(".quick-input-widget", { hasText: "The command to run" }).waitFor();
    assert.equal(await page.locator(".quick-input-box input").inputValue(), expected);
    await page.keyboard.press("Enter");
  };

  await step("a script's profile opens as a view with its main parts on screen", async () => {
    await editor.line("VOCABULARY = ").waitFor();
    await editor.palette("Rooflens: Profile a Program");
    await accept("python train.py");
    await tab(/train-.*\.pt\.trace\.json/).waitFor();
    assert.match(await view.locator(".summary").textContent(), /^The CPU spends \d+% of .* \(\d+ steps\)/);
    for (const part of [".strip", ".operations tbody tr:nth-child(8)", ".operations th:last-child"]) {
      const box = await view.locator(part).boundingBox();
      assert.ok(box.y + box.height < 900 && box.x + box.width <= 1440, part);
    }
    assert.ok(await view.locator(".roofline.wide .op").count());
  });

  await step("the table sorts, and the top row opens as a benchmark that runs", async () => {
    await view.locator(".operations th", { hasText: "Calls" }).click();
    const calls = await view.locator(".operations tbody td[data-label=Calls]").allTextContents();
    assert.ok(Number(calls[0]) > Number(calls.at(-1)));
    await view.locator(".operations th", { hasText: "Lost" }).click();
    await view.locator(".operations tbody tr").first().locator("button", { hasText: "Benchmark" }).click();
    await tab(/bench_\w+\.py/).waitFor();
    await editor.clickBenchmark(0);
    await editor.lens(/^correct.*roofline/).waitFor();
  });

  await step("a row leads to its line, and a function there is captured and run", async () => {
    await view.locator("a.source", { hasText: "model.py" }).first().click();
    await tab("model.py").waitFor();
    await page.keyboard.press("Control+Home");
    await editor.line("def rms_norm").waitFor();
    await editor.lens("Capture its calls").nth(1).waitFor();
    const lenses = await editor.lens("Capture its calls").all();
    const tops = await Promise.all(lenses.map(async (each) => (await each.boundingBox())?.y ?? Infinity));
    await lenses[tops.indexOf(Math.min(...tops))].click();
    await accept("python train.py");
    await tab("bench_rms_norm_calls.py").waitFor();
    await editor.clickBenchmark(0);
    await editor.lens(/roofline/).waitFor();
  });

  await step("a second report opens beside the first", async () => {
    await page.locator(".explorer-item", { hasText: "results.stats.csv" }).click({ button: "right" });
    await page.locator(".monaco-menu .action-item", { hasText: "Analyze profile" }).click({ delay: 200 });
    await tab("results.stats.csv").waitFor();
    assert.equal(await tab(/pt\.trace\.json/).count(), 1);
  });
});
