/** Looks for Python interpreters in the usual places, and asks each whether it has torch. */

import { execFile } from "node:child_process";
import { readdir, readFile, realpath } from "node:fs/promises";
import { homedir } from "node:os";
import * as path from "node:path";
import { promisify } from "node:util";

const MOST_INTERPRETERS = 200;
const MOST_SUBFOLDERS = 500;
const PROBES_AT_ONCE = 6;
const PROBE_MILLISECONDS = 15_000;
const CONDA_FOLDERS = ["miniconda3", "miniconda", "anaconda3", "miniforge3", "mambaforge", "micromamba", ".conda", ".local/share/mamba"];
const ENVIRONMENT_FOLDERS = [
  ".virtualenvs",
  ".venvs",
  "venvs",
  "envs",
  ".pyenv/versions",
  ".local/share/virtualenvs",
  ".cache/pypoetry/virtualenvs",
  "Library/Caches/pypoetry/virtualenvs",
];
// torch/version.py is read and not imported, which would take seconds for each interpreter.
const PROBE = `
import importlib.util, json, os, platform, runpy, sys
assert sys.version_info >= (3, 9)
torch = runpy.run_path(os.path.join(os.path.dirname(importlib.util.find_spec("torch").origin), "version.py"))
gpu = "CUDA %s" % torch["cuda"] if torch.get("cuda") else "ROCm %s" % torch["hip"] if torch.get("hip") else None
print(json.dumps({"prefix": sys.prefix, "python": platform.python_version(), "torch": torch["__version__"], "gpu": gpu,
                  "triton": bool(importlib.util.find_spec("triton"))}))
`;

export interface Environment {
  program: string;
  prefix: string;
  python: string;
  torch: string;
  gpu: string | null;
  triton: boolean;
}

/** `known` are programs to try first. Probes run in `cwd`, so that no module of the workspace is imported. */
export async function findWithTorch(known: string[], workspaceFolders: string[], cwd: string): Promise<{ found: Environment[]; tried: number }> {
  const inFolders = (await prefixes(workspaceFolders)).map((prefix) => path.join(prefix, "bin/python"));
  const programs = await existing([...known, ...inFolders, ...(await onPath())]);
  const answers: (Environment | undefined)[] = [];
  const waiting = programs.entries();
  const probeRest = async () => {
    for (const [index, program] of waiting) {
      answers[index] = await probe(program, cwd);
    }
  };
  await Promise.all(Array.from({ length: PROBES_AT_ONCE }, probeRest));
  const withTorch = answers.filter((each) => each !== undefined);
  const found = withTorch.filter((each) => each === withTorch.find(({ prefix, python }) => prefix === each.prefix && python === each.python));
  return { found, tried: programs.length };
}

export async function probe(program: string, cwd: string): Promise<Environment | undefined> {
  try {
    const { stdout } = await promisify(execFile)(program, ["-c", PROBE], { cwd, timeout: PROBE_MILLISECONDS });
    return { ...(JSON.parse(stdout.trim().split("\n").at(-1) ?? "") as Environment), program };
  } catch {
    return undefined;
  }
}

async function prefixes(workspaceFolders: string[]): Promise<string[]> {
  const home = homedir();
  const { VIRTUAL_ENV, CONDA_PREFIX, MAMBA_ROOT_PREFIX, WORKON_HOME } = process.env;
  const condas = [...CONDA_FOLDERS.map((name) => path.join(home, name)), "/opt/conda", MAMBA_ROOT_PREFIX ?? []].flat();
  const listed = await readFile(path.join(home, ".conda/environments.txt"), "utf8").catch(() => "");
  const inProjects = await subfolders(workspaceFolders);
  const holders = [
    ...workspaceFolders.map((folder) => path.join(folder, ".pixi/envs")),
    ...condas.map((conda) => path.join(conda, "envs")),
    ...ENVIRONMENT_FOLDERS.map((name) => path.join(home, name)),
    WORKON_HOME ?? [],
    home,
    "/opt",
  ].flat();
  const around = [...inProjects, ...workspaceFolders.flatMap(parents)].flatMap((folder) => [".venv", "venv"].map((name) => path.join(folder, name)));
  return [...inProjects, VIRTUAL_ENV ?? [], CONDA_PREFIX ?? [], ...around, ...listed.split(/\r?\n/).filter(Boolean), ...(await subfolders(holders))].flat();
}

function parents(folder: string): string[] {
  const parent = path.dirname(folder);
  // Above the home folder, as in /tmp, another user could have put one there.
  return folder.startsWith(homedir() + path.sep) ? [parent, ...parents(parent)] : [];
}

async function onPath(): Promise<string[]> {
  const folders = (process.env.PATH ?? "").split(path.delimiter).filter((folder) => path.isAbsolute(folder));
  return (await Promise.all(folders.map(entries))).flat().filter((file) => /^python(3(\.\d+)?)?$/.test(path.basename(file)));
}

async function subfolders(folders: string[]): Promise<string[]> {
  return (await Promise.all(folders.map(entries))).flatMap((found) => found.slice(0, MOST_SUBFOLDERS));
}

async function entries(folder: string): Promise<string[]> {
  return (await readdir(folder).catch(() => [])).map((name) => path.join(folder, name));
}

/** Each once. A venv's program is a link to another Python, so it is told apart by its folder too. */
async function existing(programs: string[]): Promise<string[]> {
  const identity = async (program: string) => `${await realpath(path.dirname(program))} ${await realpath(program)}`;
  const identities = await Promise.all(programs.map((program) => identity(program).catch(() => undefined)));
  return programs.filter((_, index) => identities[index] && identities.indexOf(identities[index]) === index).slice(0, MOST_INTERPRETERS);
}
