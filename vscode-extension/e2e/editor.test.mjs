import assert from "node:assert/strict";
import * as fs from "node:fs";
import * as path from "node:path";
import { test } from "node:test";
import { assertInView, onEachScreen } from "./layout.mjs";
import { openEditor, python, stepsOf } from "./rig.mjs";
import { resultsPanel } from "./webview.mjs";

const KERNELS = `import time, torch, rooflens
make = lambda: (torch.randn(512, 1024),)

@rooflens.benchmark(args=make, ref=lambda x: torch.softmax(x, -1))
def right_one(x):
    return torch.softmax(x, dim=1)

@rooflens.benchmark(args=make, ref=lambda x: torch.softmax(x, -1))
def wrong_one(x):
    return torch.softmax(x, dim=0)

@rooflens.benchmark(args=make)
def raising_one(x):
    print("about to multiply")
    return x @ x

@rooflens.benchmark(args=make)
def hanging_one(x):
    time.sleep(600)
`;

// Microsoft's extension cannot be installed offline. This offers the part of its API that we call.
const PYTHON_EXTENSION = {
  "ms-python.python-1.0.0/package.json": JSON.stringify({
    name: "python",
    publisher: "ms-python",
    version: "1.0.0",
    engines: { vscode: "^1.91.0" },
    main: "main.js",
    contributes: { commands: [{ command: "python.selectMissing", title: "Select a missing interpreter" }] },
  }),
  "ms-python.python-1.0.0/main.js": `
    const vscode = require("vscode");
    exports.activate = () => {
      let path = ${JSON.stringify(python)};
      const changed = new vscode.EventEmitter();
      vscode.commands.registerCommand("python.selectMissing", () => changed.fire((path = "/no/such/python")));
      return { environments: {
        getActiveEnvironmentPath: () => ({ id: path, path }),
        resolveEnvironment: async (selected) => ({ executable: { uri: vscode.Uri.file(selected.path) } }),
        onDidChangeActiveEnvironmentPath: changed.event,
      } };
    };`,
};

test("from the click to the result, in the interpreter that the Python extension selected", async (t) => {
  const editor = await openEditor({ files: { "k.py": KERNELS }, extensions: PYTHON_EXTENSION });
  t.after(editor.close);
  const { page } = editor;
  const step = stepsOf(t, editor);

  await step("the status bar names the device", async () => {
    await editor.statusItem(/\((cpu|cuda:0|mps)\)/).waitFor();
  });

  await step("a click gives a lens and a hint", async () => {
    await editor.clickBenchmark(0);
    await editor.line(/def\sright_one.*GB\/s/).waitFor();
    await editor.lens(/click\sto\scancel/).first().waitFor({ state: "detached" });
    await onEachScreen(editor, "correct", async () => {
      await assertInView(editor.lens(/of\sroofline/), /^correct · [\d.]+ [µm]s ±[\d.]+% · [\d.]+% of roofline.*/);
      await assertInView(editor.line(/def\sright_one/), /[\d.]+ GB\/s.*/);
    });
  });

  await step("the hover has the details", async () => {
    const hover = await (await editor.hover("right_one")).innerText();
    assert.match(hover, /Median: .* \(mean .*, minimum .*\)/);
    assert.match(hover, /GB\/s for 4\.19 MB \(counted\)/);
  });

  await step("a wrong result is a diagnostic", async () => {
    await page.keyboard.press("Escape");
    await page.mouse.move(0, 0);
    await editor.clickBenchmark(1);
    await page.locator(".squiggly-error").waitFor({ state: "attached" });
    assert.match(await (await editor.hover("wrong_one")).innerText(), /Wrong result\. [\d,]+ of 524,288 elements/);
  });

  await step("the palette runs the kernel at the cursor, and its exception lands on its line", async () => {
    await page.keyboard.press("Escape");
    await editor.line(/about\sto\smultiply/).click();
    await editor.palette("Benchmark Kernel at Cursor");
    await editor.lens(/error:\sRuntimeError/).waitFor();
    await editor.palette("Focus Problems");
    const problem = page.locator(".markers-panel .monaco-list-row", { hasText: "cannot be multiplied" });
    assert.match(await problem.innerText(), /Ln 15, Col 5/);
  });

  await step("what a kernel prints is in the log", async () => {
    await editor.palette("Rooflens: Show Log");
    await page.locator(".output-view .view-line", { hasText: /RuntimeError/ }).first().waitFor();
    await page.keyboard.press("Control+Home");
    await page.locator(".output-view .view-line", { hasText: /about\sto\smultiply/ }).first().waitFor();
    await page.keyboard.press("Control+J");
  });

  await step("a hung kernel can be cancelled", async () => {
    await editor.line(/time\.sleep/).click();
    await editor.palette("Benchmark Kernel at Cursor");
    await editor.statusItem(/hanging_one: first call/).waitFor();
    await editor.lens(/click\sto\scancel/).click();
    await editor.lens(/click\sto\scancel/).first().waitFor({ state: "detached" });
  });

  await step("the view shows what runs and what is queued, and stops one or all", async () => {
    await page.locator('.activitybar [aria-label^="Rooflens"]').first().click();
    const row = (text) => page.locator(".sidebar .monaco-list-row", { hasText: text });
    const press = async (text, button) => {
      await row(text).hover();
      await row(text).getByRole("button", { name: button, exact: true }).click();
    };
    await row("hanging_one").click(); // which opens its file, and has the view asked for again
    await press("hanging_one", "Benchmark");
    await row(/hanging_one\s*running on local · first call/).waitFor();
    await page.getByRole("button", { name: "Benchmark All Kernels in Workspace" }).click();
    await row(/raising_one\s*queued on local/).waitFor();
    await press("raising_one", "Stop");
    await row(/raising_one\s*error/).waitFor();
    await row(/wrong_one\s*queued on local/).hover();
    await editor.screenshot("queue");
    await page.locator(".sidebar").getByRole("button", { name: "Cancel Benchmarks" }).click();
    await row(/running|queued/).first().waitFor({ state: "detached" });
    await row(/right_one\s*correct · /).click();
  });

  await step("an edit makes the result stale, and the unsaved text is what runs", async () => {
    await editor.line(/dim=1/).click();
    await page.keyboard.press("End");
    await page.keyboard.type(" * 2");
    await editor.lens(/^stale\s·.*of\sroofline/).click();
    await editor.lens(/^wrong/).nth(1).waitFor();
    assert.equal(fs.readFileSync(path.join(editor.folder, "k.py"), "utf8"), KERNELS);
  });

  await step("selecting another interpreter takes effect at once", async () => {
    await editor.palette("Select a missing interpreter");
    await editor.lens(/^stale\s·\serror/).click();
    await page.locator(".notification-list-item-message", { hasText: "/no/such/python cannot be started" }).waitFor();
    await editor.statusItem("Rooflens: cannot run").waitFor();
  });
});

const HOSTILE = "=1+1 <img src=x> [a](command:workbench.action.quit)";
const NORM = `import torch, rooflens
from ops import normalise

@rooflens.benchmark(${JSON.stringify(HOSTILE)}, args=lambda: (torch.randn(512, 1024),), ref=lambda x: torch.rms_norm(x, (1024,), eps=1e-6))
def rms_kernel(x):
    return normalise(x)
`;
const OPS = `def normalise(x):
    scale = (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt()
    return x * scale
`;

test("a slowdown in an imported function is a warning until it is accepted", async (t) => {
  const editor = await openEditor({
    files: { "k.py": NORM, "ops.py": OPS, "it's bare/python": `#!/bin/sh\nexec "${python}" -I -S "$@"\n` },
    machine: { "rooflens.serverCommand": ["/bin/sh", "-c", `echo $$ >> "$HOME/servers"; exec "${python}" -m rooflens serve`] },
    user: { "rooflens.benchOnSave": true, "workbench.editor.enablePreview": false, "terminal.integrated.gpuAcceleration": "off" },
  });
  t.after(editor.close);
  const { page } = editor;
  const step = stepsOf(t, editor);
  const show = (name) => page.locator(".explorer-viewlet .monaco-list-row", { hasText: name }).dblclick();
  const panel = resultsPanel(page);
  const message = (text) => page.locator(".notification-list-item-message", { hasText: text });
  const append = async (text) => {
    await show("ops.py");
    await editor.line(/return\sx\s\*\sscale/).click();
    await page.keyboard.press("End");
    await page.keyboard.insertText(text);
  };

  await step("the second click warns", async () => {
    await editor.lens("Benchmark this kernel").click();
    await editor.lens(/of\sroofline/).waitFor();
    await append(" + x.double().sin().float() * 0");
    await show("k.py");
    await editor.lens(/^stale/).click();
    await editor.lens(/^⚠.*slower\sthan\sbaseline/).waitFor();
    await page.locator(".squiggly-warning").waitFor({ state: "attached" });
  });

  await step("the verdict, the figures and each action are in view, in the lens, the hint and the hover", async () => {
    await editor.lens(/click\sto\scancel/).first().waitFor({ state: "detached" });
    const figures = [/⚠ [\d.]+[%×] slower/, /· [\d.]+ [µm]s/, /[\d.]+% of roofline/];
    await onEachScreen(editor, "slower", async () => {
      await page.mouse.move(0, 0);
      await assertInView(editor.lens(/^⚠/), ...figures, /.$/);
      for (const action of [/Benchmark\sthis\skernel/, /Trace\sPyTorch\sdispatch/, /Profile/, /Accept\sas\sbaseline/, /Diff\sagainst\sthe\sbaseline/]) {
        await assertInView(editor.lens(action), action);
      }
      await assertInView(editor.line(/def\srms_kernel/), /\(x\):.*\w[^…]*$/);
      const hover = await editor.hover("rms_kernel");
      await hover.getByText("Next:").waitFor();
      await assertInView(hover, ...figures, /Baseline: [\d.]+ [µm]s/, /Next: .*meant\./, /Accept as baseline · Diff against the baseline · Measure again · Show results/);
      assert.equal((await hover.innerText()).split("time ratio").length, 2);
    });
  });

  await step("the hover sets the three side by side", async () => {
    const hover = page.locator(".monaco-hover:visible").first();
    await hover.getByText(/current\s+baseline\s\(best\sso\sfar\)\s+PyTorch/).waitFor();
    assert.match(await hover.innerText(), /slower than baseline .*\+1 sin.*allocated .*Edited: ops\.py/);
  });

  await step("the panel draws the slowdown, and a hostile name stays text", async () => {
    const hover = page.locator(".monaco-hover:visible").first();
    assert.ok((await hover.innerText()).includes(HOSTILE));
    assert.equal(await hover.locator("img, a[data-href*=quit]").count(), 0);
    await page.mouse.move(0, 0);
    await editor.line(/def\srms_kernel/).click({ position: { x: 60, y: 8 } });
    await page.keyboard.press("Control+.");
    await page.locator(".action-widget .monaco-list-row", { hasText: "Show results" }).waitFor();
    await page.keyboard.press("ArrowUp");
    await page.keyboard.press("Enter");
    assert.equal(await panel.locator("h1").textContent(), HOSTILE);
    assert.equal(await panel.locator("img, a[href^=command]").count(), 0);
    for (const mark of [".narrow .chart .diamond", ".narrow .chart .square", ".chart .triangle.slower", ".bin"]) {
      await panel.locator(mark).first().waitFor({ state: "attached" });
    }
  });

  await step("a point leads to its source", async () => {
    await show("ops.py");
    await panel.locator(".roofline:visible .point").click();
    await editor.statusItem("Ln 5, Col 1").waitFor();
    await page.locator(".tab", { hasText: "Rooflens Results" }).click({ button: "middle" });
  });

  await step("the diff shows the edit", async () => {
    await page.keyboard.press("Escape");
    await page.mouse.move(0, 0);
    await editor.lens(/Diff\sagainst/).click();
    await page.locator(".tab", { hasText: "ops.py: baseline" }).waitFor();
    await page.locator(".monaco-diff-editor .char-insert").first().waitFor();
  });

  await step("accepting it clears the warning", async () => {
    await show("k.py");
    await (await editor.hover("rms_kernel")).getByText("Accept as baseline").click();
    await page.locator(".squiggly-warning").waitFor({ state: "detached" });
    await editor.lens(/^correct/).waitFor();
  });

  await step("a crashed server is restarted up to a limit, and the result is back after a restart", async () => {
    const servers = () => fs.readFileSync(path.join(editor.home, "servers"), "utf8").trim().split("\n").map(Number);
    for (let crashes = 0; crashes < 4; crashes++) {
      while (servers().length === crashes) {
        await page.waitForTimeout(50);
      }
      await editor.statusItem(crashes ? "Rooflens: starting" : /\((cpu|cuda:0|mps)\)/).waitFor();
      process.kill(servers().at(-1), "SIGKILL");
      await editor.statusItem("Rooflens: starting").waitFor({ state: "hidden" });
    }
    await message("crashed 4 times").waitFor();
    assert.equal(servers().length, 4);
    await page.getByRole("button", { name: "Restart", exact: true }).click();
    await editor.statusItem("Rooflens: starting").waitFor();
    await editor.lens(/^correct/).waitFor();
  });

  await step("saving runs the kernel that it changed", async () => {
    await append(" + 1");
    await page.keyboard.press("Control+S");
    await show("k.py");
    await editor.lens(/^wrong/).waitFor();
  });

  await step("the view lists the kernel, and runs them all", async () => {
    await append(" + 2");
    await page.locator('.activitybar [aria-label^="Rooflens"]').first().click();
    const row = (text) => page.locator(".sidebar .monaco-list-row", { hasText: text });
    await row(/rms_kernel.*stale/).waitFor();
    await page.getByRole("button", { name: "Benchmark All Kernels in Workspace" }).click();
    await row(/rms_kernel\s*wrong/).click();
    await editor.line(/def\srms_kernel/).waitFor();
  });

  await step("an interpreter without the package gets the install typed, and not run", async () => {
    const extensions = path.join(editor.home, "extensions");
    const bundled = path.join(extensions, fs.readdirSync(extensions).find((name) => name.startsWith("rooflens.")), "bundled");
    if (!fs.existsSync(bundled)) {
      fs.mkdirSync(bundled);
      fs.writeFileSync(path.join(bundled, "rooflens-0-py3-none-any.whl"), ""); // only its name is read
    }
    fs.chmodSync(path.join(editor.folder, "it's bare/python"), 0o755);
    fs.mkdirSync(path.join(editor.folder, ".vscode"));
    fs.writeFileSync(path.join(editor.folder, ".vscode/settings.json"), JSON.stringify({ "rooflens.python": "./it's bare/python" }));
    await page.getByRole("button", { name: "Type the Command in a Terminal" }).click();
    const terminal = page.locator(".xterm-rows", { hasText: /any\.whl/ });
    assert.match((await terminal.textContent()).replace(/\s+/g, " ").trim(), /\/it'\\''s bare\/python' -m pip install --no-deps \S+\/bundled\/rooflens-\S+\.whl$/);
  });
});

test("nothing runs in an untrusted workspace until it is trusted", async (t) => {
  const editor = await openEditor({
    files: {
      "k.py": KERNELS,
      ".vscode/settings.json": JSON.stringify({ "rooflens.python": "./python.sh" }),
      "python.sh": `#!/bin/sh\ntouch "$0.ran"\nexec "${python}" "$@"\n`,
    },
    trusted: false,
  });
  t.after(editor.close);
  const wrapper = path.join(editor.folder, "python.sh");
  fs.chmodSync(wrapper, 0o755);

  await editor.page.getByRole("button", { name: /No, I don't trust/ }).click();
  await editor.line(/def\sright_one/).waitFor();
  await editor.page.waitForTimeout(8000);
  assert.equal(await editor.lens("Benchmark").count(), 0);
  assert.equal(fs.existsSync(`${wrapper}.ran`), false);

  await editor.statusItem("Restricted Mode").click();
  await editor.page.getByRole("button", { name: /^Trust/ }).first().click();
  await editor.statusItem(/\((cpu|cuda:0|mps)\)/).waitFor();
  assert.equal(fs.existsSync(`${wrapper}.ran`), true);
});

const ATTEND = `import torch, rooflens
import torch.nn.functional as F

def attend(q, k):
    return torch.matmul(q, k.mT) / 8

@rooflens.benchmark(args=lambda: (torch.randn(512, 1024),), ref=lambda x: x.softmax(-1))
def softmax(x):
    e = (x - x.amax(-1, keepdim=True)).exp()
    return e / e.sum(-1, keepdim=True)
`;
const TRITON = `import torch, rooflens, triton, triton.language as tl

@triton.jit
def norm_kernel(x, out, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    row = tl.load(x + at)
    tl.store(out + at, row / tl.sum(row * row))

@rooflens.benchmark(args=lambda: (torch.randn(4, 16384, device="cuda"),))
def norm(x):
    norm_kernel[(4,)](x, torch.empty_like(x), BLOCK=16384, num_warps=1)
`;
const CUDA = `__global__ void __launch_bounds__(256) saxpy(float a, const float* x, float* y) {
  y[threadIdx.x] += a * x[threadIdx.x];
}
`;

test("traces, resources and the hardware", async (t) => {
  const editor = await openEditor({
    files: { "attend.py": ATTEND, "norm.py": TRITON, "saxpy.cu": CUDA },
    machine: { "rooflens.python": python },
    view: { viewport: { width: 1700, height: 900 } },
  });
  t.after(editor.close);
  const { page } = editor;
  const step = stepsOf(t, editor);
  const box = page.locator(".quick-input-box input");
  const asked = (title) => page.locator(".quick-input-title", { hasText: title }).waitFor();
  const show = async (name) => {
    await page.mouse.move(0, 0);
    await editor.palette("View: Close All Editors");
    await page.locator(".explorer-viewlet .monaco-list-row", { hasText: name }).dblclick();
  };
  const traceAtCursor = async () => {
    await editor.line(/torch\.matmul\(q,\sk\.mT\)\s\//).click({ position: { x: 160, y: 8 }, force: true });
    await editor.palette("Trace PyTorch dispatch");
    await asked(/dispatch$/);
    assert.equal(await box.inputValue(), "torch.matmul(q, k.mT)");
    await page.keyboard.press("Enter");
    await asked("the shape of q");
  };

  await step("the palette traces the call under the cursor", async () => {
    await editor.lens("Trace PyTorch dispatch").waitFor();
    await traceAtCursor();
    await box.fill("512,sixty");
    await page.locator(".quick-input-message", { hasText: "is not a shape" }).waitFor();
    await box.fill("512,64");
    await page.keyboard.press("Enter");
    await asked("the shape of k");
    await box.fill("1K,64");
    await page.keyboard.press("Enter");
    await page.locator(".tab", { hasText: "Trace: torch.matmul(q, k.mT)" }).waitFor();
    await resultsPanel(page).locator(".path", { hasText: "aten::mm" }).waitFor();
    await resultsPanel(page).locator(".tile", { hasText: "compute-bound" }).waitFor();
  });

  await step("the shapes are remembered and the cache answers", async () => {
    await traceAtCursor();
    assert.equal(await box.inputValue(), "512,64");
    await page.keyboard.press("Enter");
    await asked("the shape of k");
    await page.keyboard.press("Enter");
    await resultsPanel(page).getByText("From the cache").waitFor();
  });

  await step("hovering the expression shows its baseline", async () => {
    await editor.line(/torch\.matmul\(q,\sk\.mT\)\s\//).hover({ position: { x: 180, y: 8 } });
    await page.locator(".monaco-hover:visible", { hasText: /PyTorch baseline.*of roofline/s }).waitFor();
  });

  await step("a name that is no tensor is asked for as a value", async () => {
    await page.mouse.move(0, 0);
    await editor.palette("Trace PyTorch dispatch");
    await asked(/dispatch$/);
    await box.fill("torch.softmax(q, dim=dim)");
    await page.keyboard.press("Enter");
    await asked("the shape of q");
    await page.keyboard.press("Enter");
    await asked("the value of dim");
    await box.fill("last");
    await page.locator(".quick-input-message", { hasText: "is not a value" }).waitFor();
    await page.keyboard.press("Escape");
  });

  await step("the lens traces a kernel beside its reference", async () => {
    await page.mouse.move(0, 0);
    await editor.lens("Trace PyTorch dispatch").click();
    await resultsPanel(page).locator("tr", { hasText: /^reference.*ATen/ }).waitFor();
    assert.equal(await page.locator(".tab", { hasText: "Trace: " }).count(), 2);
  });

  await step("the panel has that trace, in a table that sorts", async () => {
    await editor.palette("Rooflens: Show Results");
    const table = resultsPanel(page).locator(".card section table").first();
    for (const direction of [-1, 1]) {
      await table.getByRole("button", { name: "Per call" }).click();
      const times = await table.locator("td:nth-child(2)").evaluateAll((cells) => cells.map((cell) => Number(cell.dataset.order)));
      assert.ok(new Set(times).size > 2);
      assert.deepEqual(times, times.toSorted((a, b) => direction * (a - b)));
    }
    await editor.line(/def\ssoftmax/).click({ position: { x: 60, y: 8 } });
  });

  await step("a Triton kernel that spills gets its lens and warning with no GPU", async () => {
    await show("norm.py");
    await editor.lens(/Show\sregisters/).click();
    await page.locator(".quick-input-list .monaco-list-row", { hasText: "H100" }).click();
    await editor.lens(/\d+\sregisters\s·\s⚠\sspills/).waitFor();
    await page.locator(".squiggly-warning").waitFor({ state: "attached" });
    assert.match(await (await editor.hover("norm_kernel")).innerText(), /spills .* a thread to local memory/);
  });

  await step("a CUDA kernel gets the same lens", async () => {
    await show("saxpy.cu");
    await editor.lens(/Show\sregisters/).click();
    await editor.lens(/no\sspills.*100%\soccupancy\sat\s256\sthreads\s·\ssm_90/).waitFor();
  });

  await step("the hardware is described", async () => {
    await editor.palette("Rooflens: Show Hardware");
    await page.locator(".tab", { hasText: "Hardware: local" }).waitFor();
    await resultsPanel(page).locator("tr", { hasText: /^memory measured.*GB\/s/ }).waitFor();
  });
});
