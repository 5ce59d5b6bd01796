/** Has a server that crashed started again, unless it keeps crashing. */

import { CloseAction, type CloseHandlerResult, ErrorAction, type ErrorHandler, type ErrorHandlerResult } from "vscode-languageclient/node";

const MOST_RESTARTS = 3;
const MINUTES = 3;

export class Crashes implements ErrorHandler {
  private times: number[] = [];

  constructor(private readonly giveUp: (message: string) => void) {}

  /** A broken connection closes next. */
  error(): ErrorHandlerResult {
    return { action: ErrorAction.Continue, handled: true };
  }

  closed(): CloseHandlerResult {
    const now = Date.now();
    this.times = [...this.times.filter((time) => now - time < MINUTES * 60_000), now];
    if (this.times.length <= MOST_RESTARTS) {
      return { action: CloseAction.Restart, message: "The language server crashed, and is being restarted.", handled: true };
    }
    const message = `The Rooflens language server crashed ${this.times.length} times in ${MINUTES} minutes, and stays off. See the log for why, then restart it.`;
    this.giveUp(message);
    return { action: CloseAction.DoNotRestart, message, handled: true };
  }
}
