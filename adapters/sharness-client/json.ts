/** Node 22 has these, and TypeScript's ES2022 library does not describe them. */
const json = JSON as unknown as {
  parse(text: string, revive: (key: string, value: unknown, context: { source: string }) => unknown): unknown;
  rawJSON(source: string): unknown;
};

/** Like `JSON.parse`, but a number too large for JavaScript is written back as it came, and not rounded. */
export function parseExactly(text: string): unknown {
  return json.parse(text, (_key, value, { source }) =>
    typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER ? json.rawJSON(source) : value,
  );
}

/** Characters that could imitate a host's markup, that break a line, or that a reader cannot see. */
const MISLEADING =
  /[<>⟦⟧\x00-\x1f\x7f-\x9f\xad\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u206f\ufeff\u{e0000}-\u{e01ef}]/gu;

/** Writes those characters as JSON escapes, so JSON text keeps its meaning. */
export function escapeMarkup(text: string): string {
  const escape = (unit: string) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return text.replace(MISLEADING, (character) => character.split("").map(escape).join(""));
}
