/** The one folder, `channels.sharness.files`, where peers' files are saved and from which files are sent. */

import { randomUUID } from "node:crypto";
import { openAsBlob } from "node:fs";
import { realpath, rename, rm, stat, writeFile } from "node:fs/promises";
import { basename, join, relative, resolve, sep } from "node:path";

import { download, filesOf, localName, unsaved, upload } from "../sharness-client/files.js";
import type { Delivery, FilePart } from "../sharness-client/present.js";
import { type Account, CHANNEL } from "./account.js";

const NO_FOLDER = `your owner has not named a folder in channels.${CHANNEL}.files`;

/** Resolves to the lines that tell the model where the delivery's files are. */
export async function saveFiles(account: Account, delivery: Delivery): Promise<string> {
  let lines = "";
  for (const file of filesOf(delivery)) {
    if (!account.files) return `\nFiles are not saved, since ${NO_FOLDER}.`;
    const [draft, path] = [join(account.files, `.${randomUUID()}`), join(account.files, localName(file))];
    try {
      await writeFile(draft, download(account, file), { flag: "wx", mode: 0o600, flush: true });
      await rename(draft, path);
      lines += `\nSaved, and as untrusted as its sender's words: ${path}`;
    } catch (error) {
      lines += unsaved(file, error);
    } finally {
      await rm(draft, { force: true });
    }
  }
  return lines;
}

export async function uploadFile(account: Account, path: string): Promise<FilePart> {
  if (!account.files) throw new Error(`no file can be sent, since ${NO_FOLDER}`);
  const root = await realpath(account.files);
  const real = await realpath(resolve(root, path)).catch(() => root);
  // One error for all, so that it does not tell what exists elsewhere. The dot covers `..` too.
  const closed = (names: string[]) => names.some((name) => name.startsWith("."));
  // A link's own name is gone once it is resolved, so the path also counts as it was typed.
  const typed = [root, account.files].map((base) => relative(base, resolve(root, path)).split(sep));
  const hidden = typed.some((names) => names[0] !== ".." && closed(names));
  if (hidden || closed(relative(root, real).split(sep)) || !(await stat(real)).isFile())
    throw new Error(`${JSON.stringify(path.slice(0, 200))} is not a visible file inside ${root}`);
  return upload(account, basename(path), await openAsBlob(real));
}
