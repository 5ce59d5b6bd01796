/** What the server is running and what it has queued. */

import * as vscode from "vscode";

/** An entry of the notification `rooflens/jobs`. */
export interface Job {
  id: number;
  title: string;
  uri: string | null;
  kernel: string | null;
  targets: string[];
  state: "queued" | "running";
  stage: string | null;
}

export class Jobs implements vscode.Disposable {
  private jobs: Job[] = [];
  private readonly changed = new vscode.EventEmitter<void>();
  readonly onDidChange = this.changed.event;

  get all(): readonly Job[] {
    return this.jobs;
  }

  /** One benchmark follows another, and redrawing the panel after each would take the processor from the next. */
  get isInSeries(): boolean {
    return this.jobs.some(({ state, stage }) => state === "queued" && !stage);
  }

  update(jobs: Job[]): void {
    this.jobs = jobs;
    void vscode.commands.executeCommand("setContext", "rooflens.isBusy", jobs.length > 0);
    this.changed.fire();
  }

  dispose(): void {
    this.changed.dispose();
  }
}

export function describeJob({ title, kernel, targets, state, stage }: Job): string {
  const what = kernel && title !== "Benchmark" ? `${title}: ` : "";
  return `${what}${state}${targets.length ? ` on ${targets.join(", ")}` : ""}${stage ? ` · ${stage}` : ""}`;
}

export function countJobs(jobs: readonly Job[]): string {
  const counts = (["running", "queued"] as const).map((state) => [jobs.filter((job) => job.state === state).length, state] as const);
  return counts.flatMap(([count, state]) => (count ? `${count} ${state}` : [])).join(", ");
}
