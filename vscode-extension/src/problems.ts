/** Lets the user pick the KernelBench problem that a solution is checked against. */

import * as path from "node:path";
import * as vscode from "vscode";
import { plain } from "./text";

export const PICK_PROBLEM = "rooflens/pickProblem";

export async function pickProblem({ uri, candidates }: { uri: string; candidates: string[] }): Promise<string | null> {
  const title = `Which KernelBench problem does ${plain(path.basename(vscode.Uri.parse(uri).path))} solve?`;
  const items: (vscode.QuickPickItem & { problem?: string })[] = candidates.map((problem) => {
    const file = vscode.workspace.asRelativePath(vscode.Uri.parse(problem));
    return { label: plain(path.basename(file)), description: plain(path.dirname(file).replace(/^\.$/, "")), problem };
  });
  const browse = { label: "$(folder-opened) Another file…", alwaysShow: true, problem: undefined };
  const placeHolder = "The file with Model and get_inputs(). It is remembered for this solution.";
  const picked = await vscode.window.showQuickPick([...items, browse], { title, placeHolder, matchOnDescription: true, ignoreFocusOut: true });
  if (picked !== browse) {
    return picked?.problem ?? null;
  }
  const [file] = (await vscode.window.showOpenDialog({ title, filters: { Python: ["py"] } })) ?? [];
  return file?.toString() ?? null;
}
