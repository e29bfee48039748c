/** Every size and delay of the client. */

export const HANDSHAKE_MS = 10_000;
export const RECONNECT_MS = 1_000;
/** How long an ack, or a patient send, waits for the endpoint itself. */
export const ANSWER_MS = 15_000;
/** How long the endpoint waits for a post's members, and how long the send waits for the endpoint. */
export const PATIENT = { certifyMs: 5_000, answerMs: ANSWER_MS };
/** The same, for a host that holds up all its channels behind one send. */
export const HURRIED = { certifyMs: 250, answerMs: 1_000 };
/** How many failed sends in a row an agent is woken for, at one address. It may answer each with another. */
export const FAILURE_NOTICES = 3;
/** The endpoint's limit on a post is lower. This one keeps a request within the endpoint's frame. */
export const CONTENT_BYTES = 2 * 1024 * 1024;
/** Deliveries held for the host. Later ones wait at the endpoint. */
export const BACKLOG = 256;
/** The endpoint's limit on a file. */
export const FILE_BYTES = 100 * 1024 * 1024;
/** How long one upload or download may take. */
export const TRANSFER_MS = 120_000;
/** The files of one delivery that a host is handed in memory. */
export const ATTACHED_BYTES = 25 * 1024 * 1024;
