// Numbers, times and names, for people.

const TIME = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const DAY = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });
/** @type {[string, number][]} */
const TIME_UNITS = [
    ["d", 86_400_000],
    ["h", 3_600_000],
    ["min", 60_000],
    ["s", 1000],
];
/** @type {[string, number][]} */
const BYTE_UNITS = [
    ["TiB", 2 ** 40],
    ["GiB", 2 ** 30],
    ["MiB", 2 ** 20],
];

/** How far the cluster's clock is ahead of this one. */
let skew = 0;

/** @param {Timestamp} clusterTime */
export function setClock(clusterTime) {
    skew = Date.parse(clusterTime) - Date.now();
}

export function now() {
    return Date.now() + skew;
}

/**
 * The local time, with the day unless that is today.
 * @param {Timestamp | number} time
 */
export function clock(time) {
    const date = new Date(time);
    if (Number.isNaN(date.getTime())) return "an unknown time";
    const isToday = date.toDateString() === new Date(now()).toDateString();
    return isToday ? TIME.format(date) : `${DAY.format(date)}, ${TIME.format(date)}`;
}

/** @param {number} milliseconds */
export function duration(milliseconds) {
    const [unit, size] = TIME_UNITS.find(([, size]) => milliseconds >= size) ?? ["ms", 1];
    const amount = milliseconds / size;
    return `${unit === "s" && amount < 10 ? amount.toFixed(1) : Math.floor(amount)} ${unit}`;
}

/** @param {Timestamp} time */
export function ago(time) {
    const passed = now() - Date.parse(time);
    return passed < 10_000 ? "just now" : `${duration(passed)} ago`;
}

/**
 * A time in microseconds, as the history has it.
 * @param {Timestamp} time
 */
export function microseconds(time) {
    const fraction = /\.\d{3}(\d+)/.exec(time)?.[1] ?? "";
    return Date.parse(time) * 1000 + Number(fraction.padEnd(3, "0").slice(0, 3));
}

/** @param {number} amount */
export function bytes(amount) {
    const [unit, size] = BYTE_UNITS.find(([, size]) => amount >= size) ?? ["KiB", 1024];
    return `${Number((amount / size).toFixed(1))} ${unit}`;
}

/**
 * @param {number} count
 * @param {string} thing
 */
export function counted(count, thing) {
    return `${count.toLocaleString("en")} ${thing}${count === 1 ? "" : "s"}`;
}

/**
 * An author as people know it: `deployment-controller`, `kubelet on node-1`, or a user's name as it is.
 * @param {{ author: string, impersonator?: string }} change
 */
export function who({ author, impersonator }) {
    const name = author.replace(/^system:troupe:/, "").replace(/^system:node:/, "kubelet on ");
    return impersonator ? `${name} (by ${impersonator})` : name;
}

/**
 * The cluster's messages begin in lower case.
 * @param {string} message
 */
export function sentence(message) {
    return message.charAt(0).toUpperCase() + message.slice(1) + (/[.!?]$/.test(message) ? "" : ".");
}
