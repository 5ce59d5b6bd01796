/** The status bar's choice of target and device. */

import * as vscode from "vscode";
import { type Choice, choose } from "./choices";
import type { Server } from "./server";
import type { StatusItem } from "./status";
import { type Listing, LOCAL, TargetEditor, TARGETS } from "./targetEditor";
import { plain } from "./text";

/** The answer of a check. */
interface Check {
  devices: { id: string; name: string }[];
  error: string | null;
}

export class TargetPicker {
  private readonly editor: TargetEditor;

  constructor(
    private readonly server: Server,
    private readonly status: StatusItem,
  ) {
    this.editor = new TargetEditor(server);
  }

  async pick(): Promise<void> {
    // Or the focus would return to the status bar, whose tooltip then covers the question about a host's key.
    await vscode.commands.executeCommand("workbench.action.focusActiveEditorGroup");
    const listing = await this.server.execute<Listing>(TARGETS, { action: "list" });
    const chosen = this.chosen();
    const targets = listing?.targets ?? [];
    const choices: Choice[] = targets.map(({ name, host, launcher, error }) => ({
      label: plain(name),
      description: plain([host ?? "this machine", ...launcher, chosen.includes(name) ? "· chosen" : ""].join(" ")),
      detail: error ? plain(error) : undefined,
      act: () => this.use(name, launcher.length > 0),
    }));
    choices.push({ label: "", kind: vscode.QuickPickItemKind.Separator });
    choices.push({ label: "$(search) Choose the interpreter…", description: "on this machine", act: () => vscode.commands.executeCommand("rooflens.pickInterpreter") });
    if (listing?.file) {
      choices.push(
        { label: "$(circuit-board) Choose the device…", act: () => this.pickDevice(true) },
        { label: "$(split-horizontal) Run on several targets at once…", act: () => this.pickSeveral(listing, chosen) },
        { label: "$(add) Add a host…", description: "from the ssh config", act: () => this.add(listing) },
        ...(targets.length > 1 ? [{ label: "$(edit) Edit or remove a target…", act: () => this.edit() }] : []),
        { label: "$(go-to-file) Open targets.toml", description: plain(listing.file), act: () => this.editor.openFile(listing) },
        { label: "$(checklist) Check what works there", act: () => this.check() },
      );
    }
    choices.push({ label: "$(output) Show the log", act: () => vscode.commands.executeCommand("rooflens.showLog") });
    await choose(choices, { title: "Where should kernels run?", placeHolder: this.status.problem });
  }

  async edit(): Promise<void> {
    const done = await this.editor.edit(this.chosen());
    if (done?.removed && this.chosen().includes(done.removed)) {
      const others = this.chosen().filter((name) => name !== done.removed);
      await this.set("device", undefined);
      await this.set("target", others.length ? others : undefined);
    }
    await this.server.reconfigure();
  }

  check(): Promise<unknown> {
    return this.server.execute(TARGETS, { action: "check", uri: this.uri() });
  }

  /** Asking a cluster for its devices would wait in the queue, so that is left to the user. */
  private async use(name: string, hasLauncher: boolean): Promise<void> {
    await this.set("device", undefined);
    await this.set("target", name);
    if (!hasLauncher) {
      await this.pickDevice(false);
    }
  }

  private async pickDevice(evenOfOne: boolean): Promise<void> {
    const [target] = this.chosen();
    const found = await this.server.execute<Check>(TARGETS, { action: "check", target, device: "auto", show: false, uri: this.uri() });
    await this.server.reconfigure(); // a host that has just been trusted can now be warmed
    const devices = found?.devices ?? [];
    if (devices.length > (evenOfOne ? 0 : 2)) {
      const items = [{ label: "The best one present", id: undefined }, ...devices.map(({ id, name }) => ({ label: id, description: plain(name), id }))];
      const device = await vscode.window.showQuickPick(items, { title: `Which device on ${target ?? LOCAL}?` });
      if (device) {
        await this.set("device", device.id);
      }
    }
  }

  private async pickSeveral(listing: Listing, chosen: string[]): Promise<void> {
    const items = listing.targets.map(({ name }) => ({ label: plain(name), name, picked: chosen.includes(name) }));
    const picked = await vscode.window.showQuickPick(items, { title: "Run on which targets?", canPickMany: true });
    if (picked?.length) {
      await this.set("device", undefined);
      await this.set("target", picked.map(({ name }) => name));
    }
  }

  private async add(listing: Listing): Promise<void> {
    const name = await this.editor.add(listing);
    if (name) {
      await this.use(name, false);
    }
  }

  private chosen(): string[] {
    return [this.settings().get<string | string[]>("target") || []].flat();
  }

  private uri(): string | undefined {
    const uri = vscode.window.activeTextEditor?.document.uri;
    return uri?.scheme === "file" ? uri.toString() : undefined;
  }

  private settings(): vscode.WorkspaceConfiguration {
    return vscode.workspace.getConfiguration("rooflens", vscode.window.activeTextEditor?.document.uri);
  }

  /** In the user's own settings, unless the workspace has a say: targets' names mean nothing to a teammate. */
  private async set(name: string, value: unknown): Promise<void> {
    const { Global, Workspace, WorkspaceFolder } = vscode.ConfigurationTarget;
    const known = this.settings().inspect(name);
    const where = known?.workspaceFolderValue !== undefined ? WorkspaceFolder : known?.workspaceValue !== undefined ? Workspace : Global;
    await this.settings().update(name, value, where);
  }
}
