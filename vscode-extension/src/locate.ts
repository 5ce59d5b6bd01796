/** Finds the language server, in a fixed order, and logs what it tried. */

import { execFile } from "node:child_process";
import { createHash } from "node:crypto";
import * as fs from "node:fs";
import * as path from "node:path";
import { promisify } from "node:util";
import * as vscode from "vscode";
import type { Interpreters } from "./interpreter";

const PROBE_MILLISECONDS = 30_000;
const FETCH_MILLISECONDS = 300_000;
const FETCH = "Download them";
// The package may be there for its decorator alone, without the server's libraries.
const IS_INSTALLED =
  "import importlib.util as u, sys; " +
  "missing = [n for n in ('rooflens', 'pygls', 'pydantic', 'typer', 'rich', 'platformdirs', 'asyncssh', 'tomlkit') if not u.find_spec(n)]; " +
  "sys.exit('It has no ' + ', '.join(missing) if missing else 0)";

type Command = [string, ...string[]];
const run = promisify(execFile);

/** `home` is the extension's own folder. */
export async function locateServer(interpreters: Interpreters, home: string, log: vscode.LogOutputChannel): Promise<string[] | undefined> {
  const configured = vscode.workspace.getConfiguration("rooflens").get<string[]>("serverCommand");
  if (configured?.length) {
    log.info(`Server, from the rooflens.serverCommand setting: ${configured.join(" ")}`);
    return configured;
  }
  const works = async ([program, ...args]: Command, probe: string[]) => {
    try {
      await run(program, probe, { cwd: home, timeout: PROBE_MILLISECONDS });
      return true;
    } catch (error) {
      log.info(`No server at ${[program, ...args].join(" ")}: ${String(error).trim().split("\n").at(-1)}`);
      return false;
    }
  };
  const first = async (candidates: Command[], probe = (command: Command) => [...command.slice(1), "--version"]) => {
    for (const command of candidates) {
      if (await works(command, probe(command))) {
        log.info(`Server: ${command.join(" ")}`);
        return [...command, "serve"];
      }
    }
    return undefined;
  };

  const selected = await selectedPythons(interpreters, home);
  const pythons = [...new Set([...selected, "python3"])];
  const bundled = (python: string, libraries: string): Command => [python, "-I", "-S", path.join(home, "bundled/start.py"), libraries];
  const found =
    (await first(selected.map((python) => [python, "-m", "rooflens"]), () => ["-c", IS_INSTALLED])) ??
    (await first([["rooflens"]])) ??
    (await first(pythons.map((python) => bundled(python, path.join(home, "bundled/libraries")))));
  for (const python of found ? [] : pythons) {
    if (await works([python, "-m", "pip"], ["-c", "import pip, sys; assert sys.version_info >= (3, 10)"])) {
      const libraries = await fetchLibraries(python, home, log);
      return libraries ? first([bundled(python, libraries)]) : undefined;
    }
  }
  return found;
}

async function selectedPythons(interpreters: Interpreters, home: string): Promise<string[]> {
  const folders = vscode.workspace.workspaceFolders?.map((folder) => folder.uri) ?? [vscode.Uri.file(home)];
  const pythons = await Promise.all(folders.map((folder) => interpreters.program(folder)));
  return [...new Set(pythons.filter((python) => python !== undefined))];
}

/** Where the bundled builds do not fit, as on macOS or Arm: into the extension's folder, and only if the user agrees. */
async function fetchLibraries(python: string, home: string, log: vscode.LogOutputChannel): Promise<string | undefined> {
  const { stdout: build } = await run(python, ["-c", "import sysconfig; print(sysconfig.get_config_var('EXT_SUFFIX'))"], { cwd: home });
  const folder = path.join(home, "fetched", createHash("sha256").update(build).digest("hex").slice(0, 12));
  if (fs.existsSync(folder)) {
    return folder;
  }
  const question = "Rooflens needs builds of its libraries for this platform. They go into its own folder, and your environment stays as it is.";
  if ((await vscode.window.showInformationMessage(question, FETCH)) !== FETCH) {
    return undefined;
  }
  const partial = `${folder}-${process.pid}`;
  const install = ["-m", "pip", "install", "--no-deps", "--no-user", "--target", partial, "-r", path.join(home, "bundled/requirements.txt")];
  try {
    const progress = { location: vscode.ProgressLocation.Window, title: "Rooflens: downloading libraries" };
    await vscode.window.withProgress(progress, () => run(python, install, { cwd: home, timeout: FETCH_MILLISECONDS }));
    fs.renameSync(partial, folder);
  } catch (error) {
    log.error(String(error));
    fs.rmSync(partial, { recursive: true, force: true });
  }
  return fs.existsSync(folder) ? folder : undefined;
}
