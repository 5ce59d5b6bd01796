/** Which Python runs a file's kernels. */

import { homedir } from "node:os";
import * as path from "node:path";
import { PVSC_EXTENSION_ID, PythonExtension } from "@vscode/python-extension";
import * as vscode from "vscode";

export class Interpreters {
  private constructor(private readonly python: PythonExtension | undefined) {}

  /** The Python extension is optional: without it there is only the setting. */
  static async create(log: vscode.LogOutputChannel): Promise<Interpreters> {
    try {
      const installed = vscode.extensions.getExtension(PVSC_EXTENSION_ID);
      return new Interpreters(installed && (await PythonExtension.api()));
    } catch (error) {
      log.warn(`The Python extension did not start: ${String(error)}`);
      return new Interpreters(undefined);
    }
  }

  async forResource(resource: vscode.Uri | undefined): Promise<string | undefined> {
    const setting = vscode.workspace.getConfiguration("rooflens", resource).get<string>("python");
    if (setting || !this.python) {
      return setting || undefined;
    }
    const selected = this.python.environments.getActiveEnvironmentPath(resource);
    // The selection may be an environment's folder rather than its executable.
    const resolved = await this.python.environments.resolveEnvironment(selected);
    return resolved?.executable.uri?.fsPath;
  }

  /** As a program that can be started from any folder. A file outside the workspace goes by its first folder. */
  async program(file: vscode.Uri): Promise<string | undefined> {
    const folder = (vscode.workspace.getWorkspaceFolder(file) ?? vscode.workspace.workspaceFolders?.[0])?.uri.fsPath ?? path.dirname(file.fsPath);
    const python = (await this.forResource(file))?.replace("${workspaceFolder}", () => folder).replace(/^~(?=\/)/, homedir);
    return python?.includes("/") ? path.resolve(folder, python) : python;
  }

  /** Those that the Python extension has found. */
  known(): string[] {
    return (this.python?.environments.known ?? []).flatMap(({ executable }) => executable.uri?.fsPath ?? []);
  }

  onDidChange(listener: () => void): vscode.Disposable {
    return this.python?.environments.onDidChangeActiveEnvironmentPath(listener) ?? vscode.Disposable.from();
  }
}
