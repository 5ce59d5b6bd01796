import assert from "node:assert/strict";
import * as fs from "node:fs";
import * as path from "node:path";
import { test } from "node:test";
import { checkout, openEditor, python, startSshd, stepsOf } from "./rig.mjs";

const KERNEL = `import torch, rooflens
from helper import scaled

@rooflens.benchmark(args=lambda: (torch.randn(256, 256),), ref=lambda x: 2 * x @ x)
def product(x):
    return scaled(x) @ x
`;

const nsight = path.join(checkout, ".tools/nsight");
const release = fs.readdirSync(nsight).find((name) => name.startsWith("nsight-compute-"));
const sample = (name) => fs.readFileSync(path.join(nsight, release, "extras/samples/uncoalescedGlobalAccesses", name));

test("a host is added, trusted and measured on, and profiles are shown", async (t) => {
  const sshd = await startSshd();
  t.after(sshd.close);
  const editor = await openEditor({
    files: {
      "k.py": KERNEL,
      "helper.py": "def scaled(x):\n    return x + x\n",
      "uncoalescedGlobalAccesses.cu": sample("uncoalescedGlobalAccesses.cu"),
      "theirs.ncu-rep": sample("addConstDouble3.ncu-rep"),
    },
    machine: { "rooflens.python": python },
    homeFiles: { ".ssh/config": sshd.config },
    environment: { CUDA_HOME: nsight },
  });
  t.after(editor.close);
  const { page } = editor;
  const step = stepsOf(t, editor);
  const choose = (text) => page.locator(".quick-input-list .monaco-list-row", { hasText: text }).first().click();
  const openPicker = async (status) => {
    await editor.statusItem(status).click();
    await page.mouse.move(0, 0); // or its tooltip covers the messages
    await page.locator(".quick-input-title", { hasText: "Where should kernels run?" }).waitFor();
  };

  await step("the status bar adds a host from the ssh config and shows its key", async () => {
    await openPicker(/\(cpu\)/);
    await choose("Add a host");
    await choose("gpu-box");
    await page.locator(".quick-input-title", { hasText: "The interpreter on gpu-box" }).waitFor();
    await page.locator(".quick-input-box input").fill("/no/such/python");
    await page.keyboard.press("Enter");
    await page.locator(".notification-list-item-message", { hasText: /fingerprint SHA256:/ }).waitFor();
  });

  await step("a wrong interpreter is an error whose button edits the target", async () => {
    await page.getByRole("button", { name: "Trust this host" }).click();
    await editor.statusItem("Rooflens on gpu-box: cannot run").waitFor();
    await page.getByRole("button", { name: "Edit Target…" }).click();
    await page.locator(".quick-input-list .monaco-list-row", { hasText: /Open targets\.toml.*state\/targets\.toml/ }).waitFor();
  });

  await step("once it is corrected a click runs there, and the result names the target", async () => {
    await choose("Interpreter");
    await page.locator(".quick-input-title", { hasText: "Interpreter of gpu-box" }).waitFor();
    await page.locator(".quick-input-box input").fill(sshd.python);
    await page.keyboard.press("Enter");
    await editor.statusItem(/\(cpu\) on gpu-box/).waitFor();
    assert.match(fs.readFileSync(path.join(editor.home, ".ssh/known_hosts"), "utf8"), /ssh-ed25519/);
    await editor.clickBenchmark(0);
    await editor.lens(/^correct.*of\sroofline.*\son\sgpu-box/).waitFor();
  });

  await step("two targets stand side by side", async () => {
    await openPicker(/on gpu-box/);
    await choose("several targets");
    await page.locator(".quick-input-title", { hasText: "which targets" }).waitFor();
    await choose("local");
    await page.keyboard.press("Enter");
    await editor.statusItem(/Rooflens on local, gpu-box$/).waitFor();
    await editor.clickBenchmark(0);
    await editor.lens(/^(gpu-box|local):.*roof/).nth(1).waitFor();
    assert.match(await (await editor.hover("product")).innerText(), /target\s+median[^]*gpu-box\s+[\d.]+\s[µm]s[^]*local\s+[\d.]+\s[µm]s/);
  });

  await step("a target is picked, and Profile says where the time went", async () => {
    await page.keyboard.press("Escape");
    await openPicker(/Rooflens on/);
    await choose("gpu-box");
    await editor.statusItem(/\(cpu\) on gpu-box/).waitFor();
    await editor.lens(/^Profile$/).click();
    await editor.lens(/Profile:.*aten::\w+\son\sgpu-box/).waitFor();
    await page.locator(".tab", { hasText: /product-.*\.pt\.trace\.json/ }).waitFor();
    assert.match(await (await editor.hover("product")).innerText(), /Profile by torch, of 10 calls on gpu-box[^]*aten::mm\s+10/);
  });

  await step("someone else's report opens from the explorer, onto its source", async () => {
    await page.keyboard.press("Escape");
    const entry = (name) => page.locator(".explorer-folders-view .monaco-list-row", { hasText: name });
    await entry("uncoalescedGlobalAccesses.cu").click();
    await page.keyboard.press("Control+G");
    await page.keyboard.type("55\n");
    await entry("theirs.ncu-rep").click({ button: "right" });
    await page.getByRole("menuitem", { name: "Analyze profile" }).click({ delay: 300 }); // a menu ignores its first moments
    await editor.lens(/89\.9\sµs\s×\s1\slaunch/).waitFor();
    await editor.palette("Focus Problems");
    assert.match(await page.locator(".markers-panel .monaco-list-row", { hasText: "uncoalesced global accesses" }).innerText(), /Ln 55,/);
    await page.locator(".markers-panel .monaco-list-row", { hasText: /Compute 30%, memory 88%/ }).waitFor();
  });

  await step("the status bar says when the host is down, and removing it goes back to this machine", async () => {
    sshd.close();
    await openPicker("Rooflens on gpu-box: cannot run");
    await choose("Edit or remove a target");
    await choose("Remove gpu-box");
    await page.getByRole("button", { name: "Remove", exact: true }).click();
    await editor.statusItem(/\(cpu\)$/).waitFor();
    assert.doesNotMatch(fs.readFileSync(path.join(editor.home, "state/targets.toml"), "utf8"), /gpu-box/);
  });
});
