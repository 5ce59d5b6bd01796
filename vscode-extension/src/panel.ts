/** The results panel: shows the page that the server renders, and relays clicks on it. */

import * as vscode from "vscode";
import { DIFF_COMMAND } from "./diff";
import { Refresher } from "./refresher";
import { PROFILE_COMMAND, REPORT_COMMAND, type Server } from "./server";
import { type Click, otherColumn, PAGE_OPTIONS } from "./views";

const VIEW_TYPE = "rooflens.results";
const SERIES_MILLISECONDS = 10_000;

/** The answer of `rooflens.report`. */
interface Page {
  html: string | null;
  error: string | null;
}

export async function revealLine(uri: string, line: number, viewColumn?: vscode.ViewColumn): Promise<void> {
  const file = vscode.Uri.parse(uri);
  if (file.scheme === "file") {
    const visible = vscode.window.visibleTextEditors.find((editor) => editor.document.uri.fsPath === file.fsPath);
    await vscode.window.showTextDocument(file, { selection: new vscode.Range(line, 0, line, 0), viewColumn: visible?.viewColumn ?? viewColumn });
  }
}

export class ResultsPanel implements vscode.Disposable {
  private panel: vscode.WebviewPanel | undefined;
  private subject: object = {};
  private readonly refresher = new Refresher(() => this.load());
  private readonly listeners: vscode.Disposable;

  constructor(private readonly server: Server) {
    this.listeners = vscode.Disposable.from(
      server.onDidChangeResults(() => (server.jobs.isInSeries ? this.refresher.within(SERIES_MILLISECONDS) : this.refresher.soon())),
      server.jobs.onDidChange(() => (server.jobs.all.length ? undefined : this.refresher.soon())),
      vscode.window.registerWebviewPanelSerializer(VIEW_TYPE, {
        deserializeWebviewPanel: (panel) => {
          this.adopt(panel);
          return this.refresher.now();
        },
      }),
    );
  }

  /** `subject` is a file or a kernel, as `rooflens.report` takes them. By default, the workspace. */
  show(subject: object = {}): Promise<void> {
    this.subject = subject;
    if (this.panel) {
      this.panel.reveal(undefined, true);
    } else {
      const beside = { viewColumn: vscode.ViewColumn.Beside, preserveFocus: true };
      this.adopt(vscode.window.createWebviewPanel(VIEW_TYPE, "Rooflens Results", beside, { enableFindWidget: true }));
    }
    return this.refresher.now();
  }

  dispose(): void {
    this.listeners.dispose();
    this.refresher.dispose();
  }

  private adopt(panel: vscode.WebviewPanel): void {
    this.panel = panel;
    panel.webview.options = PAGE_OPTIONS;
    panel.onDidDispose(() => (this.panel = undefined));
    panel.onDidChangeViewState(() => this.refresher.soon());
    panel.webview.onDidReceiveMessage((click: Click) => this.follow(click, panel));
  }

  private follow({ open, line, action, uri, kernel, target, file }: Click, panel: vscode.WebviewPanel): Promise<unknown> | undefined {
    switch (action) {
      case "all":
        return this.show();
      case "show":
        return this.show({ uri, kernel });
      case "bench":
        return this.server.execute("rooflens.bench", { uri, kernel, target });
      case "accept":
        return this.server.execute("rooflens.baseline", { uri, kernel, target, action });
      case "diff":
        return this.server.execute(DIFF_COMMAND, { uri, kernel });
      case "profile":
        return this.server.execute(PROFILE_COMMAND, { action: "show", file });
      default:
        return open ? revealLine(open, line ?? 0, otherColumn(panel)) : undefined;
    }
  }

  private async load(): Promise<void> {
    if (!this.panel?.visible) {
      return;
    }
    const page = await this.server.ask<Page>(REPORT_COMMAND, { ...this.subject, show: false });
    if (page?.error && Object.keys(this.subject).length) {
      this.subject = {}; // its file or kernel is gone
      await this.load();
    } else if (this.panel) {
      // Old figures must not stay up when nothing can say that they have gone stale.
      this.panel.webview.html = page?.html ?? UNAVAILABLE;
    }
  }
}

const UNAVAILABLE = `<!DOCTYPE html><meta http-equiv="Content-Security-Policy" content="default-src 'none'">
<p>The Rooflens language server did not answer. Run <b>Rooflens: Show Log</b> to see why, then <b>Rooflens: Restart</b>.</p>`;
