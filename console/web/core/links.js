// The addresses of the pages that show objects.

import { address } from "./router.js";

/**
 * As kubectl takes it: `Pod`, or `Deployment.apps`.
 * @param {{ apiVersion: string, kind: string }} object
 */
export function kindOf({ apiVersion, kind }) {
    return apiVersion.includes("/") ? `${kind}.${apiVersion.split("/")[0]}` : kind;
}

/**
 * @param {Subject} one
 * @param {Subject} other
 */
export function isSame(one, other) {
    return one.kind === other.kind && one.name === other.name && one.namespace === other.namespace;
}

/**
 * @param {Subject} object
 * @returns {Target}
 */
export function targetOf(object) {
    return { kind: kindOf(object), namespace: object.namespace ?? "", name: object.name };
}

/**
 * @param {Target} target
 * @param {Params} [params]
 */
export function objectAddress({ kind, namespace, name }, params) {
    return address(["objects", kind, name], { namespace, ...params });
}

/**
 * @param {string} namespace
 * @param {Params} [params]
 */
export function mapAddress(namespace, params) {
    return address(["namespaces", namespace], params);
}

/**
 * @param {Target} target
 * @param {{ revision: number } | { at: Timestamp }} moment
 */
export function rewindAddress({ kind, namespace, name }, moment) {
    return address(["rewind", kind, name], { namespace, at: null, ...moment });
}
