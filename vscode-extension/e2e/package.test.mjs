/** What the built .vsix holds. It needs no browser. */

import assert from "node:assert/strict";
import { execFileSync, spawnSync } from "node:child_process";
import * as fs from "node:fs";
import * as os from "node:os";
import * as path from "node:path";
import { test } from "node:test";
import { fileURLToPath } from "node:url";
import { python } from "./rig.mjs";

const extension = fileURLToPath(new URL("..", import.meta.url));
const READ = "import sys, zipfile; sys.stdout.buffer.write(zipfile.ZipFile(sys.argv[1]).read(sys.argv[2]))";
const packed = (name) => execFileSync(python, ["-c", READ, path.join(extension, "rooflens.vsix"), name], { maxBuffer: 1 << 26 });
const source = (name) => fs.readFileSync(path.join(extension, name), "utf8");

test("the .vsix has its icon and its licence", () => {
  const manifest = JSON.parse(packed("extension/package.json"));
  const icon = packed(`extension/${manifest.icon}`);
  assert.deepEqual([icon.toString("latin1", 1, 4), icon.readUInt32BE(16), icon.readUInt32BE(20)], ["PNG", 256, 256]);
  assert.equal(manifest.license, "MIT");
  const [, licence] = /<License>(.*)<\/License>/.exec(packed("extension.vsixmanifest").toString());
  assert.equal(packed(licence).toString(), source("../LICENSE"));
  assert.match(packed(`extension/bundled/server/rooflens-${manifest.version}.dist-info/METADATA`).toString(), /^License-Expression: MIT$/m);
});

test("the notices hold the licence of each bundled library", () => {
  const normal = (name) => name.toLowerCase().replaceAll("_", "-");
  const sections = packed("extension/THIRD-PARTY-NOTICES.txt").toString().split(/^={100}\n/m).slice(1);
  const notices = new Map(sections.map((section) => [normal(section.split("\n")[0]), section]));
  const pins = source("bundled.txt").split("\n").filter((line) => line.includes("=="));
  const locked = Object.entries(JSON.parse(source("package-lock.json")).packages);
  const direct = locked.filter(([folder]) => folder.replace("node_modules/", "") in JSON.parse(source("package.json")).dependencies);
  const expected = [...pins.map((pin) => pin.replace("==", " ")), ...direct.map(([folder, { version }]) => `${folder.replace("node_modules/", "")} ${version}`)];
  for (const name of expected) {
    assert.match(notices.get(normal(name)) ?? "", /Permission|Redistribution|Apache License|Eclipse Public|PYTHON SOFTWARE/, name);
  }
  const named = (name) => [...notices].find(([key]) => key.startsWith(`${name} `))?.[1];
  assert.ok(named("vscode-jsonrpc").includes("Copyright (c) Microsoft"), "a dependency of a dependency");
  assert.ok(named("brace-expansion"), "inside minimatch's own bundle");
  assert.equal(named("esbuild"), undefined);
  assert.match(named("asyncssh"), /Source: https:.*Secondary License.*bundled\/libraries\/asyncssh/s);
  assert.match(named("typer"), /_click\/LICENSE/);
});

test("a library with no licence text fails the build", (t) => {
  const folder = fs.mkdtempSync(path.join(os.tmpdir(), "rooflens-notices-"));
  t.after(() => fs.rmSync(folder, { recursive: true }));
  const files = {
    "bundled/libraries/bare-1.dist-info/METADATA": "Name: bare\nVersion: 1\nLicense: MIT\n",
    "bundled/libraries/bare-1.dist-info/RECORD": "bare-1.dist-info/METADATA,,\n",
    "dist/meta.json": '{"outputs": {}}',
  };
  for (const [name, text] of Object.entries(files)) {
    fs.mkdirSync(path.dirname(path.join(folder, name)), { recursive: true });
    fs.writeFileSync(path.join(folder, name), text);
  }
  const { status, stderr } = spawnSync(python, [path.join(extension, "../scripts/notices.py"), folder], { encoding: "utf8" });
  assert.equal(status, 1);
  assert.match(stderr, /No licence text comes with bare/);
});
