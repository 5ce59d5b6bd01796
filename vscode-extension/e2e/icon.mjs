/** Draws media/icon.png from media/icon.svg, since the marketplace takes no SVG. Run with `npm run icon`. */

import { chromium } from "playwright-core";
import { browserPath } from "./rig.mjs";

const browser = await chromium.launch({ executablePath: browserPath() });
const page = await browser.newPage({ viewport: { width: 256, height: 256 } });
await page.goto(new URL("../media/icon.svg", import.meta.url).href);
await page.screenshot({ path: "media/icon.png", omitBackground: true });
await browser.close();
