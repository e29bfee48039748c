/** One JSON-RPC connection to an endpoint's `/ws`, on the WebSocket that Node has had since version 22. */

import { readFile } from "node:fs/promises";

import { escapeMarkup, parseExactly } from "./json.js";
import { HANDSHAKE_MS } from "./limits.js";

export interface Endpoint {
  /** The agent's `ws_url`. */
  url: string;
  /** The agent's `runtime_token_file`. It is read for each connection, so the token can be rotated. */
  tokenFile: string;
}

export interface Log {
  info(message: string): void;
  warn(message: string): void;
}

/** The endpoint's own answer. Any other error leaves the fate of a written request unknown. */
export class Refusal extends Error {
  constructor(
    message: string,
    readonly data: { reason: string; post_id?: string },
  ) {
    super(`${data.reason}: ${message}`);
  }
}

interface Message {
  id?: number | null;
  method?: string;
  params?: unknown;
  result?: unknown;
  error?: { message: string; data: Refusal["data"] };
}

type Listener = (method: string, params: unknown) => void;

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

export async function readToken({ tokenFile }: Endpoint): Promise<string> {
  const token = (await readFile(tokenFile, "utf8")).trim();
  // The error for a bad header would quote the file, which may be some other secret.
  if (!/^[!-~]+$/.test(token)) throw new Error(`${tokenFile} does not hold a token`);
  return token;
}

export class Connection {
  /** Resolves, with the cause, when the connection has ended. */
  readonly closed: Promise<Error>;
  #end!: (cause: Error) => void;
  #socket: WebSocket;
  #answers = new Map<number, (answer: Message | Error) => void>();
  #ended?: Error;
  #lastId = 0;

  private constructor(socket: WebSocket, listener?: Listener) {
    this.#socket = socket;
    this.closed = new Promise((resolve) => (this.#end = resolve));
    socket.onclose = ({ reason }) => this.close(reason || "the endpoint closed the connection");
    socket.onmessage = ({ data }) => {
      try {
        for (const message of [parseExactly(data) as Message | Message[]].flat())
          this.#take(message, listener);
      } catch (error) {
        this.close(`the endpoint sent an unusable frame: ${messageOf(error)}`);
      }
    };
  }

  static async open(
    { url, tokenFile }: Endpoint,
    listener?: Listener,
    patienceMs = HANDSHAKE_MS,
  ): Promise<Connection> {
    if (!/^wss?:\/\/.+\/ws\/?$/i.test(url))
      throw new Error(`${url} is not a ws_url, such as ws://127.0.0.1:PORT/ws`);
    const token = await readToken({ url, tokenFile });
    const socket = new WebSocket(url, { headers: { Authorization: `Bearer ${token}` } });
    const connection = new Connection(socket, listener);
    const timer = setTimeout(() => socket.close(), Math.min(patienceMs, HANDSHAKE_MS));
    await new Promise((resolve, reject) => {
      socket.onopen = resolve;
      socket.onerror = () =>
        reject(new Error(`cannot connect to ${url}: the endpoint is down, or ${tokenFile} is not its token`));
    }).finally(() => clearTimeout(timer));
    return connection;
  }

  /** `onAnswer` runs before any notification that follows the answer, which a promise could not. */
  request(
    method: string,
    params: object,
    onAnswer: (error: Error | undefined, result?: unknown) => void,
  ): void {
    if (this.#ended) return onAnswer(this.#ended);
    this.#answers.set(++this.#lastId, (answer) => {
      if (answer instanceof Error) onAnswer(answer);
      // A refusal may quote a peer's schema or contract, and hosts show it to their model.
      else if (answer.error) onAnswer(new Refusal(escapeMarkup(answer.error.message), answer.error.data));
      else onAnswer(undefined, answer.result);
    });
    this.#socket.send(JSON.stringify({ jsonrpc: "2.0", id: this.#lastId, method, params }));
  }

  /** An endpoint that has not answered in `patienceMs` is taken to be frozen, and the connection is closed. */
  call<Result>(method: string, params: object, patienceMs: number): Promise<Result> {
    const timer = setTimeout(() => this.close("the endpoint does not answer"), patienceMs);
    return new Promise<Result>((resolve, reject) =>
      this.request(method, params, (error, result) => (error ? reject(error) : resolve(result as Result))),
    ).finally(() => clearTimeout(timer));
  }

  close(why = "the connection was closed"): void {
    if (this.#ended) return;
    this.#ended = new Error(why);
    this.#socket.onmessage = null;
    this.#socket.close();
    for (const answer of this.#answers.values()) answer(this.#ended);
    this.#end(this.#ended);
  }

  #take(message: Message, listener?: Listener): void {
    if (message.method) return listener?.(message.method, message.params);
    // An error without an id is about the whole connection.
    if (message.id == null) return this.close(message.error?.message);
    this.#answers.get(message.id)?.(message);
    this.#answers.delete(message.id);
  }
}
