import assert from "node:assert/strict";
import { test } from "node:test";
import { openEditor, python, stepsOf } from "./rig.mjs";

const PROBLEM = `import torch

class Model(torch.nn.Module):
    def forward(self, x):
        return torch.softmax(x, dim=1)

batch_size = 1 << 20
dim = 1 << 20

def get_inputs():
    return [torch.rand(batch_size, dim)]
`;
const SOLUTION = `import torch

class ModelNew(torch.nn.Module):
    def forward(self, x):
        return torch.softmax(x, dim=0)
`;

test("a KernelBench solution is given its problem and sizes once, and then takes one click", async (t) => {
  const files = { "my_softmax.py": SOLUTION, "level1/1_relu.py": PROBLEM, "level1/2_softmax.py": PROBLEM };
  const editor = await openEditor({ files, machine: { "rooflens.python": python }, view: { viewport: { width: 1440, height: 900 } } });
  t.after(editor.close);
  const { page } = editor;
  const step = stepsOf(t, editor);
  const rows = page.locator(".quick-input-list .monaco-list-row");

  await step("the first click asks for the problem", async () => {
    await editor.lens("Pick the problem").waitFor();
    await editor.clickBenchmark(0);
    await rows.filter({ hasText: "1_relu.py" }).waitFor();
    assert.match(await rows.first().innerText(), /2_softmax\.py/);
  });

  await step("a problem that is too large says so", async () => {
    await rows.first().click();
    await editor.lens(/too\slarge\sfor\scpu/).waitFor();
    await editor.lens("Problem: 2_softmax.py").waitFor();
  });

  await step("at smaller sizes the solution is wrong", async () => {
    await editor.palette("Benchmark with Other Sizes");
    await page.getByPlaceholder("batch_size=16").fill("batch_size=32 dim=1K");
    await page.keyboard.press("Enter");
    await editor.lens(/wrong:\s[\d,]+\sof\s32,768\selements/).waitFor();
  });

  await step("after a fix, one click says that it is correct", async () => {
    await editor.line(/dim=0/).click();
    for (const key of ["End", "ArrowLeft", "Backspace", "1", "Escape"]) {
      await page.keyboard.press(key);
    }
    await editor.lens(/stale/).waitFor();
    await editor.clickBenchmark(0);
    await editor.lens(/^correct\s·\s[\d.]+\s[µm]s/).waitFor();
  });
});
