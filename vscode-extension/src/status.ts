/** The status bar item: the target and device that the active file's kernels would run on. */

import * as vscode from "vscode";
import { plain } from "./text";
import { markDone } from "./steps";

/** The `rooflens/status` notification. */
export interface Status {
  uri: string;
  state: "starting" | "ready" | "idle" | "error";
  python: string | null;
  device: { id: string; name: string; torch: string } | null;
  message: string | null;
  targets: string[];
}

export class StatusItem implements vscode.Disposable {
  private readonly item = vscode.window.createStatusBarItem("rooflens.status", vscode.StatusBarAlignment.Right, 100);
  private readonly byFile = new Map<string, Status>();
  private shown: Status | undefined;
  private readonly listener = vscode.window.onDidChangeActiveTextEditor((editor) => {
    const known = editor && this.byFile.get(editor.document.uri.toString());
    if (known) {
      this.render(known);
    }
  });

  constructor() {
    this.item.name = "Rooflens";
    this.item.command = "rooflens.pickTarget";
  }

  /** What stands in the way of a run, if anything. */
  get problem(): string | undefined {
    return this.shown?.message ?? undefined;
  }

  update(status: Status): void {
    this.byFile.set(status.uri, status);
    if (status.device) {
      markDone("hasDevice");
    }
    const active = vscode.window.activeTextEditor?.document.uri.toString() ?? "";
    this.render(this.byFile.get(active) ?? status);
  }

  fail(message: string): void {
    this.byFile.clear();
    this.render({ uri: "", state: "error", python: null, device: null, message, targets: [] });
  }

  reset(): void {
    this.byFile.clear();
    this.shown = undefined;
    this.item.hide();
  }

  dispose(): void {
    this.listener.dispose();
    this.item.dispose();
  }

  private render(status: Status): void {
    const { state, python, device, message, targets } = (this.shown = status);
    const names = plain(targets.join(", "));
    const where = names && names !== "local" ? ` on ${names}` : "";
    if (device && state === "ready" && targets.length === 1) {
      this.item.text = `$(dashboard) ${plain(device.name)} (${device.id})${where}`;
      this.item.tooltip = `Rooflens runs kernels in ${python}${where}, with torch ${device.torch}. Click to choose.`;
    } else {
      const said = { starting: ": starting", idle: ": not connected", error: ": cannot run", ready: "" }[state];
      this.item.text = `$(${state === "error" ? "warning" : "dashboard"}) Rooflens${where}${said}`;
      this.item.tooltip = message ?? (state === "starting" ? `Importing torch in ${python}` : `${state === "idle" ? "The next run connects. " : ""}Click to choose where kernels run.`);
    }
    this.item.backgroundColor = state === "error" ? new vscode.ThemeColor("statusBarItem.warningBackground") : undefined;
    this.item.show();
  }
}
