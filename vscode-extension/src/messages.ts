/** Shows the server's messages, with a button for the command or the setting that one names as its next step. */

import * as vscode from "vscode";
import { MessageType, type ShowMessageParams } from "vscode-languageclient/node";

interface Manifest {
  contributes: { commands: { command: string; title: string }[] };
}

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
