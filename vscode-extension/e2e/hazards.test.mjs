import assert from "node:assert/strict";
import { test } from "node:test";
import { openEditor, python, stepsOf } from "./rig.mjs";

const SOFTMAX = `import rooflens
import torch


@rooflens.benchmark(args=lambda: (torch.randn(64, 512),), ref=lambda x: x.softmax(-1))
def softmax(x):
    e = x.exp()
    return e / e.sum(-1, keepdim=True)
`;

test("a softmax with no maximum is warned of, debugged and fixed", async (t) => {
  const view = { viewport: { width: 1440, height: 900 } };
  const editor = await openEditor({ files: { "softmax.py": SOFTMAX }, machine: { "rooflens.python": python }, view });
  t.after(editor.close);
  const { page } = editor;
  const step = stepsOf(t, editor);

  await step("it is correct and has a hazard", async () => {
    await editor.clickBenchmark(0);
    await editor.lens(/^⚠\sbreaks\son\slarge\svalues/).waitFor();
    await page.locator(".squiggly-warning").waitFor();
    assert.match(await (await editor.hover(/^softmax$/)).innerText(), /x\.mul_\(\d+\)/);
  });

  await step("the action adds a case that fails", async () => {
    await page.keyboard.press("Escape");
    await editor.line(/def\ssoftmax/).click({ position: { x: 50, y: 8 } });
    await page.keyboard.press("Control+.");
    await page.locator(".action-widget", { hasText: "Add a case with large values" }).waitFor();
    await editor.screenshot("the-actions-of-a-hazard");
    await page.keyboard.press("Enter");
    await editor.line(/def\ssoftmax_large_values\(x\)/).waitFor();
    await editor.clickBenchmark(1);
    await editor.lens(/wrong:\s[\d,]+\sof\s32,768\selements/).waitFor();
  });

  await step("the fix clears both", async () => {
    await editor.line(/e\s=\sx\.exp/).click();
    await page.keyboard.press("End");
    await page.keyboard.press("Shift+Home");
    await page.keyboard.insertText("e = (x - x.amax(-1, keepdim=True)).exp()");
    await editor.lens(/stale/).nth(1).waitFor();
    await editor.palette("Benchmark All Kernels in File");
    await editor.lens(/^(?!stale).*correct/).nth(1).waitFor();
    await editor.lens(/click\sto\scancel/).first().waitFor({ state: "detached" });
    assert.equal(await editor.lens(/breaks|wrong/).count(), 0);
    assert.equal(await page.locator(".squiggly-error").count(), 0);
  });
});
