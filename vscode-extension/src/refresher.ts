/** Runs one refresh at a time, and makes one of a burst of changes. */

import type * as vscode from "vscode";

const PAUSE_MILLISECONDS = 400;

export class Refresher implements vscode.Disposable {
  private timer: NodeJS.Timeout | undefined;
  private last = Promise.resolve();
  private isQueued = false;

  constructor(private readonly refresh: () => Promise<void>) {}

  soon(): void {
    clearTimeout(this.timer);
    this.timer = setTimeout(() => void this.now(), PAUSE_MILLISECONDS);
  }

  /** Unlike `soon`, further calls do not put it off. */
  within(milliseconds: number): void {
    this.timer ??= setTimeout(() => void this.now(), milliseconds);
  }

  now(): Promise<void> {
    clearTimeout(this.timer);
    this.timer = undefined;
    const run = () => {
      this.isQueued = false;
      return this.refresh();
    };
    if (!this.isQueued) {
      this.isQueued = true;
      this.last = this.last.then(run, run);
    }
    return this.last;
  }

  dispose(): void {
    clearTimeout(this.timer);
  }
}
