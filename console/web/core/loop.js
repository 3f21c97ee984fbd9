// The console is one function from the address and the cluster's answers to elements. This runs it when either changes.
// What a draw asks to keep, such as a question that is repeated, lives until a draw no longer asks for it.

/** @typedef {{ value: unknown, ending: AbortController, isUsed: boolean }} Kept */

/** @type {Map<string, Kept>} */
const kept = new Map();
let draw = () => {};
let isDue = false;

/** @param {() => void} drawAll */
export function run(drawAll) {
    draw = drawAll;
    redraw();
}

/** Calls that come together lead to one draw. A tab that is out of sight draws when it comes back. */
export function redraw() {
    if (isDue) return;
    isDue = true;
    requestAnimationFrame(() => {
        isDue = false;
        for (const entry of kept.values()) entry.isUsed = false;
        draw();
        drop((_, entry) => !entry.isUsed);
    });
}

/**
 * @template T
 * @param {string} key
 * @param {(ended: AbortSignal) => T} make
 * @returns {T}
 */
export function keep(key, make) {
    let entry = kept.get(key);
    if (!entry) {
        const ending = new AbortController();
        entry = { value: make(ending.signal), ending, isUsed: true };
        kept.set(key, entry);
    }
    entry.isUsed = true;
    return /** @type {T} */ (entry.value);
}

/**
 * Has what is kept under such keys made anew.
 * @param {string} prefix
 */
export function renew(prefix) {
    drop((key) => key.startsWith(prefix));
    redraw();
}

/** @param {(key: string, entry: Kept) => boolean} isUnwanted */
function drop(isUnwanted) {
    for (const [key, entry] of kept) {
        if (!isUnwanted(key, entry)) continue;
        entry.ending.abort();
        kept.delete(key);
    }
}

/** @param {number} milliseconds */
export function sleep(milliseconds) {
    return new Promise((resolve) => setTimeout(resolve, milliseconds));
}
