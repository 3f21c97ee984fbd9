// What the pages are made of.

/** A description of an element. */
interface View {
    tag: string;
    props: Props;
    children: (View | string)[];
}

/** Text, elements, or nothing. */
type Content = View | string | number | null | undefined | false | Content[];

/** Any other member is an attribute, or with `on` a listener. */
interface Props {
    /** Keeps an element with its content when its siblings come and go. */
    key?: string | number;
    /** CSS custom properties, without their dashes. The content security policy allows no `style`. */
    vars?: Record<string, string | number>;
    /** Called after each draw, when the document is whole. */
    drawn?: (element: HTMLElement) => void;
    onclick?: (event: MouseEvent) => void;
    onkeydown?: (event: KeyboardEvent & { target: HTMLInputElement }) => void;
    oninput?: (event: { target: HTMLInputElement }) => void;
    onchange?: (event: { target: HTMLInputElement }) => void;
    onscroll?: (event: { target: HTMLElement }) => void;
    onsubmit?: (event: SubmitEvent & { target: HTMLFormElement }) => void;
    [name: string]: unknown;
}

/** The parameters of an address or a question. One that is empty is left out. */
type Params = Record<string, string | number | null | undefined>;

interface Page {
    title: string;
    /** The entry of the navigation that it belongs to. */
    section: "Home" | "Map" | "Objects" | "Plan" | "SQL" | null;
    /** Empty for the whole cluster. */
    namespace: string;
    /** What a rewind from the time bar would put back. */
    rewinds?: Target;
    content: Content;
}

/** What a map draws attention to. */
interface Highlights {
    /** A node that a plan takes away, and how. */
    node?: { name: string; fate: string };
    /** Objects whose change most likely brought a problem about. */
    culprits?: Subject[];
}

/** An object, with its kind as kubectl takes it. */
interface Target {
    kind: string;
    namespace: string;
    name: string;
}
