/** For labels that hold users' text: VS Code would draw $(name) as an icon. */
export const plain = (text: string): string => text.replaceAll("$(", "$\u200b(");
