/** Offers to install the bundled package, so that files which import rooflens also run on their own. */

import { execFile } from "node:child_process";
import { readdir } from "node:fs/promises";
import * as path from "node:path";
import * as vscode from "vscode";
import type { Interpreters } from "./interpreter";
import { shellWord } from "./text";
import { isExample } from "./walkthrough";

const IMPORTS_ROOFLENS = /^[ \t]*(import[ \t]+([\w. \t]+,[ \t]*)*|from[ \t]+)rooflens\b/m;
const WHEEL = /^rooflens-.+-py3-none-any\.whl$/;
const ABSENT = 3;
const PROBE = `import importlib.util, sys; sys.exit(0 if importlib.util.find_spec("rooflens") else ${ABSENT})`;
const PROBE_MILLISECONDS = 30_000;
const ACCEPT = "Type the Command in a Terminal";

export class InstallOffer {
  private readonly probed = new Set<string>();

  constructor(
    private readonly interpreters: Interpreters,
    private readonly context: vscode.ExtensionContext,
  ) {}

  considerAll(): void {
    vscode.workspace.textDocuments.forEach((document) => void this.consider(document));
  }

  /** Once for each interpreter, whatever the answer. */
  async consider(document: vscode.TextDocument): Promise<void> {
    if (document.uri.scheme !== "file" || document.languageId !== "python" || !IMPORTS_ROOFLENS.test(document.getText())) {
      return;
    }
    if (isExample(this.context, document.uri)) {
      return; // a first run needs no question
    }
    const [wheel, python] = await Promise.all([this.wheel(), this.interpreters.program(document.uri)]);
    const offered = `offeredInstall:${python}`;
    // A terminal would take a control character in a path as a key, such as Enter.
    if (!wheel || !python || /\p{Cc}/u.test(python + wheel) || this.probed.has(python) || this.context.globalState.get(offered)) {
      return;
    }
    this.probed.add(python);
    if (!(await this.lacksPackage(python))) {
      return;
    }
    await this.context.globalState.update(offered, true);
    const message = "The selected interpreter cannot import rooflens. Benchmarks work without it, but this file will not run on its own. Install it there?";
    if ((await vscode.window.showInformationMessage(message, ACCEPT)) === ACCEPT) {
      const terminal = vscode.window.createTerminal("Install Rooflens");
      terminal.show();
      terminal.sendText(commandLine([python, "-m", "pip", "install", "--no-deps", wheel], vscode.env.shell), false);
    }
  }

  private async wheel(): Promise<string | undefined> {
    const folder = path.join(this.context.extensionPath, "bundled");
    const name = (await readdir(folder).catch(() => [])).find((each) => WHEEL.test(each));
    return name && path.join(folder, name);
  }

  /** An interpreter that does not start has another problem, which the status bar reports. */
  private lacksPackage(python: string): Promise<boolean> {
    const options = { cwd: this.context.extensionPath, timeout: PROBE_MILLISECONDS };
    return new Promise((resolve) => execFile(python, ["-c", PROBE], options, (error) => resolve(error?.code === ABSENT)));
  }
}

function commandLine(words: string[], shell: string): string {
  const join = (quote: (word: string) => string) => words.map((word) => (/^[\w./:-]+$/.test(word) ? word : quote(word))).join(" ");
  if (/(pwsh|powershell)(\.exe)?$/i.test(shell)) {
    return `& ${join((word) => `'${word.replace(/['‘’]/g, "$&$&")}'`)}`;
  }
  return /cmd\.exe$/i.test(shell) ? join((word) => `"${word}"`) : words.map(shellWord).join(" ");
}
