/** A list whose entries each do something. */

import * as vscode from "vscode";

export interface Choice extends vscode.QuickPickItem {
  act?: () => unknown;
}

export async function choose(choices: Choice[] | Promise<Choice[]>, options: vscode.QuickPickOptions): Promise<void> {
  await (await vscode.window.showQuickPick(choices, options))?.act?.();
}
