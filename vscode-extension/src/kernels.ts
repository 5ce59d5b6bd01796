/** The view of the workspace's kernels, by file, with their last results. */

import * as vscode from "vscode";
import { Refresher } from "./refresher";
import type { Server } from "./server";

const VIEW = "rooflens.kernelList";
const FAULT = ["error", "testing.iconFailed"] as const;
const ICONS = {
  correct: ["pass", "testing.iconPassed"],
  unchecked: ["circle-large-filled", "testing.iconUnset"],
  stale: ["history", "testing.iconUnset"],
  slower: ["warning", "list.warningForeground"],
  running: ["loading~spin", "icon.foreground"],
  none: ["circle-large-outline", "testing.iconUnset"],
  wrong: FAULT,
  error: FAULT,
  timeout: FAULT,
} as const;

/** An entry of the answer of `rooflens.kernels`. */
interface Kernel {
  uri: string;
  file: string;
  kernel: string;
  line: number;
  state: keyof typeof ICONS | null;
  headline: string | null;
  brief: string | null;
}

/** A file has no `kernel`. */
export type Node = Kernel | { uri: string; file: string; kernel?: undefined };

export class KernelList implements vscode.TreeDataProvider<Node>, vscode.Disposable {
  private kernels: Kernel[] = [];
  private readonly changed = new vscode.EventEmitter<void>();
  readonly onDidChangeTreeData = this.changed.event;
  private readonly view = vscode.window.createTreeView<Node>(VIEW, { treeDataProvider: this });
  private readonly refresher = new Refresher(async () => (this.view.visible ? this.load() : undefined));
  private readonly listeners: vscode.Disposable[];

  constructor(private readonly server: Server) {
    this.listeners = [server.onDidChangeResults(() => this.refresher.soon()), this.view.onDidChangeVisibility(() => this.refresher.now())];
  }

  getChildren(parent?: Node): Node[] {
    return parent ? this.kernels.filter(({ uri }) => uri === parent.uri) : this.files();
  }

  getTreeItem(node: Node): vscode.TreeItem {
    if (node.kernel === undefined) {
      const collapsibleState = vscode.TreeItemCollapsibleState.Expanded;
      const resourceUri = vscode.Uri.parse(node.uri);
      return { id: node.uri, label: node.file, resourceUri, iconPath: vscode.ThemeIcon.File, collapsibleState, contextValue: "file" };
    }
    const [icon, colour] = ICONS[node.state ?? "none"];
    return {
      id: `${node.uri}::${node.kernel}`,
      label: node.kernel,
      description: node.brief ?? undefined,
      tooltip: node.headline ?? "Not yet benchmarked",
      iconPath: new vscode.ThemeIcon(icon, new vscode.ThemeColor(colour)),
      contextValue: "kernel",
      command: { title: "Go to Kernel", command: "rooflens.revealKernel", arguments: [node.uri, node.line] },
    };
  }

  async load(rescan = false): Promise<void> {
    const answer = await this.server.ask<{ kernels: Kernel[]; warnings: string[] }>("rooflens.kernels", { rescan });
    this.kernels = answer?.kernels ?? [];
    this.view.message = answer ? answer.warnings[0] : "The language server is not running. Run Rooflens: Restart.";
    await vscode.commands.executeCommand("setContext", "rooflens.noKernels", answer?.kernels.length === 0);
    this.changed.fire();
  }

  /** One file after another, until the user cancels one. */
  async runAll(): Promise<void> {
    await this.load(true);
    if (!this.kernels.length) {
      void vscode.window.showInformationMessage("This workspace has no kernels. Put @rooflens.benchmark(args=...) on a function.");
    }
    await this.server.holdingChanges(async () => {
      for (const { uri } of this.files()) {
        const report = await this.server.execute<{ cancelled: boolean }>("rooflens.bench", { uri });
        if (!report || report.cancelled) {
          return;
        }
        await this.load();
      }
    });
  }

  dispose(): void {
    vscode.Disposable.from(...this.listeners, this.refresher, this.view, this.changed).dispose();
  }

  private files(): Node[] {
    return [...new Map(this.kernels.map(({ uri, file }) => [uri, { uri, file }])).values()];
  }
}
