/** Adds, edits and removes the targets in the user's targets.toml. */

import * as fs from "node:fs/promises";
import * as path from "node:path";
import * as vscode from "vscode";
import type { Server } from "./server";
import { plain, shellWord } from "./text";

export const TARGETS = "rooflens.targets";
export const LOCAL = "local";

const SETTINGS = {
  python: ["Interpreter", "Its path there. It needs torch, and nothing else"],
  host: ["Host", "An alias from the ssh config, or user@host"],
  setup: ["Setup", "A shell line to run first, such as: module load cuda. Empty for none"],
  launcher: ["Launcher", "A command that starts the worker, such as: srun --gres=gpu:1. Empty for none"],
} as const;

interface Target {
  name: string;
  host: string | null;
  python: string | null;
  setup: string | null;
  launcher: string[];
  error: string | null;
}

/** The answer of `rooflens.targets`. */
export interface Listing {
  file: string | null;
  targets: Target[];
  ssh_hosts: string[];
  removed: string | null;
  error: string | null;
}

export class TargetEditor {
  constructor(private readonly server: Server) {}

  /** Returns the new target's name. */
  async add(listing: Listing): Promise<string | undefined> {
    const items = [...listing.ssh_hosts.map((host) => ({ label: plain(host), host })), { label: "Another host…", host: "" }];
    const picked = await vscode.window.showQuickPick(items, { title: "Add which host?" });
    const host = picked && (picked.host || (await vscode.window.showInputBox({ title: "Add a host", prompt: "user@host or user@host:port" })));
    const python = host && (await vscode.window.showInputBox({ title: `The interpreter on ${host}`, prompt: SETTINGS.python[1], value: "python3", ignoreFocusOut: true }));
    if (!host || !python) {
      return undefined;
    }
    const name = host.replace(/^.*@/, "").replace(/[^\w.-]+/g, "-");
    const added = await this.server.execute<Listing>(TARGETS, { action: "add", name, host, python });
    return added && !added.error ? name : undefined;
  }

  /** `chosen` are listed first. */
  async edit(chosen: string[]): Promise<Listing | undefined> {
    const listing = await this.server.execute<Listing>(TARGETS, { action: "list" });
    const target = listing && (await this.pickOne(listing, chosen));
    if (!listing || !target) {
      return undefined;
    }
    const values = { ...target, launcher: target.launcher.map(shellWord).join(" ") };
    const keys = Object.keys(SETTINGS) as (keyof typeof SETTINGS)[];
    // An input box would join the lines of a value that has several.
    const change = (key: keyof typeof SETTINGS) => (values[key]?.includes("\n") ? this.openFile(listing) : this.change(target.name, key, values[key] ?? ""));
    const items = [
      ...keys.map((key) => ({ label: SETTINGS[key][0], description: plain(values[key] ?? ""), act: () => change(key) })),
      { label: "$(go-to-file) Open targets.toml", description: plain(listing.file ?? ""), act: () => this.openFile(listing) },
      { label: `$(trash) Remove ${plain(target.name)}`, description: "its results are kept", act: () => this.remove(target.name) },
    ];
    return (await vscode.window.showQuickPick(items, { title: `Edit ${plain(target.name)}`, placeHolder: target.error ?? undefined }))?.act();
  }

  async openFile({ file }: Listing): Promise<undefined> {
    if (file) {
      await fs.mkdir(path.dirname(file), { recursive: true });
      await fs.appendFile(file, "", { mode: 0o600 });
      await vscode.window.showTextDocument(vscode.Uri.file(file));
    }
  }

  private async pickOne(listing: Listing, chosen: string[]): Promise<Target | undefined> {
    const targets = listing.targets.filter(({ name }) => name !== LOCAL).sort((a, b) => Number(chosen.includes(b.name)) - Number(chosen.includes(a.name)));
    if (targets.length < 2) {
      return targets[0] ?? this.openFile(listing);
    }
    const items = targets.map((target) => ({ label: plain(target.name), description: plain(target.host ?? ""), target }));
    return (await vscode.window.showQuickPick(items, { title: "Edit which target?" }))?.target;
  }

  private async change(name: string, key: keyof typeof SETTINGS, value: string): Promise<Listing | undefined> {
    const [title, prompt] = SETTINGS[key];
    const given = await vscode.window.showInputBox({ title: `${title} of ${plain(name)}`, prompt, value, ignoreFocusOut: true });
    return given === undefined || given === value ? undefined : this.server.execute<Listing>(TARGETS, { action: "edit", name, [key]: given.trim() });
  }

  private async remove(name: string): Promise<Listing | undefined> {
    const isSure = await vscode.window.showWarningMessage(`Remove ${name} from targets.toml?`, { modal: true }, "Remove");
    return isSure ? this.server.execute<Listing>(TARGETS, { action: "remove", name }) : undefined;
  }
}
