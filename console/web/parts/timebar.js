// The time bar: it marks changes and failures, and sets the moment that the page shows. A comparison has two moments.

import { h } from "../core/dom.js";
import { clock, microseconds, now, setClock, who } from "../core/format.js";
import { rewindAddress } from "../core/links.js";
import { ask } from "../core/questions.js";
import { address, adjust, go, here, param, segments } from "../core/router.js";
import { icon } from "./icons.js";
import { select } from "./labels.js";

const STEPS = 500;
/** An arrow key moves the handle by so many steps, one of which the browser takes itself. */
const STEPS_OF_A_KEY = 5;
const DEFAULT_SPAN = "1h";
/** In seconds. */
const SPANS = new Map([
    ["5m", 300],
    ["1h", 3600],
    ["6h", 21_600],
    ["24h", 86_400],
    ["7d", 604_800],
]);

/** @typedef {{ start: number, end: number }} Axis In milliseconds. */

/** @type {Timeline | undefined} */
let latest;
/** The axis stands still under a handle that is being dragged, and the whole drag is one step for Back. */
/** @type {Axis | null} */
let held = null;

/**
 * @param {Page} page
 * @param {boolean} isLive Whether answers are coming.
 */
export function timeBar(page, isLive) {
    const isComparing = segments()[0] === "compare";
    const at = param("at");
    const [span, seconds] = spanFor([at, param("from")]);
    const { data: timeline, isStale } = ask("views/timeline", { namespace: page.namespace, seconds }, { every: 2000 });
    if (timeline && timeline !== latest) setClock(timeline.now);
    latest = timeline;
    const end = now();
    const begins = timeline ? Math.min(Date.parse(timeline.begins), end - 1000) : 0;
    const axis = held ?? { start: Math.max(end - seconds * 1000, begins), end };
    const marks = (timeline?.marks ?? []).filter((mark) => Date.parse(mark.time) >= axis.start);
    const moment = at ? microseconds(at) : Infinity;
    const passed = marks.find((mark) => microseconds(mark.time) <= moment);
    const earlier = marks.find((mark) => microseconds(mark.time) < moment);
    const later = marks.findLast((mark) => microseconds(mark.time) > moment);

    const track = h(
        "div.track",
        {
            "aria-busy": String(isStale),
            "data-comparing": isComparing,
            vars: { from: isComparing ? share(axis, param("from")) : 0, to: share(axis, at) },
        },
        h(
            "div.marks",
            { "aria-hidden": "true" },
            marks.map((mark) => tick(mark, axis)),
        ),
        isComparing && handle("from", "Earlier moment", axis),
        handle("at", isComparing ? "Later moment" : "Moment", axis),
        h(
            "div.scale",
            { "aria-hidden": "true" },
            [0, 0.25, 0.5, 0.75].map((part) => h("span", null, clock(timeAt(axis, part)))),
            h("span", null, "now"),
        ),
    );
    const readout = h(
        "div.readout",
        null,
        h(
            "strong",
            null,
            at ? [icon("clock"), clock(at)] : isLive ? [h("span.pulse"), "Live"] : [icon("idle"), "Waiting"],
        ),
        h("span", { title: passed && describe(passed) }, passed ? describe(passed) : "Drag to see the past"),
    );
    const steps = h(
        "div.steps",
        null,
        h("span.key", { "aria-hidden": "true" }, h("i.change"), "Change", h("i.failure"), "Failure"),
        step("previous", "Previous change or failure", !!earlier, earlier?.time),
        step("next", "Next change or failure", !!at, later?.time),
    );
    const from = at || new Date(axis.start).toISOString();
    const actions = h(
        "div.actions",
        null,
        select(
            "Length of the time bar",
            span,
            [...SPANS.keys()].map((name) => [name, name]),
            (span) => go(here({ span })),
        ),
        !isComparing &&
            h(
                "a.button",
                { key: "compare", href: address(["compare"], { namespace: page.namespace, from, at: null }) },
                icon("compare"),
                "Compare",
            ),
        at &&
            page.rewinds &&
            h(
                "a.button",
                { key: "rewind", href: rewindAddress(page.rewinds, { at }) },
                icon("rewind"),
                "Rewind to here",
            ),
        at && h("a.button.primary", { key: "now", href: here({ at: null }) }, "Back to now"),
    );
    return h("footer.timebar", { "aria-label": "Time bar" }, readout, steps, track, actions);
}

/**
 * The span that was chosen, or the shortest longer one that has these moments in it.
 * @param {Timestamp[]} moments
 * @returns {[string, number]}
 */
function spanFor(moments) {
    const chosen = SPANS.get(param("span")) ?? SPANS.get(DEFAULT_SPAN) ?? 0;
    const age = Math.max(...moments.map((moment) => (now() - Date.parse(moment)) / 1000 || 0));
    // A moment at the very start would otherwise lengthen the bar as soon as it was chosen.
    return [...SPANS].find(([, seconds]) => seconds >= chosen && seconds * 1.2 >= age) ?? ["7d", Math.ceil(age)];
}

/**
 * From 0 to 1. No time is the present.
 * @param {Axis} axis
 * @param {Timestamp} time
 */
function share({ start, end }, time) {
    const part = (Date.parse(time) - start) / (end - start);
    return Number.isNaN(part) ? 1 : Math.min(1, Math.max(0, part));
}

/**
 * @param {Axis} axis
 * @param {number} part
 */
function timeAt({ start, end }, part) {
    return Math.ceil(start + (end - start) * part);
}

/** @param {Mark} mark */
function describe(mark) {
    const object = `${mark.object.kind} ${mark.object.name}`;
    const more = mark.count > 1 ? `, and ${mark.count - 1} more` : "";
    return (mark.failure === null ? `${who(mark)} ${mark.verb} ${object}` : `${mark.failure}: ${object}`) + more;
}

/**
 * @param {Mark} mark
 * @param {Axis} axis
 */
function tick(mark, axis) {
    return h("span.mark", {
        key: mark.revision,
        class: mark.failure === null ? "change" : "failure",
        title: `${clock(mark.time)} ${describe(mark)}`,
        vars: { at: share(axis, mark.time) },
        onclick: () => go(here({ at: mark.time })),
    });
}

/**
 * @param {"at" | "from"} parameter
 * @param {string} label
 * @param {Axis} axis
 */
function handle(parameter, label, axis) {
    const time = param(parameter);
    const release = () => {
        held = null;
    };
    return h("input.handle", {
        key: parameter,
        type: "range",
        min: 0,
        max: STEPS,
        value: String(Math.round(share(axis, time) * STEPS)),
        "aria-label": label,
        "aria-valuetext": time ? clock(time) : "now",
        oninput: ({ target }) => {
            const part = target.valueAsNumber / STEPS;
            const isNow = part === 1 && parameter === "at";
            const move = held ? adjust : go;
            held = axis;
            move(here({ [parameter]: isNow ? null : new Date(timeAt(axis, part)).toISOString() }));
        },
        onkeydown: ({ key, target }) => {
            if (key === "ArrowLeft" || key === "ArrowDown")
                target.value = String(Math.max(1, target.valueAsNumber - STEPS_OF_A_KEY + 1));
            if (key === "ArrowRight" || key === "ArrowUp")
                target.value = String(Math.min(STEPS - 1, target.valueAsNumber + STEPS_OF_A_KEY - 1));
        },
        onpointerup: release,
        onpointercancel: release,
        onkeyup: release,
        onblur: release,
    });
}

/**
 * One that leads nowhere is not `disabled`, which would take the focus from whoever is stepping by keyboard.
 * @param {"previous" | "next"} picture
 * @param {string} label
 * @param {boolean} isPossible
 * @param {Timestamp | undefined} at
 */
function step(picture, label, isPossible, at) {
    const onclick = () => isPossible && go(here({ at }));
    return h(
        "button.plain",
        { type: "button", "aria-label": label, title: label, "aria-disabled": String(!isPossible), onclick },
        icon(picture),
    );
}
