/** Real VS Code (code-server) with the packaged extension installed, driven through Chromium. */

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import * as fs from "node:fs";
import * as os from "node:os";
import * as path from "node:path";
import { fileURLToPath } from "node:url";
import { chromium } from "playwright-core";

export const checkout = fileURLToPath(new URL("../..", import.meta.url));
export const python = path.join(checkout, ".venv/bin/python");
const vsix = path.join(checkout, "vscode-extension/rooflens.vsix");
const codeServer = path.join(checkout, ".tools/code-server");

const QUIET = {
  "workbench.startupEditor": "none",
  "telemetry.telemetryLevel": "off",
  "extensions.autoCheckUpdates": false,
  "extensions.autoUpdate": false,
  "extensions.ignoreRecommendations": true,
  "chat.disableAIFeatures": true,
  "workbench.secondarySideBar.defaultVisibility": "hidden",
  "workbench.enableExperiments": false,
  "git.enabled": false,
  "remote.autoForwardPorts": false,
  "editor.minimap.enabled": false,
  "editor.cursorBlinking": "solid",
  "files.autoSave": "off",
};

function write(file, text) {
  fs.mkdirSync(path.dirname(file), { recursive: true });
  fs.writeFileSync(file, text);
}

export function browserPath() {
  const folders = process.env.PATH.split(path.delimiter);
  const candidates = ["chromium", "chromium-browser", "google-chrome"].flatMap((name) => folders.map((folder) => path.join(folder, name)));
  const found = process.env.CHROMIUM ?? candidates.find((candidate) => fs.existsSync(candidate));
  if (!found) {
    throw new Error("Chromium is not on PATH. Install it, or name it in CHROMIUM.");
  }
  return found;
}

/** Opens the first of `files`. `extensions` maps a folder name to the files of another extension. */
export async function openEditor({ files, machine = {}, user = {}, extensions = {}, homeFiles = {}, environment = {}, trusted = true, view = {}, folder }) {
  const home = fs.realpathSync(fs.mkdtempSync(path.join(os.tmpdir(), "rooflens-e2e-")));
  folder ??= path.join(home, "kernels");
  for (const [name, text] of Object.entries(files)) {
    write(path.join(folder, name), text);
  }
  for (const [name, text] of Object.entries(extensions)) {
    write(path.join(home, "extensions", name), text);
  }
  for (const [name, text] of Object.entries(homeFiles)) {
    write(path.join(home, name), text);
  }
  write(path.join(home, "data/User/settings.json"), JSON.stringify({ ...QUIET, ...user }));
  write(path.join(home, "data/Machine/settings.json"), JSON.stringify(machine));

  const node = path.join(codeServer, "bin/node");
  const entry = path.join(codeServer, "share/code-server/out/node/entry.js");
  const common = [entry, "--user-data-dir", path.join(home, "data"), "--extensions-dir", path.join(home, "extensions")];
  const env = {
    ...process.env,
    HOME: home,
    ROOFLENS_HOME: path.join(home, "state"),
    EXTENSIONS_GALLERY: "{}",
    OMP_NUM_THREADS: "1", // or the editor's own work could disturb a run, which then has no roofline
    ...environment,
  };
  const install = (into) => execFileSync(node, [...common.slice(0, -1), into, "--install-extension", vsix], { env });
  if (Object.keys(extensions).length) {
    install(path.join(home, "extensions")); // which also registers the others
  } else {
    // Unpacking takes three seconds, so each build is unpacked once.
    const unpacked = path.join(checkout, ".tools/unpacked", String(fs.statSync(vsix).mtimeMs));
    if (!fs.existsSync(path.join(unpacked, "extensions.json"))) {
      fs.rmSync(path.dirname(unpacked), { recursive: true, force: true });
      install(unpacked);
    }
    fs.cpSync(unpacked, path.join(home, "extensions"), { recursive: true, preserveTimestamps: true });
  }
  const flags = ["--bind-addr", "127.0.0.1:0", "--auth", "none", "--disable-telemetry", "--disable-update-check", "--disable-proxy"];
  const trust = trusted ? ["--disable-workspace-trust"] : [];
  const server = spawn(node, [...common, ...flags, "--disable-getting-started-override", ...trust], {
    env,
    detached: true,
    stdio: ["ignore", "pipe", "ignore"],
  });

  let browser;
  const close = async () => {
    await browser?.close();
    if (server.exitCode === null) {
      process.kill(-server.pid, "SIGKILL");
    }
    fs.rmSync(home, { recursive: true, force: true, maxRetries: 5 });
  };
  try {
    const url = await new Promise((resolve, reject) => {
      server.stdout.on("data", (data) => {
        const address = /HTTP server listening on (\S+)/.exec(data);
        if (address) {
          resolve(address[1]);
        }
      });
      server.on("exit", (code) => reject(new Error(`code-server exited with ${code}`)));
    });
    browser = await chromium.launch({
      executablePath: browserPath(),
      args: [
        "--disable-gpu",
        "--disable-quic",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
      ],
    });
    const page = await (await browser.newContext({ viewport: { width: 1440, height: 900 }, locale: "en-US", ...view })).newPage();
    page.setDefaultTimeout(90_000);
    const file = `vscode-remote://${new URL(url).host}${path.join(folder, Object.keys(files)[0])}`;
    await page.goto(`${url}?folder=${folder}&payload=${encodeURIComponent(JSON.stringify([["openFile", file]]))}`);
    return { ...actions(page), page, folder, home, close };
  } catch (error) {
    await close();
    throw error;
  }
}

function actions(page) {
  const lens = (text) => page.locator(".codelens-decoration a", { hasText: text });
  return {
    lens,
    line: (text) => page.locator(".view-line", { hasText: text }),
    statusItem: (text) => page.locator(".statusbar-item", { hasText: text }),
    /** Lenses enter the page in no particular order, so they are told apart by height. */
    async clickBenchmark(nth) {
      for (;;) {
        await lens("Benchmark this kernel").nth(nth).waitFor();
        const all = await lens("Benchmark this kernel").all();
        const tops = await Promise.all(all.map(async (each) => (await each.boundingBox())?.y));
        if (all.length > nth && !tops.includes(undefined)) { // or they are being redrawn
          return all[tops.indexOf(tops.toSorted((a, b) => a - b)[nth])].click();
        }
      }
    },
    async hover(word) {
      await page.keyboard.press("Escape");
      await page.locator(".view-line span span", { hasText: word }).first().hover();
      const hover = page.locator(".monaco-hover:visible").first();
      await hover.waitFor();
      return hover;
    },
    /** A page that is still opening takes the focus, which closes the palette, so it is opened again. */
    async palette(title) {
      const row = page.locator(".quick-input-list .monaco-list-row", { hasText: title }).first();
      for (let retries = 10; ; retries--) {
        try {
          await page.keyboard.press("F1");
          await page.locator(".quick-input-box input").fill(`>${title}`, { timeout: 5000 });
          return await row.click({ timeout: 10_000 });
        } catch (error) {
          if (!retries) {
            throw error;
          }
        }
      }
    },
    screenshot: (name) => page.screenshot({ path: path.join(checkout, "vscode-extension/e2e/screenshots", `${name}.png`) }),
  };
}

/** Subtests that each leave a screenshot. Each builds on those before, so a failure ends them all. */
export const stepsOf = (t, editor) => async (name, body) => {
  let passed = false;
  await t.test(name, () => body().then(() => (passed = true)).finally(() => editor.screenshot(name.replace(/\W+/g, "-"))));
  if (!passed) {
    throw new Error(`Stopped after: ${name}`);
  }
};

/** A real sshd on loopback, from the Python tests' rig. It ends with its input. */
export async function startSshd() {
  const rig = spawn(python, ["-m", "rigs.targets"], { cwd: path.join(checkout, "tests"), stdio: ["pipe", "pipe", "inherit"] });
  const [said] = await once(rig.stdout, "data");
  return { ...JSON.parse(said), close: () => rig.stdin.end() };
}
