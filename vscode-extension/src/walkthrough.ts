/** The walkthrough and its example, from opening them to a first result. */

import { existsSync } from "node:fs";
import { copyFile, mkdir } from "node:fs/promises";
import * as path from "node:path";
import { setTimeout } from "node:timers/promises";
import * as vscode from "vscode";
import type { ResultsPanel } from "./panel";
import type { Server } from "./server";
import { markDone } from "./steps";

const EXAMPLE = "first_kernel.py";
const LOADING_MILLISECONDS = 1000;

/** VS Code only starts to load extensions' walkthroughs when one is first opened, and shows its own page meanwhile. */
export async function openWalkthrough(context: vscode.ExtensionContext): Promise<void> {
  const open = () => vscode.commands.executeCommand("workbench.action.openWalkthrough", `${context.extension.id}#start`);
  await open();
  await setTimeout(LOADING_MILLISECONDS);
  const tab = vscode.window.tabGroups.activeTabGroup.activeTab;
  if (tab && !tab.input && tab.label.startsWith("Walkthrough") && !tab.label.includes("Rooflens")) {
    await vscode.window.tabGroups.close(tab);
    await open();
  }
}

export function isExample(context: vscode.ExtensionContext, file: vscode.Uri): boolean {
  return file.fsPath === path.join(context.globalStorageUri.fsPath, EXAMPLE);
}

/** A copy in the extension's storage: the user may edit it, and their workspace gains no file. */
export async function openExample(context: vscode.ExtensionContext): Promise<string> {
  const copy = path.join(context.globalStorageUri.fsPath, EXAMPLE);
  if (!existsSync(copy)) {
    await mkdir(path.dirname(copy), { recursive: true });
    await copyFile(context.asAbsolutePath(`media/${EXAMPLE}`), copy);
  }
  const editor = await vscode.window.showTextDocument(vscode.Uri.file(copy), { viewColumn: vscode.ViewColumn.One, preview: false });
  markDone("hasKernel");
  return editor.document.uri.toString();
}

export async function benchExample(context: vscode.ExtensionContext, server: Server, panel: ResultsPanel): Promise<void> {
  const uri = await openExample(context);
  const report = await server.execute<{ results: unknown[] }>("rooflens.bench", { uri });
  if (report?.results.length) {
    await panel.show({ uri });
  }
}
