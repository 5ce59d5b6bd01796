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
const LOADING_MILLISECONDS = 500;

let loaded: Promise<void> | undefined;

/** VS Code loads extensions' walkthroughs only at the first command about any, and would show its own meanwhile. */
async function load(walkthrough: string): Promise<void> {
  // There is no such step, so this fails and changes nothing.
  await Promise.allSettled([vscode.commands.executeCommand("welcome.markStepIncomplete", `${walkthrough}#none`)]);
  await setTimeout(LOADING_MILLISECONDS);
}

export async function openWalkthrough(context: vscode.ExtensionContext): Promise<void> {
  const walkthrough = `${context.extension.id}#start`;
  await (loaded ??= load(walkthrough));
  await vscode.commands.executeCommand("workbench.action.openWalkthrough", walkthrough);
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
