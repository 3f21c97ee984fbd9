// A page asks while it draws, and gets the latest answer so far. The question is repeated for as long as it is asked.

import { call, Failure } from "./api.js";
import { keep, redraw, renew, sleep } from "./loop.js";

const DEFAULT_EVERY_MS = 1000;
const DEFAULT_TIMEOUT_MS = 60_000;
const RETRY_MS = 1500;
/** A question rests so many times as long as its answer took, which bounds what an open page costs a large cluster. */
const REST_FACTOR = 4;
const MAX_REST_MS = 15_000;
/** While only these change, the last answer stays in view, and one request at a time chases the latest values. */
const MOVING = ["at", "from", "search", "seconds", "nodes"];

/**
 * @template T
 * @typedef {object} Answer
 * @property {T} [data] It outlasts an outage.
 * @property {Failure} [failure]
 * @property {boolean} isStale Whether it is the answer to earlier parameters.
 */

/**
 * @typedef {object} Options
 * @property {number} [every] In milliseconds. A question about the past is asked only once.
 * @property {number} [timeout]
 * @property {string} [body]
 */

/** @template T */
class Question {
    /** @type {Answer<T>} */
    answer = { isStale: true };
    #text = "";
    #wake = () => {};

    /**
     * @param {string} name
     * @param {Params} params
     * @param {Options} options
     * @param {AbortSignal} ended
     */
    constructor(name, params, options, ended) {
        this.name = name;
        this.params = params;
        this.options = options;
        ended.addEventListener("abort", () => this.#wake());
        this.#repeat(ended);
    }

    /** @param {Params} params */
    follow(params) {
        if (JSON.stringify(params) === JSON.stringify(this.params)) return;
        this.params = params;
        this.answer = { ...this.answer, isStale: true };
        this.#wake();
    }

    /** @param {AbortSignal} ended */
    async #repeat(ended) {
        while (!ended.aborted) {
            const { params } = this;
            const began = performance.now();
            await this.#ask(params, ended);
            if (params !== this.params || ended.aborted) continue;
            const rest = this.#rest(performance.now() - began);
            await new Promise((resolve) => {
                this.#wake = () => resolve(null);
                if (Number.isFinite(rest)) sleep(rest).then(resolve);
            });
            // Frames stop in a tab that is out of sight, and so do its questions.
            await new Promise(requestAnimationFrame);
        }
    }

    /** @param {number} took */
    #rest(took) {
        const { failure } = this.answer;
        if (failure?.isPassing) return RETRY_MS;
        const every = this.params.at ? Infinity : (this.options.every ?? DEFAULT_EVERY_MS);
        return Math.max(every, Math.min(took * REST_FACTOR, MAX_REST_MS));
    }

    /**
     * @param {Params} params
     * @param {AbortSignal} ended
     */
    async #ask(params, ended) {
        const { body, timeout = DEFAULT_TIMEOUT_MS } = this.options;
        const signal = AbortSignal.any([ended, AbortSignal.timeout(timeout)]);
        try {
            const text = await (await call(this.name, params, { body, signal })).text();
            if (text === this.#text && !this.answer.failure && !this.answer.isStale) return;
            this.answer = { data: JSON.parse(text), isStale: params !== this.params };
            this.#text = text;
        } catch (error) {
            const failure = Failure.of(error);
            const isKept = failure.isPassing && !this.answer.isStale;
            this.answer = { data: isKept ? this.answer.data : undefined, failure, isStale: params !== this.params };
        }
        redraw();
    }
}

/**
 * @template {keyof Reports} Name
 * @param {Name} name
 * @param {Params} [params]
 * @param {Options} [options]
 * @returns {Answer<Reports[Name]>}
 */
export function ask(name, params = {}, options = {}) {
    const fixed = Object.entries(params).filter(([parameter]) => !MOVING.includes(parameter));
    const key = `${name} ${JSON.stringify([fixed, options.body])}`;
    /** @type {Question<Reports[Name]>} */
    const question = keep(key, (ended) => new Question(name, params, options, ended));
    question.follow(params);
    return question.answer;
}

/** @param {keyof Reports} name */
export function askAgain(name) {
    renew(`${name} `);
}

/** It is cheap and every page asks it, so it also tells whether the cluster is there. */
export function askCatalog() {
    return ask("views/catalog", {}, { every: 2000, timeout: 8000 });
}
