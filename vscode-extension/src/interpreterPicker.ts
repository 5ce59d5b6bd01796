/** Lists the interpreters that have torch, and sets the one that the user picks. */

import { homedir } from "node:os";
import * as path from "node:path";
import * as vscode from "vscode";
import { type Choice, choose } from "./choices";
import { type Environment, findWithTorch, probe } from "./environments";
import type { Interpreters } from "./interpreter";
import type { Server } from "./server";
import { plain } from "./text";
import { markDone } from "./steps";

const CONFIRMATION_MILLISECONDS = 8000;

export class InterpreterPicker {
  constructor(
    private readonly interpreters: Interpreters,
    private readonly server: Server,
    private readonly home: string,
  ) {}

  async pick(): Promise<void> {
    const options = { title: "Which interpreter should run kernels?", placeHolder: "Those that have torch", matchOnDetail: true, ignoreFocusOut: true };
    await choose(this.choices(), options);
  }

  private async choices(): Promise<Choice[]> {
    const folders = vscode.workspace.workspaceFolders?.map((folder) => folder.uri.fsPath) ?? [];
    const current = await this.interpreters.program(this.folder()?.uri ?? vscode.Uri.file(this.home));
    const { found, tried } = await findWithTorch([current ?? [], ...this.interpreters.known()].flat(), folders, this.home);
    const choices: Choice[] = found
      .sort((a, b) => Number(!a.gpu) - Number(!b.gpu))
      .map((each) => ({
        label: plain(`torch ${each.torch}`),
        description: plain([each.gpu ?? "CPU build", each.triton ? "Triton" : [], `Python ${each.python}`, each.program === current ? "in use" : []].flat().join(" · ")),
        detail: plain(this.shortened(each.program)),
        act: () => this.use(each),
      }));
    const none = `None of the ${tried} found has torch`;
    return [
      ...choices,
      { label: found.length ? "" : none, kind: vscode.QuickPickItemKind.Separator },
      ...(found.length ? [] : [{ label: "$(terminal) Install torch…", detail: "Types the commands into a terminal, for a new .venv", act: () => this.offerInstall() }]),
      { label: "$(edit) Enter a path…", alwaysShow: true, act: () => this.enter() },
      { label: "$(remote) Run on another machine…", description: "over SSH", act: () => vscode.commands.executeCommand("rooflens.pickTarget") },
    ];
  }

  private async enter(): Promise<void> {
    const title = "An interpreter that has torch";
    let given = await vscode.window.showInputBox({ title, prompt: "Its program, or its environment's folder", ignoreFocusOut: true });
    while (given) {
      const full = path.resolve(this.folder()?.uri.fsPath ?? homedir(), given.trim().replace(/^~(?=\/)/, homedir));
      const found = (await probe(full, this.home)) ?? (await probe(path.join(full, "bin/python"), this.home));
      if (found) {
        return this.use(found);
      }
      given = await vscode.window.showInputBox({ title, prompt: "That is no Python 3.9 or later with torch. Give another", value: given, ignoreFocusOut: true });
    }
  }

  private offerInstall(): void {
    const terminal = vscode.window.createTerminal("Install torch");
    terminal.show();
    terminal.sendText("python3 -m venv .venv && .venv/bin/python -m pip install torch", false);
    void vscode.window.showInformationMessage("Run the command in the terminal, then look again.", "Look Again").then((again) => again && this.pick());
  }

  /** A project's own environment is set for that project, and any other for this machine. */
  private async use({ program }: Environment): Promise<void> {
    const folder = this.folder();
    const settings = vscode.workspace.getConfiguration("rooflens", folder);
    const set = settings.inspect("python");
    const isInside = folder && program.startsWith(folder.uri.fsPath + path.sep);
    if (folder && (isInside || set?.workspaceFolderValue !== undefined || set?.workspaceValue !== undefined)) {
      await settings.update("python", isInside ? path.relative(folder.uri.fsPath, program) : program, vscode.ConfigurationTarget.WorkspaceFolder);
    } else {
      await settings.update("python", program, vscode.ConfigurationTarget.Global);
    }
    await this.server.reconfigure();
    const check = { action: "check", target: "local", device: "auto", show: false, uri: folder && vscode.Uri.joinPath(folder.uri, "_").toString() };
    const checked = await this.server.execute<{ error: string | null }>("rooflens.targets", check);
    if (checked && !checked.error) {
      markDone("hasDevice");
      vscode.window.setStatusBarMessage(`Rooflens runs kernels in ${plain(this.shortened(program))}`, CONFIRMATION_MILLISECONDS);
    }
  }

  private folder(): vscode.WorkspaceFolder | undefined {
    const file = vscode.window.activeTextEditor?.document.uri;
    return (file && vscode.workspace.getWorkspaceFolder(file)) ?? vscode.workspace.workspaceFolders?.[0];
  }

  private shortened(program: string): string {
    const relative = vscode.workspace.asRelativePath(program);
    return relative.startsWith(homedir() + path.sep) ? `~${relative.slice(homedir().length)}` : relative;
  }
}
