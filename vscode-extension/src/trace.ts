/** The palette's trace: asks for an expression and the shapes or values of its names, and remembers the answers. */

import * as vscode from "vscode";
import type { Server } from "./server";

const TITLE = "Trace PyTorch dispatch";
const KEPT_SHAPES = 500;
const SHAPE_HINT = "Such as 4K,4K, 4K,4K:bfloat16 or 512:int64. If it is no tensor, a value such as 0.5 or 8:scalar";
const VALUE_HINT = "Such as -1, 1e-5, True, None, (0, 1) or float16";

/** The answer of `rooflens.expression`. */
interface Expression {
  expression: string | null;
  names: string[];
  scalars: string[];
  error: string | null;
}

export class TracePrompt {
  constructor(
    private readonly server: Server,
    private readonly memory: vscode.Memento,
  ) {}

  async run(more: object = {}): Promise<void> {
    const editor = vscode.window.activeTextEditor;
    const uri = editor?.document.uri.scheme === "file" ? editor.document.uri.toString() : undefined;
    const typed = await vscode.window.showInputBox({
      title: TITLE,
      prompt: "A Python expression over torch, F and named tensors",
      value: (await this.startingExpression(editor)) ?? this.memory.get("expression", "torch.matmul(A, B)"),
      ignoreFocusOut: true,
      validateInput: async (expression) => (await this.parse({ expression }))?.error,
    });
    const parsed = typed === undefined ? undefined : await this.parse({ expression: typed });
    if (!parsed?.expression) {
      return;
    }
    await this.memory.update("expression", parsed.expression);
    const shapes = await this.askShapes(parsed.expression, parsed);
    if (shapes) {
      const request = { uri, expression: parsed.expression, shapes, ...more };
      await this.memory.update("trace", request);
      await this.server.execute("rooflens.trace", request);
    }
  }

  async again(more: object): Promise<void> {
    const last = this.memory.get<object>("trace");
    await (last ? this.server.execute("rooflens.trace", { ...last, ...more }) : this.run(more));
  }

  private async startingExpression(editor: vscode.TextEditor | undefined): Promise<string | undefined> {
    if (editor?.document.languageId !== "python") {
      return undefined;
    }
    const { document, selection } = editor;
    const selected = document.getText(selection).trim();
    const { line, character } = selection.active;
    const found = await this.parse(selected ? { expression: selected } : { uri: document.uri.toString(), line, character });
    return found?.expression?.replace(/\s*\n\s*/g, " ") ?? undefined;
  }

  private async askShapes(expression: string, { names, scalars }: Expression): Promise<Record<string, string> | undefined> {
    const known = new Map(this.memory.get<[string, string][]>("shapes", []));
    const shapes = new Map<string, string>();
    for (const name of names) {
      const isScalar = scalars.includes(name);
      // A scalar `k` and a tensor `k` are remembered apart.
      const keys = [`${name} in ${expression}`, isScalar ? `the value of ${name}` : name];
      const marked = (given: string) => (isScalar && !given.endsWith(":scalar") ? `${given}:scalar` : given);
      const shape = await vscode.window.showInputBox({
        title: `${TITLE}: the ${isScalar ? "value" : "shape"} of ${name}`,
        prompt: isScalar ? VALUE_HINT : SHAPE_HINT,
        value: keys.map((key) => known.get(key)).find(Boolean),
        ignoreFocusOut: true,
        validateInput: async (given) => (await this.parse({ expression: name, shapes: { [name]: marked(given) } }))?.error,
      });
      if (shape === undefined) {
        return undefined;
      }
      shapes.set(name, marked(shape));
      for (const key of keys) {
        known.delete(key);
        known.set(key, shape);
      }
      await this.memory.update("shapes", [...known].slice(-KEPT_SHAPES));
    }
    return Object.fromEntries(shapes);
  }

  private parse(argument: object): Promise<Expression | undefined> {
    return this.server.execute<Expression>("rooflens.expression", argument);
  }
}
