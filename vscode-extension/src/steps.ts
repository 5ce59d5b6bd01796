/** The walkthrough's steps tick when the thing is done, and not when their buttons are pressed. */

import * as vscode from "vscode";

export function markDone(context: "hasDevice" | "hasKernel" | "hasResult"): void {
  void vscode.commands.executeCommand("setContext", `rooflens.${context}`, true);
}
