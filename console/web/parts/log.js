// A container's output, as it comes.

import { call, Failure } from "../core/api.js";
import { h } from "../core/dom.js";
import { keep, redraw, sleep } from "../core/loop.js";
import { go, here, param } from "../core/router.js";
import { select } from "./labels.js";
import { answered, empty, note, panel } from "./states.js";

const MAX_CHARACTERS = 300_000;
const RECONNECT_MS = 3000;
/** Within so much of the end, the view follows what comes. */
const TAIL_PX = 24;
/** A terminal's colours, which would show as litter. */
const COLOURS = new RegExp(`${String.fromCharCode(0x1b)}\\[[0-9;]*m`, "g");

/** A browser has only six connections for all its tabs, so one that goes out of sight ends its stream. */
let sight = new AbortController();
document.addEventListener("visibilitychange", () => {
    sight.abort();
    sight = new AbortController();
});

class Log {
    /** @type {import("../core/questions.js").Answer<string>} */
    answer = { isStale: true };
    isAtEnd = true;

    /**
     * A stream ends with its container, so it is opened again for the next run.
     * @param {Params} params
     * @param {AbortSignal} signal
     */
    async follow(params, signal) {
        while (!signal.aborted) {
            try {
                await this.#read(await call("log", params, { signal: AbortSignal.any([signal, sight.signal]) }));
            } catch (error) {
                const failure = Failure.of(error);
                this.answer = { data: failure.isPassing ? this.answer.data : undefined, failure, isStale: false };
                redraw();
            }
            await sleep(RECONNECT_MS);
            await new Promise(requestAnimationFrame);
        }
    }

    /** @param {Response} response */
    async #read(response) {
        const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
        let text = "";
        this.#show(this.answer.data ?? text);
        for (let piece = await reader?.read(); piece && !piece.done; piece = await reader?.read()) {
            text = (text + piece.value).slice(-MAX_CHARACTERS);
            this.#show(text);
        }
    }

    /** @param {string} data */
    #show(data) {
        this.answer = { data, isStale: false };
        redraw();
    }
}

/**
 * @param {Target} pod
 * @param {string[]} containers
 */
export function podLog({ namespace, name }, containers) {
    const container = param("container") || (containers[0] ?? "");
    const params = { namespace, pod: name, container, previous: param("previous") };
    const log = keep(`log ${JSON.stringify(params)}`, (ended) => {
        const log = new Log();
        log.follow(params, ended);
        return log;
    });
    /** @type {Props} */
    const props = {
        tabindex: 0,
        role: "log",
        "aria-label": `Output of ${container}`,
        "aria-live": "off",
        onscroll: ({ target }) => {
            log.isAtEnd = target.scrollHeight - target.scrollTop - target.clientHeight < TAIL_PX;
        },
        drawn: (element) => log.isAtEnd && element.scrollTo({ top: element.scrollHeight }),
    };
    /** @type {Props} */
    const box = {
        type: "checkbox",
        checked: !!params.previous,
        onchange: (event) => go(here({ previous: event.target.checked ? 1 : null })),
    };
    const controls = h(
        "div.actions",
        null,
        h("label.check", null, h("input", box), "The run before"),
        select(
            "Container",
            container,
            containers.map((name) => [name, name]),
            (container) => go(here({ container })),
        ),
    );
    const output = (/** @type {string} */ text) =>
        text ? h("pre.code.log", props, text.replace(COLOURS, "")) : empty("No output yet");
    return panel(
        "Logs",
        [
            param("at") && note("The history keeps no logs, so these are the present ones."),
            answered(log.answer, output),
        ],
        controls,
    );
}
