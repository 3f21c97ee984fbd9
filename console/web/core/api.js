// Calls to the console's server, which puts them to the cluster.

import { queryString } from "./router.js";

const TOKEN = "token";

/** Why there is no answer: the cluster is away, the console has ended, or this is another run with another token. */
/** @typedef {"cluster" | "console" | "token"} Outage */

export class Failure extends Error {
    /**
     * @param {string} message
     * @param {number} code As in HTTP, or 0.
     * @param {Outage | null} outage
     */
    constructor(message, code, outage) {
        super(message);
        this.code = code;
        this.outage = outage;
        this.isPassing = outage !== null || code === 429;
    }

    /** @param {unknown} error What a call threw. */
    static of(error) {
        if (error instanceof Failure) return error;
        const isLate = error instanceof DOMException && error.name === "TimeoutError";
        if (isLate) return new Failure("The cluster has not answered in time.", 0, "cluster");
        return new Failure("The console does not answer.", 0, "console");
    }
}

/** Moves the token out of the address, which can then be shared, into storage that only this origin reads. */
export function adoptToken() {
    const url = new URL(location.href);
    const token = url.searchParams.get(TOKEN);
    if (token === null) return;
    localStorage.setItem(TOKEN, token);
    url.searchParams.delete(TOKEN);
    history.replaceState(null, "", url);
}

/**
 * @param {string} name
 * @param {Params} params
 * @param {{ body?: string, signal?: AbortSignal }} [options] With a body, it is a POST.
 */
export async function call(name, params, { body, signal } = {}) {
    const headers = { Authorization: `Bearer ${encodeURIComponent(localStorage.getItem(TOKEN) ?? "")}` };
    const method = body === undefined ? "GET" : "POST";
    const response = await fetch(`/api/${name}${queryString(params)}`, { method, headers, body, signal });
    if (response.ok) return response;
    const { message = response.statusText, reason } = await response.json().catch(() => ({}));
    const isAway = response.status >= 502 && response.status <= 504;
    throw new Failure(message, response.status, reason === "TokenRequired" ? "token" : isAway ? "cluster" : null);
}
