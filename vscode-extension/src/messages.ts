/** Shows the server's messages and questions. */

import * as vscode from "vscode";
import { type MessageActionItem, MessageType, type ShowMessageParams, type ShowMessageRequestParams } from "vscode-languageclient/node";
import { plain } from "./text";

interface Manifest {
  contributes: { commands: { command: string; title: string }[] };
}

/** VS Code hides any message but an error after a few seconds, and the job that asked would wait unseen. */
export async function askQuestion({ type, message, actions = [] }: ShowMessageRequestParams): Promise<MessageActionItem | null> {
  if (type === MessageType.Error) {
    return (await vscode.window.showErrorMessage(message, ...actions)) ?? null;
  }
  const items = actions.map((action) => ({ label: plain(action.title), action }));
  return (await vscode.window.showQuickPick(items, { title: message, ignoreFocusOut: true }))?.action ?? null;
}

/** With a button for the command or the setting that it names as its next step. */
export async function showMessage({ type, message }: ShowMessageParams, extension: vscode.Extension<unknown>): Promise<void> {
  const buttons = (extension.packageJSON as Manifest).contributes.commands
    .filter(({ title }) => new RegExp(`Rooflens: ${title.replace("…", "")}\\b`).test(message))
    .map(({ command, title }) => ({ title, command, args: [] as string[] }));
  const setting = /\b(rooflens\.\w+) setting|setting (rooflens\.\w+)/.exec(message);
  if (setting) {
    buttons.push({ title: "Open Setting", command: "workbench.action.openSettings", args: [setting[1] ?? setting[2] ?? ""] });
  }
  const { showErrorMessage, showWarningMessage, showInformationMessage } = vscode.window;
  const show = type === MessageType.Error ? showErrorMessage : type === MessageType.Warning ? showWarningMessage : showInformationMessage;
  const pressed = await show(message, ...buttons);
  if (pressed) {
    await vscode.commands.executeCommand(pressed.command, ...pressed.args);
  }
}
