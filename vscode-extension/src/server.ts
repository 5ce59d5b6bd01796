/** Starts, restarts and stops the language server. */

import { createInterface } from "node:readline";
import type { Readable } from "node:stream";
import * as vscode from "vscode";
import { DidChangeConfigurationNotification, LanguageClient, type LanguageClientOptions, MessageType, ShowMessageNotification, ShowMessageRequest, State } from "vscode-languageclient/node";
import { JOBS, ownCapabilities, SHOW_VIEW } from "./capabilities";
import { Crashes } from "./crashes";
import { BaselineDiff, DIFF_COMMAND, type Differences } from "./diff";
import type { Interpreters } from "./interpreter";
import { type Job, Jobs } from "./jobs";
import { locateServer } from "./locate";
import { askQuestion, showMessage } from "./messages";
import { PICK_PROBLEM, pickProblem } from "./problems";
import type { Status, StatusItem } from "./status";
import { markDone } from "./steps";
import type { View } from "./views";

export const REPORT_COMMAND = "rooflens.report";
export const ASSEMBLY_COMMAND = "rooflens.assembly";
export const PROFILE_COMMAND = "rooflens.profile";
export const CAPTURE_COMMAND = "rooflens.capture";
// Native sources are synchronised so that a kernel builds from their unsaved text.
const NATIVE = "cu,cuh,hip,c,cc,cpp,h,hpp,metal,ptx";
const HOVER_COMMANDS = ["rooflens.bench", "rooflens.baseline", DIFF_COMMAND, REPORT_COMMAND];
const PASSED_ON = ["target", "include", "device", "timeout", "threshold", "check", "benchOnSave", "arch"];
const NOT_FOUND =
  "Rooflens found no Python 3.10 or later to run its language server; the log says what it tried. " +
  "Install one, or name it with Rooflens: Choose Interpreter.";

/** The server's own log comes on standard error, and little of it is an error. */
function intoLog(input: Readable, log: vscode.LogOutputChannel): void {
  createInterface({ input }).on("line", (line) => log.info(line.replace(/^\d{4}-[\d-]+ [\d:,]+ /, "")));
}

/** A comparison has no view, and a caller that shows the answer itself wants none. */
function opensView({ action = "run", show = true, compare }: { action?: string; show?: boolean; compare?: string } = {}): boolean {
  return ["run", "analyze", "show"].includes(action) && show && !compare;
}

export class Server implements vscode.Disposable {
  private client: LanguageClient | undefined;
  private readonly diff = new BaselineDiff();
  private readonly changed = new vscode.EventEmitter<void>();
  /** Also when the server stops or starts. */
  readonly onDidChangeResults = this.changed.event;
  readonly jobs = new Jobs();
  private readonly views = new vscode.EventEmitter<View>();
  readonly onDidSendView = this.views.event;
  private whyOff = NOT_FOUND;
  private starting = Promise.resolve();

  constructor(
    private readonly interpreters: Interpreters,
    private readonly status: StatusItem,
    private readonly log: vscode.LogOutputChannel,
    private readonly extension: vscode.Extension<unknown>,
  ) {}

  /** Not the workspace: `python -m` would import from there ahead of the standard library. */
  private get cwd(): string {
    return this.extension.extensionPath;
  }

  /** Restarts that overlap run one after another. */
  restart(): Promise<void> {
    this.starting = this.starting.then(() => this.start());
    return this.starting;
  }

  /** A new interpreter replaces workers, not the server. */
  async reconfigure(): Promise<void> {
    await this.starting;
    if (this.client?.isRunning()) {
      await this.client.sendNotification(DidChangeConfigurationNotification.type, { settings: null });
    } else {
      await this.restart();
    }
  }

  async execute<Answer>(command: string, argument: object): Promise<Answer | undefined> {
    if (await this.isUp()) {
      return vscode.commands.executeCommand<Answer>(command, argument);
    }
    void this.complain();
    return undefined;
  }

  /** For what the user did not ask for, so a failure goes only to the log. */
  async ask<Answer>(command: string, argument: object): Promise<Answer | undefined> {
    try {
      return (await this.isUp()) ? await this.client?.sendRequest<Answer>("workspace/executeCommand", { command, arguments: [argument] }) : undefined;
    } catch (error) {
      this.log.warn(`${command}: ${String(error)}`);
      return undefined;
    }
  }

  async stop(): Promise<void> {
    const client = this.client;
    this.client = undefined;
    await client?.dispose(5000).catch((error: unknown) => this.log.warn(`Stopping the server: ${String(error)}`));
  }

  dispose(): void {
    this.diff.dispose();
    this.changed.dispose();
    this.jobs.dispose();
    this.views.dispose();
  }

  private async isUp(): Promise<boolean> {
    await this.starting;
    if (this.client?.state === State.Starting) {
      await this.client.start().catch(() => undefined); // after a crash; a failure is in the log
    }
    return this.client?.isRunning() ?? false;
  }

  private async complain(): Promise<void> {
    const choice = await vscode.window.showErrorMessage(this.whyOff, "Show Log", "Restart");
    if (choice === "Restart") {
      await this.restart();
    } else if (choice) {
      this.log.show();
    }
  }

  private async start(): Promise<void> {
    await this.stop();
    this.status.reset();
    this.whyOff = NOT_FOUND;
    try {
      const [command, ...args] = (await locateServer(this.interpreters, this.cwd, this.log)) ?? [];
      if (!command) {
        this.log.error(NOT_FOUND);
        this.status.fail(NOT_FOUND);
        if (vscode.workspace.textDocuments.some((document) => /rooflens|kernelmeter|ModelNew/.test(document.getText()))) {
          void showMessage({ type: MessageType.Error, message: NOT_FOUND }, this.extension);
        }
        return;
      }
      this.client = new LanguageClient("rooflens", "Rooflens", { command, args, options: { cwd: this.cwd } }, this.options());
      this.client.onNotification("rooflens/status", (status: Status) => this.status.update(status));
      this.client.onNotification("rooflens/changed", () => this.changed.fire());
      this.client.onNotification(JOBS, ({ jobs }: { jobs: Job[] }) => this.jobs.update(jobs));
      this.client.onNotification(ShowMessageNotification.type, (message) => void showMessage(message, this.extension));
      this.client.onRequest(ShowMessageRequest.type, askQuestion);
      this.client.registerFeature(ownCapabilities);
      this.client.onRequest(PICK_PROBLEM, pickProblem);
      this.client.onNotification(SHOW_VIEW, (view: View) => this.views.fire(view));
      this.client.onDidChangeState(({ newState }) => {
        if (newState === State.Starting) {
          this.status.reset();
        }
        this.jobs.update([]);
        this.changed.fire();
      });
      await this.client.start();
    } catch (error) {
      this.whyOff = `The language server did not start: ${String(error)}`;
      this.status.fail(this.whyOff);
    }
  }

  private options(): LanguageClientOptions {
    return {
      documentSelector: [
        { scheme: "file", language: "python" },
        { scheme: "file", pattern: `**/*.{${NATIVE}}` },
      ],
      outputChannel: this.log,
      markdown: { isTrusted: { enabledCommands: HOVER_COMMANDS } },
      stdioOptions: { stdout: intoLog, stderr: intoLog },
      errorHandler: new Crashes((message) => {
        this.whyOff = message;
        this.status.fail(message);
        void this.complain();
      }),
      middleware: {
        executeCommand: async (command, args: object[], next): Promise<unknown> => {
          if (command === REPORT_COMMAND) {
            return vscode.commands.executeCommand("rooflens.showNode", args[0]);
          }
          if (command === ASSEMBLY_COMMAND) {
            return vscode.commands.executeCommand("rooflens.showAssembly", args[0]);
          }
          if (command === CAPTURE_COMMAND) {
            return vscode.commands.executeCommand("rooflens.captureCalls", args[0]);
          }
          if (command === PROFILE_COMMAND && opensView(args[0])) {
            return vscode.commands.executeCommand("rooflens.showProfile", args[0]);
          }
          if (command === "rooflens.compile") {
            return Promise.resolve(next(command, args)).finally(() => this.changed.fire());
          }
          if (command === "rooflens.bench") {
            const report = (await next(command, args)) as { results: { status: string }[] } | undefined;
            this.changed.fire();
            if (report?.results.some(({ status }) => status === "ok" || status === "wrong")) {
              (["hasDevice", "hasKernel", "hasResult"] as const).forEach(markDone);
            }
            return report;
          }
          if (command !== DIFF_COMMAND) {
            return next(command, args);
          }
          const differences = (await next(command, [{ ...args[0], show: false }])) as Differences;
          await this.diff.show(differences);
          return differences;
        },
        provideCodeLenses: async (document, token, next) => {
          const lenses = await next(document, token);
          const wantsCapture = vscode.workspace.getConfiguration("rooflens", document).get("captureLens", true);
          return wantsCapture ? lenses : lenses?.filter((lens) => lens.command?.command !== CAPTURE_COMMAND);
        },
        window: {
          // Beside the code that it is about, and not in its place.
          showDocument: async ({ uri }) => {
            await vscode.window.showTextDocument(vscode.Uri.parse(uri), { viewColumn: vscode.ViewColumn.Two, preserveFocus: true });
            return { success: true };
          },
        },
        workspace: {
          configuration: ({ items }) =>
            Promise.all(
              items.map(async ({ scopeUri }) => {
                const resource = scopeUri ? vscode.Uri.parse(scopeUri) : undefined;
                const settings = vscode.workspace.getConfiguration("rooflens", resource);
                const python = await (resource ? this.interpreters.program(resource) : this.interpreters.forResource(undefined));
                return { python, ...Object.fromEntries(PASSED_ON.map((name) => [name, settings.get(name)])) };
              }),
            ),
        },
      },
    };
  }
}
