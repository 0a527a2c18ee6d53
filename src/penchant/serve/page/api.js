// Requests to the server, and its token.

const TIMEOUT_SECONDS = 10;

/** A request that got no answer. `status` is 0 if the server said nothing at all. */
export class Failure extends Error {
  constructor(message, status = 0) {
    super(message);
    this.status = status;
  }
}

export const token = {
  get: () => sessionStorage.getItem("token"),
  set: (text) => sessionStorage.setItem("token", text),
  clear: () => sessionStorage.removeItem("token"),
};

// Ids are kept as text, since JavaScript's numbers would round long ones.
const keepIds = (key, value, context) =>
  (key === "item" || key === "user") && typeof value === "number" ? (context?.source ?? String(value)) : value;

function parsed(text) {
  try {
    return JSON.parse(text, keepIds);
  } catch {
    return null; // A proxy answers in HTML.
  }
}

/** GET with `query`, or POST with `body`, which is an object or its JSON. */
export async function ask(path, { query, body, signal }) {
  const secret = token.get();
  // A server's token is printable ASCII, and `fetch` would not even send some other characters.
  if (secret && !/^[ -~]+$/.test(secret)) throw new Failure("", 401);
  const late = AbortSignal.timeout(1000 * TIMEOUT_SECONDS);
  let response, answer;
  try {
    response = await fetch(query ? `${path}?${new URLSearchParams(query)}` : path, {
      method: body ? "POST" : "GET",
      headers: { "Content-Type": "application/json", ...(secret && { Authorization: `Bearer ${secret}` }) },
      body: typeof body === "object" ? JSON.stringify(body) : body,
      signal: AbortSignal.any([signal, late]),
    });
    answer = parsed(await response.text());
  } catch {
    throw new Failure(
      late.aborted ? `The server did not answer within ${TIMEOUT_SECONDS} seconds.` : "The server cannot be reached.",
    );
  }
  signal.throwIfAborted();
  if (response.ok && answer) return answer;
  throw new Failure(answer?.error ?? `The server gave no usable answer (status ${response.status}).`, response.status);
}
