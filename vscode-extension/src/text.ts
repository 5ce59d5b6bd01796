/** Keeps users' text as text. */

/** For labels that hold users' text: VS Code would draw $(name) as an icon. */
export const plain = (text: string): string => text.replaceAll("$(", "$\u200b(");

/** One word of a POSIX shell's command line. */
export const shellWord = (word: string): string => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
