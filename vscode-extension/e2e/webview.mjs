/** The page inside the results panel, found afresh at each use because a refresh replaces it. */
export const resultsPanel = (page) => page.frameLocator("iframe.webview.ready:visible").frameLocator("#active-frame");
