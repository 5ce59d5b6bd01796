/** The view of the workspace's kernels, by file: their last results, and what is running or queued. */

import * as vscode from "vscode";
import { countJobs, describeJob, type Job } from "./jobs";
import { Refresher } from "./refresher";
import type { Server } from "./server";
import { plain } from "./text";

const VIEW = "rooflens.kernelList";
const FAULT = ["error", "testing.iconFailed"] as const;
const WARNING = ["warning", "list.warningForeground"] as const;
const ICONS = {
  correct: ["pass", "testing.iconPassed"],
  unchecked: ["circle-large-filled", "testing.iconUnset"],
  stale: ["history", "testing.iconUnset"],
  running: ["loading~spin", "icon.foreground"],
  queued: ["watch", "icon.foreground"],
  none: ["circle-large-outline", "testing.iconUnset"],
  slower: WARNING,
  hazard: WARNING,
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
  has_hazard: boolean;
  headline: string | null;
  brief: string | null;
}

/** A file, a kernel, or a job that is about no kernel. Its fields are what commands take as their argument. */
export interface Node {
  uri?: string;
  kernel?: string;
  id?: number;
  item: vscode.TreeItem;
  children: Node[];
}

export class KernelList implements vscode.TreeDataProvider<Node>, vscode.Disposable {
  private kernels: Kernel[] = [];
  private roots: Node[] = [];
  private readonly changed = new vscode.EventEmitter<Node | undefined>();
  readonly onDidChangeTreeData = this.changed.event;
  private readonly view = vscode.window.createTreeView<Node>(VIEW, { treeDataProvider: this });
  private readonly refresher = new Refresher(async () => (this.view.visible ? this.load() : undefined));
  private readonly listeners: vscode.Disposable[];

  constructor(private readonly server: Server) {
    this.listeners = [
      server.onDidChangeResults(() => this.refresher.soon()),
      server.jobs.onDidChange(() => this.draw()),
      this.view.onDidChangeVisibility(() => this.refresher.now()),
    ];
  }

  getChildren(parent?: Node): Node[] {
    return parent?.children ?? this.roots;
  }

  getTreeItem(node: Node): vscode.TreeItem {
    return node.item;
  }

  async load(rescan = false): Promise<void> {
    const answer = await this.server.ask<{ kernels: Kernel[]; warnings: string[] }>("rooflens.kernels", { rescan });
    this.kernels = answer?.kernels ?? [];
    this.view.message = answer ? answer.warnings[0] : "The language server is not running. Run Rooflens: Restart.";
    await vscode.commands.executeCommand("setContext", "rooflens.noKernels", answer?.kernels.length === 0);
    this.draw();
  }

  async runAll(): Promise<void> {
    await this.server.execute("rooflens.queue", {});
    await this.load();
    if (!this.kernels.length) {
      void vscode.window.showInformationMessage("This workspace has no kernels. Put @rooflens.benchmark(args=...) on a function.");
    }
  }

  /** VS Code gives no node to a button that is pressed just as rows are added or removed. */
  async run(node?: Node): Promise<void> {
    const items = this.kernels.map(({ uri, file, kernel }) => ({ label: plain(kernel), description: plain(file), uri, kernel }));
    const chosen = node ?? (await vscode.window.showQuickPick(items, { title: "Benchmark which kernel?" }));
    if (chosen) {
      await this.server.execute(chosen.kernel ? "rooflens.bench" : "rooflens.queue", { uri: chosen.uri, kernel: chosen.kernel });
    }
  }

  async stop(node?: Node): Promise<void> {
    if (node) {
      await this.server.execute("rooflens.cancel", { uri: node.uri, kernel: node.kernel, id: node.id });
    }
  }

  dispose(): void {
    vscode.Disposable.from(...this.listeners, this.refresher, this.view, this.changed).dispose();
  }

  /** Only the rows that have changed are redrawn, since VS Code forgets the nodes of all that it redraws. */
  private draw(): void {
    const jobs = this.server.jobs.all;
    const roots = this.nodes(jobs);
    const [before, after] = [flattened(this.roots), flattened(roots)];
    this.view.description = countJobs(jobs);
    this.view.badge = { value: jobs.length, tooltip: countJobs(jobs) };
    if (before.length !== after.length || after.some(({ item }, at) => item.id !== before[at]?.item.id)) {
      this.roots = roots;
      this.changed.fire(undefined);
      return;
    }
    before.forEach((node, at) => {
      const { item } = after[at] ?? node;
      if (JSON.stringify(item) !== JSON.stringify(node.item)) {
        node.item = item;
        this.changed.fire(node);
      }
    });
  }

  private nodes(jobs: readonly Job[]): Node[] {
    const files = new Map<string, Node>();
    const unlisted = new Set(jobs);
    for (const listed of this.kernels) {
      const own = jobs.filter(({ uri, kernel }) => kernel === listed.kernel && uri === listed.uri);
      own.forEach((job) => unlisted.delete(job));
      const file = files.get(listed.uri) ?? fileNode(listed);
      files.set(listed.uri, file);
      file.children.push(kernelNode(listed, own.find(({ state }) => state === "running") ?? own[0]));
    }
    return [...[...unlisted].map(jobNode), ...files.values()];
  }
}

function flattened(roots: Node[]): Node[] {
  return roots.flatMap((root) => [root, ...root.children]);
}

function icon(state: keyof typeof ICONS): vscode.ThemeIcon {
  const [name, colour] = ICONS[state];
  return new vscode.ThemeIcon(name, new vscode.ThemeColor(colour));
}

function fileNode({ uri, file }: Kernel): Node {
  const collapsibleState = vscode.TreeItemCollapsibleState.Expanded;
  const item = { id: uri, label: file, resourceUri: vscode.Uri.parse(uri), iconPath: vscode.ThemeIcon.File, collapsibleState, contextValue: "file" };
  return { uri, item, children: [] };
}

function kernelNode({ uri, kernel, line, state, has_hazard, headline, brief }: Kernel, job: Job | undefined): Node {
  const hasEnded = !job && (state === "running" || state === "queued"); // and the list has not yet been asked for again
  const last = hasEnded ? "none" : has_hazard && (state === "correct" || state === "unchecked") ? "hazard" : state;
  const item = {
    id: `${uri}::${kernel}`,
    label: kernel,
    description: job ? describeJob(job) : (brief ?? undefined),
    tooltip: job ? describeJob(job) : (headline ?? "Not yet benchmarked"),
    iconPath: icon(job?.state ?? last ?? "none"),
    contextValue: job ? "job" : "kernel",
    command: { title: "Go to Kernel", command: "rooflens.revealKernel", arguments: [uri, line] },
  };
  return { uri, kernel, item, children: [] };
}

function jobNode(job: Job): Node {
  const { id, kernel, title, state } = job;
  const description = describeJob(job);
  const item = { id: `job ${id} ${kernel}`, label: kernel ?? title, description, tooltip: `${kernel ?? title}: ${description}`, iconPath: icon(state), contextValue: "job" };
  return { id, kernel: kernel ?? undefined, item, children: [] };
}
