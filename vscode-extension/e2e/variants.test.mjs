import assert from "node:assert/strict";
import { test } from "node:test";
import { openEditor, python, stepsOf } from "./rig.mjs";

const VARIANTS = `import rooflens
import torch


def inputs():
    return (torch.randn(256, 1024),)


@rooflens.benchmark(args=inputs, ref=lambda x: x.softmax(-1))
def fused(x):
    return torch.softmax(x, dim=1)


@rooflens.benchmark(args=inputs, ref=lambda x: x.softmax(-1))
def by_rows(x):
    return torch.stack([row.softmax(0) for row in x])
`;

test("two variants are ranked from a lens", async (t) => {
  const view = { viewport: { width: 1440, height: 900 } };
  const editor = await openEditor({ files: { "softmax.py": VARIANTS }, machine: { "rooflens.python": python }, view });
  t.after(editor.close);
  const step = stepsOf(t, editor);

  await step("each lens gives its standing, and the hover the table", async () => {
    await editor.lens(/^Rank\s2\svariants$/).first().click();
    await editor.lens(/^Fastest\sof\s2:\sthe\snext\stakes/).waitFor();
    await editor.lens(/^Rank\s2\sof\s2,\sbehind\sfused/).waitFor();
    await editor.lens(/click\sto\scancel/).first().waitFor({ state: "detached" });
    assert.match(await (await editor.hover(/^by_rows$/)).innerText(), /Fastest of 2: fused/);
  });

  await step("an edit to one withdraws both standings", async () => {
    await editor.page.keyboard.press("Escape");
    await editor.line(/row\.softmax/).click();
    await editor.page.keyboard.press("End");
    await editor.page.keyboard.insertText(".clone()");
    await editor.lens(/^Rank\s2\svariants$/).nth(1).waitFor();
  });
});
