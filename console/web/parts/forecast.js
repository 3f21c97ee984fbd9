// Lays a plan's outcome over the map of a namespace.

/** @type {Record<string, MapColumn | undefined>} */
const COLUMN_OF = {
    Ingress: "ingresses",
    Service: "services",
    Deployment: "workloads",
    StatefulSet: "workloads",
    DaemonSet: "workloads",
    CronJob: "workloads",
    Job: "workloads",
    PersistentVolumeClaim: "dependencies",
    ConfigMap: "dependencies",
    Secret: "dependencies",
};
/** @type {Record<WriteVerb, string>} */
const WORDS = { create: "new", update: "changed", delete: "deleted" };
/** Of the pods that a plan adds to one card. */
const MAX_PODS = 240;

/**
 * @param {MapColumns | undefined} present
 * @param {Plan} plan
 * @param {string} namespace
 * @returns {MapColumns}
 */
export function forecast(present, plan, namespace) {
    const { ingresses = [], services = [], workloads = [], dependencies = [] } = structuredClone(present) ?? {};
    /** @type {MapColumns} */
    const map = { ingresses, services, workloads, dependencies };
    const find = (/** @type {Subject} */ { kind, name }) =>
        Object.values(map)
            .flat()
            .find(({ object }) => object.kind === kind && object.name === name);
    const add = (/** @type {MapColumn} */ column, /** @type {Subject} */ object) => {
        /** @type {MapItem} */
        const item = {
            id: `${object.kind}/${object.name}`,
            object,
            health: "well",
            facts: [],
            leadsTo: [],
            pods: [],
            tally: {},
            images: [],
        };
        map[column].push(item);
        return item;
    };

    for (const change of plan.changes.filter((it) => it.namespace === namespace)) {
        const fate = { verb: change.verb, word: change.disruption ?? WORDS[change.verb] };
        const column = change.kind === "Pod" ? "workloads" : COLUMN_OF[change.kind];
        if (change.kind === "Pod")
            placePod(find(change.owner ?? change) ?? add("workloads", change.owner ?? change), change, fate);
        const isDrawn = column && (change.isProposed || !change.owner || column === "dependencies");
        const item = find(change) ?? (isDrawn ? add(column, change) : undefined);
        // A controller's report on its own object is no change that anyone asked for.
        if (item && (change.isProposed || change.verb !== "update")) item.fate = fate;
    }
    for (const { kind, name, message, apiVersion } of plan.problems.filter((it) => it.namespace === namespace)) {
        const pod = kind === "Pod" ? workloads.flatMap((it) => it.pods).find((it) => it.name === name) : undefined;
        for (const troubled of [pod, find({ apiVersion, kind, name })]) {
            if (troubled) Object.assign(troubled, { health: "unwell", message });
        }
    }
    return map;
}

/**
 * A StatefulSet's new pod has the name of the one that it replaces.
 * @param {MapItem} workload
 * @param {PlannedChange} change
 * @param {Fate} fate
 */
function placePod({ pods }, { name, node }, fate) {
    const known = fate.verb === "create" ? undefined : pods.find((pod) => pod.name === name && !pod.fate);
    if (known) Object.assign(known, { fate, node: node ?? known.node, health: "well", message: null });
    else if (pods.length < MAX_PODS) pods.push({ name, node, fate, health: "well", message: null, isOutdated: false });
}
