/** Pages that the server renders once, each in a tab of its own: traces, hardware and profiles. */

import * as vscode from "vscode";

export const PAGE_OPTIONS = { enableScripts: true, enableForms: false, localResourceRoots: [] };
const VIEW_TYPE = "rooflens.view";

export interface View {
  id: string;
  title: string;
  html: string;
}

/** What page.js posts: a line to open, an op to extract, or a button's action and its subject. */
export interface Click {
  open?: string;
  line?: number;
  extract?: number;
  action?: string;
  uri?: string;
  kernel?: string;
  target?: string;
  file?: string;
}

/** Where to open source so that the page stays in sight. */
export function otherColumn(panel: vscode.WebviewPanel): vscode.ViewColumn {
  return panel.viewColumn === vscode.ViewColumn.One ? vscode.ViewColumn.Beside : vscode.ViewColumn.One;
}

export class Views implements vscode.Disposable {
  private readonly panels = new Map<string, vscode.WebviewPanel>();

  /** Beside the code, or with `inFront` in its place. A view replaces only an open one with its id. */
  show({ id, title, html }: View, inFront = false, onClick?: (click: Click, panel: vscode.WebviewPanel) => unknown): void {
    const open = this.panels.get(id);
    const place = { viewColumn: inFront ? vscode.ViewColumn.Active : vscode.ViewColumn.Two, preserveFocus: !inFront };
    const panel = open ?? vscode.window.createWebviewPanel(VIEW_TYPE, title, place, { ...PAGE_OPTIONS, enableFindWidget: true });
    panel.webview.html = html;
    if (open) {
      panel.reveal(undefined, place.preserveFocus);
    } else {
      this.panels.set(id, panel);
      panel.onDidDispose(() => this.panels.delete(id));
      panel.webview.onDidReceiveMessage((click: Click) => onClick?.(click, panel));
    }
  }

  dispose(): void {
    for (const panel of this.panels.values()) {
      panel.dispose();
    }
  }
}
