/** VS Code does not activate this in an untrusted workspace: see `untrustedWorkspaces` in package.json. */

import * as vscode from "vscode";
import { AssemblyView, type Subject } from "./assembly";
import { DIFF_COMMAND } from "./diff";
import { InstallOffer } from "./install";
import { Interpreters } from "./interpreter";
import { InterpreterPicker } from "./interpreterPicker";
import { KernelList, type Node } from "./kernels";
import { ResultsPanel, revealLine } from "./panel";
import { ProfileViews, type Request } from "./profiles";
import { ASSEMBLY_COMMAND, Server } from "./server";
import { StatusItem } from "./status";
import { TargetPicker } from "./targets";
import { TracePrompt } from "./trace";
import { Views } from "./views";
import { benchExample, openExample, openWalkthrough } from "./walkthrough";

let running: Server | undefined;

export async function activate(context: vscode.ExtensionContext): Promise<void> {
  const log = vscode.window.createOutputChannel("Rooflens", { log: true });
  const status = new StatusItem();
  const interpreters = await Interpreters.create(log);
  const server = new Server(interpreters, status, log, context.extension);
  running = server;
  const started = server.restart();
  const panel = new ResultsPanel(server);
  const assembly = new AssemblyView(server);
  const views = new Views();
  const profiles = new ProfileViews(server, views, context.workspaceState);
  const kernels = new KernelList(server);
  const install = new InstallOffer(interpreters, context);

  const atCursor = (command: string, more: object = {}) => async () => {
    const editor = vscode.window.activeTextEditor;
    if (editor) {
      await server.execute(command, { uri: editor.document.uri.toString(), line: editor.selection.active.line, ...more });
    }
  };
  const againstRef = (command: string, title: string) => async () => {
    const against = await vscode.window.showInputBox({ title, prompt: "A branch, a tag or a commit", value: context.workspaceState.get("against", "HEAD") });
    if (against) {
      await context.workspaceState.update("against", against);
      await atCursor(command, { against })();
    }
  };
  const benchAgainst = againstRef("rooflens.bench", "Run the kernel at the cursor in turns with its version at a git ref");
  const compileAgainst = againstRef("rooflens.compile", "Compare this file's machine code with its version at a git ref");
  const benchWithSizes = async () => {
    const key = `sizes ${vscode.window.activeTextEditor?.document.uri.toString()}`;
    const sizes = await vscode.window.showInputBox({
      title: "Benchmark the kernel at the cursor with other sizes",
      prompt: "A sweep's keys, or the sizes of a script, a task or a KernelBench problem. Commas give several values.",
      placeHolder: "batch_size=16 dim=1K,4K",
      value: context.workspaceState.get(key, ""),
    });
    if (sizes !== undefined) {
      await context.workspaceState.update(key, sizes);
      await atCursor("rooflens.bench", { sweep: sizes.trim().split(/[\s,]+(?=\w+\s*=)/).filter(Boolean) })();
    }
  };
  const benchWithReference = async () => {
    const ref = await vscode.window.showInputBox({ title: "Benchmark the perf_report at the cursor", prompt: "The provider that the others are checked against" });
    if (ref) {
      await atCursor("rooflens.bench", { ref: ref.trim() })();
    }
  };

  const compileFor = async () => {
    const arch = await vscode.window.showInputBox({
      title: "Compile this file's GPU kernels, to see their registers and machine code",
      prompt: "An architecture such as sm_90 or gfx942, or a card such as H100",
      value: context.workspaceState.get("arch", "sm_90"),
    });
    if (arch) {
      await context.workspaceState.update("arch", arch);
      await atCursor("rooflens.compile", { arch })();
    }
  };
  const hardware = (action: string) => () =>
    server.execute("rooflens.hardware", { action, uri: vscode.window.activeTextEditor?.document.uri.toString() });
  const trace = new TracePrompt(server, context.workspaceState);
  const targets = new TargetPicker(server, status);
  const interpreterPicker = new InterpreterPicker(interpreters, server, context.extensionPath);
  const analyzeProfile = async (file?: vscode.Uri) => {
    const [report] = file ? [file] : ((await vscode.window.showOpenDialog({ title: "Analyze a profiler's report" })) ?? []);
    if (report) {
      await server.execute("rooflens.profile", { action: "analyze", file: report.toString() });
    }
  };
  const withTool = (title: string, profile: (tool: string) => Promise<void>) => async () => {
    const tool = await vscode.window.showQuickPick(["ncu", "nsys", "rocprofv3", "torch.profiler"], { title });
    if (tool) {
      await profile(tool);
    }
  };
  const profileWith = withTool("Profile the kernel at the cursor with", (tool) => atCursor("rooflens.profile", { tool })());
  const profileCommandWith = withTool("Profile a program with", (tool) => profiles.profileCommand(tool));

  context.subscriptions.push(
    log,
    status,
    server,
    panel,
    assembly,
    views,
    server.onDidSendView((view) => views.show(view)),
    kernels,
    vscode.commands.registerCommand("rooflens.showResults", () => panel.show()),
    vscode.commands.registerCommand("rooflens.showNode", (node?: Node) => panel.show({ uri: node?.uri, kernel: node?.kernel })),
    vscode.commands.registerCommand("rooflens.benchNode", (node?: Node) => kernels.run(node)),
    vscode.commands.registerCommand("rooflens.stopNode", (node?: Node) => kernels.stop(node)),
    vscode.commands.registerCommand("rooflens.benchAll", () => kernels.runAll()),
    vscode.commands.registerCommand("rooflens.rescanKernels", () => kernels.load(true)),
    vscode.commands.registerCommand("rooflens.revealKernel", revealLine),
    vscode.commands.registerCommand("rooflens.getStarted", () => openWalkthrough(context)),
    vscode.commands.registerCommand("rooflens.openExample", () => openExample(context)),
    vscode.commands.registerCommand("rooflens.benchExample", () => benchExample(context, server, panel)),
    vscode.commands.registerCommand("rooflens.benchAtCursor", atCursor("rooflens.bench")),
    vscode.commands.registerCommand("rooflens.benchFile", atCursor("rooflens.bench", { line: undefined })),
    vscode.commands.registerCommand("rooflens.rankFile", atCursor("rooflens.bench", { line: undefined, rank: true })),
    vscode.commands.registerCommand("rooflens.benchAgainst", benchAgainst),
    vscode.commands.registerCommand("rooflens.benchWithSizes", benchWithSizes),
    vscode.commands.registerCommand("rooflens.benchWithReference", benchWithReference),
    vscode.commands.registerCommand("rooflens.diffAtCursor", atCursor(DIFF_COMMAND)),
    ...["accept", "pin", "clear", "share"].map((action) =>
      vscode.commands.registerCommand(`rooflens.${action}Baseline`, atCursor("rooflens.baseline", { action })),
    ),
    vscode.commands.registerCommand("rooflens.traceExpression", () => trace.run()),
    vscode.commands.registerCommand("rooflens.traceCompiled", () => trace.run({ compile: true })),
    vscode.commands.registerCommand("rooflens.traceAgain", () => trace.again({ cache: "refresh" })),
    vscode.commands.registerCommand("rooflens.shareTrace", () => trace.again({ share: true })),
    vscode.commands.registerCommand("rooflens.compileFor", compileFor),
    vscode.commands.registerCommand("rooflens.compileAgainst", compileAgainst),
    vscode.commands.registerCommand("rooflens.showAssembly", (subject: Subject) => assembly.open(subject)),
    vscode.commands.registerCommand("rooflens.assemblyAtCursor", atCursor(ASSEMBLY_COMMAND)),
    vscode.commands.registerCommand("rooflens.showHardware", hardware("show")),
    vscode.commands.registerCommand("rooflens.measureHardware", hardware("measure")),
    vscode.commands.registerCommand("rooflens.pickTarget", () => targets.pick()),
    vscode.commands.registerCommand("rooflens.editTarget", () => targets.edit()),
    vscode.commands.registerCommand("rooflens.pickInterpreter", () => interpreterPicker.pick()),
    vscode.commands.registerCommand("rooflens.checkTarget", () => targets.check()),
    vscode.commands.registerCommand("rooflens.profileWith", profileWith),
    vscode.commands.registerCommand("rooflens.profileCommand", () => profiles.profileCommand()),
    vscode.commands.registerCommand("rooflens.profileCommandWith", profileCommandWith),
    vscode.commands.registerCommand("rooflens.showProfile", (request: Request) => profiles.open(request)),
    vscode.commands.registerCommand("rooflens.captureCalls", (request: Request) => profiles.capture(request)),
    vscode.commands.registerCommand("rooflens.analyzeProfile", analyzeProfile),
    vscode.commands.registerCommand("rooflens.clearProfiles", () => server.execute("rooflens.profile", { action: "clear" })),
    vscode.commands.registerCommand("rooflens.cancelAll", () => server.execute("rooflens.cancel", {})),
    vscode.commands.registerCommand("rooflens.showLog", () => log.show()),
    vscode.commands.registerCommand("rooflens.restart", () => server.restart()),
    interpreters.onDidChange(() => void server.reconfigure()),
    interpreters.onDidChange(() => install.considerAll()),
    vscode.workspace.onDidOpenTextDocument((document) => install.consider(document)),
    vscode.workspace.onDidSaveTextDocument((document) => install.consider(document)),
    vscode.workspace.onDidChangeWorkspaceFolders(() => server.reconfigure()),
    vscode.workspace.onDidChangeConfiguration((event) => {
      if (event.affectsConfiguration("rooflens.serverCommand")) {
        void server.restart();
      } else if (event.affectsConfiguration("rooflens")) {
        void server.reconfigure();
        install.considerAll();
      }
    }),
  );
  install.considerAll();
  await started;
}

export async function deactivate(): Promise<void> {
  await running?.stop();
}
