// Running requests, and saying when they fail or need the token.

import { Failure, token } from "./api.js";
import { $ } from "./dom.js";

const failures = new Map(); // by job, so that one job's success does not hide another's failure

function complain(message) {
  if ($("complaint").textContent !== (message ?? "")) $("complaint").textContent = message ?? "";
  $("trouble").hidden = !message;
  $("retry").hidden = isLocked();
}

export const isLocked = () => !$("unlock").hidden;

function report() {
  if (!isLocked()) complain(failures.values().next().value?.message);
}

/** Whether a job has failed in a way that may pass. */
export const isBroken = () => [...failures.values()].some(({ status }) => status < 400 || status >= 429);

/** Of one job, or of all. */
export function clearFailures(job) {
  if (job) failures.delete(job);
  else failures.clear();
  report();
}

function lock() {
  if (isLocked()) return;
  $("unlock").hidden = false;
  $("main").hidden = true;
  $("token").focus();
  $("token").select();
  failures.clear();
  complain(token.get() && "That is not the server's token.");
  token.clear();
}

export function unlock(text) {
  token.set(text);
  $("unlock").hidden = true;
  $("main").hidden = false;
  report();
}

/** Each call of a job cancels the one before it, so that a slow answer never replaces a later one. */
export function job(work, onFailure) {
  let running;
  return async function run() {
    running?.abort();
    const { signal } = (running = new AbortController());
    try {
      await work(signal);
      failures.delete(run);
    } catch (error) {
      if (signal.aborted) return;
      onFailure?.();
      if (!(error instanceof Failure)) throw error;
      if (error.status === 401) return lock();
      failures.set(run, error);
    }
    report();
  };
}
