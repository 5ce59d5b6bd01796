/** Tells the server which of its own extensions to LSP this client has. */

import type { StaticFeature } from "vscode-languageclient/node";
import { PICK_PROBLEM } from "./problems";

export const JOBS = "rooflens/jobs";
export const SHOW_VIEW = "rooflens/showView";
const OFFERED = [PICK_PROBLEM, JOBS, SHOW_VIEW, "rooflens/vscode"];

export const ownCapabilities: StaticFeature = {
  fillClientCapabilities(capabilities) {
    capabilities.experimental = { ...(capabilities.experimental as object | undefined), ...Object.fromEntries(OFFERED.map((name) => [name, true])) };
  },
  initialize() {},
  getState: () => ({ kind: "static" }),
  clear() {},
};
