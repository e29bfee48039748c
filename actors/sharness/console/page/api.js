// Calls to the console's server, and the latest word on how the folder stands.

export const state = { agents: {}, actors: {}, trouble: "", folder: "", lost: "" };

const STOPPED = "The console has stopped. Run `sharness console` again, and open the URL that it prints.";

/** An integer that is too large for JavaScript keeps its digits, for `JSON.stringify` to give back. */
export const parseJson = (text) =>
  JSON.parse(text, (_, value, { source }) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) ? JSON.rawJSON(source) : value,
  );

/** Resolves to the result. A failure has a `reason` and a `message`, and sometimes more. */
export async function post(path, body = {}) {
  let response, answer;
  try {
    response = await fetch(`api/${path}`, { method: "POST", body: JSON.stringify(body) });
    answer = parseJson(await response.text());
  } catch {
    throw Object.assign(new Error(STOPPED), { reason: "interrupted" });
  }
  if (!response.ok) throw Object.assign(new Error(), answer);
  return answer;
}

/** Resolves to a file's bytes, with a type that no browser renders. */
export async function fetchFile(agent, sha256) {
  const response = await fetch(`files/${agent}/${encodeURIComponent(sha256)}`).catch(() => {});
  if (!response || response.status === 403) throw new Error(STOPPED);
  if (!response.ok) throw new Error((await response.json()).message);
  return response.blob();
}

export const call = (agent, tool, body) => post(`${agent}/${tool}`, body);

export const isUp = (agent) => !state.lost && Boolean(state.agents[agent]?.cursor);

export const noticeOf = (agent, subject) =>
  state.agents[agent]?.notices.find((each) => each.subject === subject);

/** Ask the screen to read everything again, as after an action. */
export const changed = () => dispatchEvent(new Event("stale"));

export const link = (...steps) => `#/${steps.map(encodeURIComponent).join("/")}`;

/** Calls `onState` whenever the state changes, and every few seconds besides. */
export async function follow(onState) {
  for (;;) {
    try {
      // A browser has few connections for one site, so a tab that is out of sight keeps none waiting.
      const version = document.hidden || state.lost ? "" : state.version;
      Object.assign(state, await post("state", { version }), { lost: "" });
    } catch (error) {
      state.lost = error.message;
    }
    onState();
    await new Promise((resume) => setTimeout(resume, document.hidden || state.lost ? 2000 : 150));
  }
}
