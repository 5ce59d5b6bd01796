import assert from "node:assert/strict";
import { test } from "node:test";
import { openEditor, python, stepsOf } from "./rig.mjs";

const ADD = `import rooflens
import torch
import triton
import triton.language as tl


@triton.jit
def add_kernel(x, y, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < n
    left = tl.load(x + at, mask=inside)
    right = tl.load(y + at, mask=inside)
    total = left + right
    tl.store(out + at, total, mask=inside)


def inputs(dtype):
    return tuple(torch.randn(2, 8192, dtype=dtype))


@rooflens.benchmark(args=inputs, sweep={"dtype": [torch.half, torch.float]})
def add(x, y):
    out, n = torch.empty_like(x), len(x)
    add_kernel[(4,)](x, y, out, n, BLOCK=2048)
    return out
`;

test("machine code beside its source, in both themes", async (t) => {
  const editor = await openEditor({
    files: { "add.py": ADD },
    machine: { "rooflens.python": python },
    user: { "workbench.colorTheme": "Default Light Modern" },
    view: { viewport: { width: 1440, height: 900 } },
  });
  t.after(editor.close);
  const { page } = editor;
  const step = stepsOf(t, editor);
  const group = (index) => page.locator(".editor-group-container").nth(index);

  /** The text of the lines that have the border of a lit line. */
  const lit = (index) =>
    group(index).evaluate((root) => {
      const hasBorder = (each) => root.ownerDocument.defaultView.getComputedStyle(each).borderLeftWidth === "3px";
      const tops = [...root.querySelectorAll(".view-overlays .cdr")].filter(hasBorder).map((each) => each.parentElement.style.top);
      return [...root.querySelectorAll(".view-line")].filter((line) => tops.includes(line.style.top)).map((line) => line.textContent.replaceAll("\u00a0", " "));
    });
  const litLines = async (index, wanted) => {
    for (let tries = 0; tries < 300 && !(await lit(index)).some((line) => wanted.test(line)); tries++) {
      await page.waitForTimeout(100);
    }
    return lit(index);
  };

  await step("the view opens from a lens", async () => {
    await editor.lens(/^Show\smachine\scode$/).click();
    await page.locator(".quick-input-list .monaco-list-row", { hasText: "H100" }).click();
    await editor.lens(/sm_90,\scompiled\sby\sTriton/).waitFor();
    await page.keyboard.press("Control+B");
  });

  await step("a line lights its instructions", async () => {
    await editor.line(/right\s=\stl\.load/).click({ position: { x: 10, y: 8 } });
    const rows = await litLines(1, /LDG/);
    assert.equal(rows.filter((row) => /LDG\.E\.128/.test(row)).length, 2);
    assert.deepEqual(rows.filter((row) => !/^\s+12 │/.test(row)), []);
  });

  await step("an instruction leads to its line", async () => {
    await editor.line(/HADD2|HFMA2/).first().click();
    assert.deepEqual(await litLines(0, /total =/), ["    total = left + right"]);
  });

  await step("an edit that loses vector width shows its cause", async () => {
    await editor.line(/out,\sn\s=/).click();
    await page.keyboard.press("End");
    await page.keyboard.insertText(" - 1");
    await editor.lens(/Stale:\scompile\sagain/).click();
    await editor.lens(/Show\smachine\scode\s\(⚠\s3\sfindings\)/).waitFor();
    await editor.lens(/Stale:\scompile\sagain/).waitFor({ state: "detached" });
    await editor.line(/left\s=\stl\.load/).click({ position: { x: 10, y: 8 } });
    assert.ok((await litLines(1, /LDG\.E\.U16/)).some((row) => /LDG\.E\.U16/.test(row)));
    const hover = await editor.hover(/^\s*left\s*=?\s*(tl\.load.*)?$/);
    await hover.getByText(/`n` is not known to divide by 16.*2 loads of 16 bytes → 16 loads of 2 bytes/).waitFor();
  });

  await step("the same in the dark theme", async () => {
    await page.keyboard.press("Escape");
    await editor.palette("Preferences: Toggle between Light/Dark Themes");
    await page.locator(".monaco-workbench.vs-dark").waitFor();
    assert.ok((await litLines(1, /LDG\.E\.U16/)).some((row) => /LDG\.E\.U16/.test(row)));
  });

  await step("the diff is by source line", async () => {
    await editor.lens(/^Diff\smachine\scode$/).click();
    await page.locator(".monaco-diff-editor .view-line", { hasText: /16\s×\s@!?P\sLDG\.E\.U16\sR,/ }).first().waitFor();
  });

  await step("another kind of code and another configuration are chosen", async () => {
    await editor.lens(/^Show\smachine\scode/).click();
    const change = async (from, to) => {
      await group(1).locator(".tab.active", { hasText: /add_kernel\./ }).click();
      await group(1).getByRole("button", { name: /Change Code/ }).click();
      await page.locator(".quick-input-list .monaco-list-row", { hasText: from }).click();
      await page.locator(".quick-input-list .monaco-list-row", { hasText: to }).click();
    };
    await change("SASS", "PTX");
    await group(1).getByRole("tab", { name: /add_kernel\.ptx/ }).waitFor();
    await change(/fp16/, "fp32");
    await editor.line(/ld\.global\.b32/).first().waitFor();
    await editor.line(/left\s=\stl\.load/).click({ position: { x: 10, y: 8 } });
    assert.ok((await litLines(1, /ld\.global\.b32/)).some((row) => /ld\.global\.b32/.test(row)));
  });
});
