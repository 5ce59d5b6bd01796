/** A view for each profile, named for its report, and the prompts for a command to profile or capture. */

import { basename, dirname } from "node:path";
import * as vscode from "vscode";
import { revealLine } from "./panel";
import { CAPTURE_COMMAND, PROFILE_COMMAND, type Server } from "./server";
import { shellWord } from "./text";
import { type Click, otherColumn, type Views } from "./views";

/** The argument of `rooflens.profile` or `rooflens.capture`. */
export interface Request {
  action?: string;
  uri?: string;
  file?: string;
  function?: string;
  command?: unknown;
}

interface Answer {
  error: string | null;
  report?: string | null;
  operations?: unknown[];
  targets?: Answer[];
  html?: string | null;
  benchmark?: { file: string | null } | null;
}

export class ProfileViews {
  private readonly files = new Set<string>();

  constructor(
    private readonly server: Server,
    private readonly views: Views,
    private readonly memory: vscode.Memento,
  ) {}

  /** Runs, reads or shows a profile, and opens its view. */
  async open(request: Request): Promise<Answer | undefined> {
    const file = request.file?.startsWith("file:") ? vscode.Uri.parse(request.file).fsPath : request.file;
    if (request.action === "show" && file) {
      return this.show(file, false);
    }
    const answer = await this.server.ask<Answer>(PROFILE_COMMAND, { ...request, show: false });
    for (const each of answer?.targets ?? (answer ? [answer] : [])) {
      const report = each.report ?? file;
      if (report && !each.error) {
        // A model's ops need the whole width. A profile of kernels goes beside their code.
        const isOfModel = Boolean(each.operations?.length && (request.command ?? file));
        await this.show(report, isOfModel);
      }
    }
    return answer;
  }

  async profileCommand(tool?: string): Promise<void> {
    const uri = vscode.window.activeTextEditor?.document.uri;
    const command = await this.askCommand("Profile a program", uri, true);
    if (command) {
      await this.server.execute(PROFILE_COMMAND, { uri: uri?.scheme === "file" ? uri.toString() : undefined, command, tool });
    }
  }

  async capture(request: Request): Promise<Answer | undefined> {
    const uri = request.uri ? vscode.Uri.parse(request.uri) : undefined;
    const command = request.command ?? (await this.askCommand(`Capture the calls of ${request.function}`, uri, false));
    return command ? this.openBenchmark(CAPTURE_COMMAND, { ...request, command }, vscode.ViewColumn.Active) : undefined;
  }

  /** A command runs the files on disk, so they are saved first. */
  private async askCommand(title: string, uri: vscode.Uri | undefined, prefersFile: boolean): Promise<string | undefined> {
    const path = uri?.path.endsWith(".py") ? vscode.workspace.asRelativePath(uri, false) : undefined;
    const ofFile = path && `python ${shellWord(path)}`;
    const last = this.memory.get<string>("command");
    const value = prefersFile && path && !last?.includes(path) ? ofFile : (last ?? ofFile);
    const prompt = "The command to run, in the workspace's folder. Unsaved files are saved first";
    const command = await vscode.window.showInputBox({ title, prompt, value, placeHolder: "python train.py", ignoreFocusOut: true });
    if (command) {
      await this.memory.update("command", command);
      await vscode.workspace.saveAll();
    }
    return command;
  }

  private async show(file: string, inFront: boolean): Promise<Answer | undefined> {
    const page = await this.server.ask<Answer>(PROFILE_COMMAND, { action: "show", file, show: false });
    if (page?.html) {
      this.views.show({ id: file, title: this.title(file), html: page.html }, inFront, (click, panel) => this.follow(file, click, panel));
    }
    return page;
  }

  /** With its folder where another report has the same name. */
  private title(file: string): string {
    this.files.add(file);
    const isShared = [...this.files].some((other) => other !== file && basename(other) === basename(file));
    return isShared ? `${basename(dirname(file))}/${basename(file)}` : basename(file);
  }

  private async follow(file: string, { open, line, extract }: Click, panel: vscode.WebviewPanel): Promise<void> {
    if (extract) {
      await this.openBenchmark(PROFILE_COMMAND, { action: "extract", file, extract }, otherColumn(panel));
    } else if (open) {
      await revealLine(open, line ?? 0, otherColumn(panel));
    }
  }

  private async openBenchmark(command: string, request: object, column: vscode.ViewColumn): Promise<Answer | undefined> {
    const answer = await this.server.ask<Answer>(command, { ...request, show: false });
    if (answer?.benchmark?.file) {
      const document = await vscode.workspace.openTextDocument(answer.benchmark.file);
      const line = document.getText().split("\n").findIndex((text) => text.startsWith("@rooflens.benchmark"));
      await revealLine(document.uri.toString(), Math.max(line, 0), column);
    }
    return answer;
  }
}
