// What the cluster answers with. The Rust types of the same names are in `actors/api/history/src/views` and `model`.

/** By the name of the operation that asks for it. */
interface Reports {
    "views/catalog": Catalog;
    "views/overview": Overview;
    "views/changes": RecentChange[];
    "views/timeline": Timeline;
    "views/map": NamespaceMap;
    "views/list": Listing;
    "views/object": Description;
    "views/comparison": Comparison;
    why: Explanation;
    history: ObjectHistory;
    rewind: Rewind;
    plan: Plan;
    "sql/query": QueryResult;
    queries: { question: string; text: string }[];
}

/** RFC 3339, with more digits than a `Date` holds. */
type Timestamp = string;
type Health = "unwell" | "missing" | "changing" | "well" | "idle" | "hidden";
type ChangeVerb = "created" | "updated" | "deleted";
type WriteVerb = "create" | "update" | "delete";
type Fact = [name: string, value: string];

interface Subject {
    apiVersion: string;
    kind: string;
    namespace?: string;
    name: string;
}

interface Frame {
    at: Timestamp | null;
    hidden: string[];
    gaps: string[];
}

interface Rated {
    object: Subject;
    health: Health;
    message?: string;
}

interface Problem {
    object: Subject;
    root: Subject;
    reason: string;
    message: string;
    evidence: string[];
    advice: string;
    since: Timestamp;
}

interface Difference {
    path: string;
    from: unknown;
    to: unknown;
}

interface NodeFinding {
    node: string;
    objections: string[];
}

interface Catalog {
    user: string;
    mayQuery: boolean;
    namespaces: string[];
    kinds: { apiVersion: string; kind: string; namespaced: boolean }[];
}

interface Load {
    cpuMillis: number;
    memory: number;
    pods: number;
}

interface NodeLoad extends Rated {
    allocatable: Load;
    requested: Load | null;
}

interface NamespaceSummary {
    name: string;
    pods: number | null;
    problems: number;
    isDeleting: boolean;
}

interface Overview {
    frame: Frame;
    asOf: Timestamp | null;
    problems: Problem[];
    problemCount: number;
    namespaces: NamespaceSummary[];
    isConfined: boolean;
    nodes: NodeLoad[];
    nodeCount: number;
}

interface RecentChange {
    revision: number;
    time: Timestamp;
    author: string;
    verb: ChangeVerb;
    object: Subject;
    summary: string;
}

interface Mark {
    revision: number;
    time: Timestamp;
    count: number;
    author: string;
    verb: ChangeVerb;
    object: Subject;
    failure: string | null;
}

interface Timeline {
    begins: Timestamp;
    now: Timestamp;
    marks: Mark[];
}

/** What a plan does to something on the map. The page adds it. */
interface Fate {
    verb: WriteVerb;
    word: string;
}

interface MapPod {
    name: string;
    node: string | null;
    health: Health;
    message: string | null;
    isOutdated: boolean;
    fate?: Fate;
}

interface MapItem extends Rated {
    id: string;
    facts: Fact[];
    leadsTo: string[];
    pods: MapPod[];
    tally: Partial<Record<Health, number>>;
    images: string[];
    fate?: Fate;
}

type MapColumn = "ingresses" | "services" | "workloads" | "dependencies";
type MapColumns = Record<MapColumn, MapItem[]>;

interface NamespaceMap extends MapColumns {
    frame: Frame;
    exists: boolean;
    isDeleting: boolean;
    problems: Problem[];
    problemCount: number;
    omitted: number;
}

interface Listing {
    frame: Frame;
    kind: string;
    namespaced: boolean;
    columns: string[];
    rows: (Rated & { cells: string[] })[];
    next: string | null;
    isConfined: boolean;
}

interface EventLine {
    isWarning: boolean;
    reason: string;
    message: string;
    count: number;
    time: Timestamp;
}

interface Description extends Rated {
    frame: Frame;
    resource: string;
    facts: Fact[];
    labels: Record<string, string>;
    owners: Subject[];
    dependents: Rated[];
    dependentCount: number;
    containers: string[];
    events: EventLine[] | null;
    yaml: string;
    isRedacted: boolean;
}

interface NetChange {
    outcome: "created" | "changed" | "replaced" | "deleted";
    object: Subject;
    isEffect: boolean;
    diff: Difference[];
}

interface Comparison {
    frame: Frame;
    changes: NetChange[];
    isConfined: boolean;
    omitted: number;
}

interface CausalStep {
    revision: number;
    time: Timestamp;
    author: string;
    impersonator?: string;
    verb: ChangeVerb;
    object: Subject;
    summary: string;
    cause: number | null;
    millisecondsAfterCause: number | null;
}

interface Explanation {
    object: Subject;
    problem?: Problem;
    culprit?: { object: Subject; revision: number; blame: string; remedy: string };
    findings: string[];
    nodes: NodeFinding[];
    steps: CausalStep[];
    abridged: boolean;
}

interface Edit {
    revision: number;
    time: Timestamp;
    author: string;
    impersonator?: string;
    verb: ChangeVerb;
    diff: Difference[] | null;
    isReport: boolean;
}

interface AccessRecord {
    time: Timestamp;
    author: string;
    impersonator?: string;
    verb: string;
    detail: string;
}

interface ObjectHistory {
    object: Subject;
    changes: Edit[];
    accesses: AccessRecord[];
    keptSince: Timestamp | null;
}

interface Rewind {
    revision: number;
    changes: { verb: WriteVerb; object: Subject; diff: Difference[] }[];
    notes: string[];
    fingerprint: string;
    undo?: number;
}

interface PlannedChange extends Subject {
    verb: WriteVerb;
    node: string | null;
    disruption?: string;
    owner?: Subject;
    isProposed: boolean;
    diff?: Difference[];
}

interface PlannedProblem extends Subject {
    reason: string;
    message: string;
    nodes?: NodeFinding[];
}

interface Plan {
    changes: PlannedChange[];
    problems: PlannedProblem[];
    notes: string[];
    hidden: number;
}

interface QueryResult {
    columns: string[];
    rows: (string | null)[][];
    isCut: boolean;
}
