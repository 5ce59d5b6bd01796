import { execFileSync } from "node:child_process";
import * as path from "node:path";
import { test } from "node:test";
import { checkout, openEditor, python, stepsOf } from "./rig.mjs";

const program = "from rigs.scripts import report; print(report(sizes=(1 << 30, 1 << 31)))";
const RIGHT = execFileSync(python, ["-c", program], { cwd: path.join(checkout, "tests"), encoding: "utf8" });

test("a perf_report script that was written for a GPU gets a verdict from its lens", async (t) => {
  const files = { "blend.py": RIGHT.replace("2 * tl.load", "3 * tl.load") };
  const editor = await openEditor({ files, machine: { "rooflens.python": python }, view: { viewport: { width: 1440, height: 900 } } });
  t.after(editor.close);
  const { keyboard } = editor.page;
  const step = stepsOf(t, editor);

  await step("a script's own sizes are skipped", async () => {
    await editor.clickBenchmark(0);
    await editor.lens(/skipped:\stoo\slarge/).waitFor();
  });

  await step("at the size that the lens offers the script is wrong", async () => {
    await editor.lens(/Run\sat\sn=/).click();
    await editor.lens(/wrong/).waitFor();
  });

  await step("after a fix the script is correct on the CPU", async () => {
    await editor.line(/tl\.store/).click();
    await keyboard.press("End");
    await keyboard.press("Shift+Home");
    await keyboard.insertText("tl.store(out + at, 2 * tl.load(x + at, inside) + tl.load(y + at, inside), inside)");
    await keyboard.press("Escape");
    await editor.lens(/stale/).waitFor();
    await editor.clickBenchmark(0);
    await editor.lens(/correct\s·\schecked,\snot\stimed.*\son\sthe\sCPU/).waitFor();
  });
});
