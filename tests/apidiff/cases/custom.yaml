# CustomResourceDefinitions and their objects.

request-edges:
- post customresourcedefinitions: {spec: {versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}
- {get widgets: , until: 200}
- POST widgets/a: {kind: null}
- POST widgets/a: {apiVersion: null}
- POST widgets/a: {kind: Other}
- POST widgets/a: {apiVersion: $ns.test/v2}
- POST widgets/Bad_Name
- POST widgets/a: {metadata: {labels: {k: 1}}}
- POST widgets: {metadata: 1}
- {POST widgets/a: {spec: {big: 1.0e+30, whole: 2.0, list: [{}, [], null]}, metadata: {finalizers: [plain], labels: {}}}, warnings: true, keep: managedFields}
- MERGE widgets/a: {metadata: {labels: {k: v}}}
- MERGE widgets/a: {status: {a: 1}}
- MERGE widgets/a: {kind: Other}
- GET widgets/a/status
- GET widgets/a/scale
- JSONPATCH widgets/a: [{op: add, path: /spec/none, value: null}]
- GET widgets?fieldSelector=spec.a=b
- GET widgets?limit=1
- GET widgets/none
- PUT widgets/none
- {GET widgets/a: , accept: "application/json;as=Table;v=v1;g=meta.k8s.io"}
- {GET widgets/a: , accept: application/vnd.kubernetes.protobuf}
- {GET widgets: , accept: "application/json;as=PartialObjectMetadataList;v=v1;g=meta.k8s.io"}
- DELETE widgets/a
- MERGE widgets/a: {metadata: {finalizers: null}}
- post widgets/b
- DELETE widgets
- {GET /openapi/v3/apis/$ns.test/v1: , until: 200, show: 'paths.*.patch.x-kubernetes-group-version-kind'}

values:
- post customresourcedefinitions:
    spec:
      versions:
      - name: v1
        served: true
        storage: true
        schema:
          openAPIV3Schema:
            type: object
            properties:
              spec:
                type: object
                properties:
                  i: {type: integer, format: int32, minimum: 1, exclusiveMinimum: true, multipleOf: 2}
                  f: {type: number, maximum: 1.5}
                  p: {x-kubernetes-int-or-string: true}
                  z: {type: string, nullable: true, default: d}
                  d: {type: string, default: d}
                  l:
                    type: array
                    minItems: 1
                    maxItems: 2
                    x-kubernetes-list-type: set
                    items: {type: string, minLength: 1}
                  m: {type: object, maxProperties: 1, additionalProperties: {type: integer}}
                  e:
                    type: object
                    x-kubernetes-embedded-resource: true
                    x-kubernetes-preserve-unknown-fields: true
                  o:
                    type: object
                    properties: {a: {type: string}, b: {type: string}}
                    oneOf: [{required: [a]}, {required: [b]}]
- {get widgets: , until: 200}
- {TRY widgets/a: {spec: {i: 1}}, show: spec, message: true}
- {TRY widgets/a: {spec: {i: 3}}, show: spec, message: true}
- {TRY widgets/a: {spec: {i: 2.5}}, show: spec, message: true}
- {TRY widgets/a: {spec: {i: 4.0}}, show: spec, message: true}
- {TRY widgets/a: {spec: {i: 4294967296}}, show: spec, message: true}
- {TRY widgets/a: {spec: {f: x}}, show: spec, message: true}
- {TRY widgets/a: {spec: {p: 1.5}}, show: spec, message: true}
- {TRY widgets/a: {spec: {p: true}}, show: spec, message: true}
- {TRY widgets/a: {spec: {p: a}}, show: spec, message: true}
- {TRY widgets/a: {spec: {l: []}}, show: spec, message: true}
- {TRY widgets/a: {spec: {l: [a, b, c]}}, show: spec, message: true}
- {TRY widgets/a: {spec: {l: [a, a]}}, show: spec, message: true}
- {TRY widgets/a: {spec: {l: ['']}}, show: spec, message: true}
- {TRY widgets/a: {spec: {l: [null]}}, show: spec, message: true}
- {TRY widgets/a: {spec: {l: a}}, show: spec, message: true}
- {TRY widgets/a: {spec: {m: {a: 1, b: 2}}}, show: spec, message: true}
- {TRY widgets/a: {spec: {m: {a: x}}}, show: spec, message: true}
- {TRY widgets/a: {spec: {m: {a.b: x}}}, show: spec, message: true}
- {TRY widgets/a: {spec: {e: {}}}, show: spec, message: true}
- {TRY widgets/a: {spec: {e: {apiVersion: v1, kind: Pod, metadata: {name: a, nope: 1}, spec: {}}}}, show: spec, message: true}
- {TRY widgets/a: {spec: {e: {apiVersion: v1, kind: Pod, metadata: {annotations: {'a b': c}}}}}, show: spec, message: true}
- {TRY widgets/a: {spec: {o: {}}}, show: spec, message: true}
- {TRY widgets/a: {spec: {o: {a: x, b: x}}}, show: spec, message: true}
- {TRY widgets/a: {spec: []}, show: spec, message: true}
- {TRY widgets: , text: '{"apiVersion": "$ns.test/v1", "kind": "Widget", "metadata": {"name": "a"}, "spec": {"z": null, "d": null, "i": null, "m": {"a": null}}}', warnings: true}

formats:
- post customresourcedefinitions:
    spec:
      versions:
      - name: v1
        served: true
        storage: true
        schema:
          openAPIV3Schema:
            type: object
            properties:
              spec:
                type: object
                properties:
                  isbn: {type: string, format: isbn}
                  isbn10: {type: string, format: isbn10}
                  isbn13: {type: string, format: isbn13}
                  creditcard: {type: string, format: creditcard}
                  ssn: {type: string, format: ssn}
                  rgbcolor: {type: string, format: rgbcolor}
                  email: {type: string, format: email}
                  hostname: {type: string, format: hostname}
                  uri: {type: string, format: uri}
                  ipv4: {type: string, format: ipv4}
                  uuid: {type: string, format: uuid}
                  byte: {type: string, format: byte}
                  date-time: {type: string, format: date-time}
                  duration: {type: string, format: duration}
                  password: {type: string, format: password}
                  nonsense: {type: string, format: nonsense}
- {get widgets: , until: 200}
- {TRY widgets/a: {spec: {"isbn": "0321751043", "isbn10": "0321751043", "isbn13": "978-0321751041", "creditcard": "4111 1111 1111 1111", "ssn": "111-11-1111", "rgbcolor": "rgb(1, 2,255)", "email": "Ann <a@b.c>", "hostname": "a_b", "uri": "a:b", "ipv4": "01.1.1.1", "uuid": "123e4567e89b12d3a456426614174000", "byte": "", "date-time": "2020-01-01T00:00:00", "duration": "1d", "password": "a", "nonsense": "a"}}, show: spec}
- {TRY widgets/a: {spec: {"isbn": "1", "isbn10": "0321751044", "isbn13": "978-0321751042", "creditcard": "4111111111111112", "ssn": "111111111", "rgbcolor": "rgb(256,0,0)", "email": "a b@c", "hostname": "localhost", "uri": "a b", "ipv4": "1.1.1", "uuid": "1", "byte": "a", "date-time": "2020-01-01T00:00:00+0100", "duration": "1y", "password": "b", "nonsense": "b"}}, show: spec}

subresources:
- post customresourcedefinitions:
    spec:
      versions:
      - name: v1
        served: true
        storage: true
        subresources:
          status: {}
          scale:
            specReplicasPath: .spec.size
            statusReplicasPath: .status.size
            labelSelectorPath: .status.selector
        selectableFields: [{jsonPath: .spec.size}]
        schema:
          openAPIV3Schema:
            type: object
            properties:
              spec: {type: object, properties: {size: {type: integer, maximum: 5}}}
              status:
                type: object
                properties: {size: {type: integer, maximum: 5}, selector: {type: string}}
- {get widgets: , until: 200}
- {POST widgets/a: {spec: {}}, keep: managedFields}
- MERGE widgets/a/scale: {spec: {replicas: 9}}
- MERGE widgets/a/scale: {spec: {replicas: -1}}
- STRATEGIC widgets/a/scale: {spec: {replicas: 1}}
- PUT widgets/a/scale: {apiVersion: autoscaling/v1, kind: Scale, spec: {replicas: 2}}
- MERGE widgets/a: {spec: {size: -1}}
- MERGE widgets/a/status: {status: {size: 9}}
- MERGE widgets/a/status: {status: {size: -1}}
- PUT widgets/a/status: {status: {size: 2}}
- GET widgets/a/scale
- {GET widgets?fieldSelector=spec.size=2: , show: items.*.metadata.name}
- {GET widgets?fieldSelector=spec.size=: , show: items.*.metadata.name}
- {GET /apis/$ns.test/v1: , until: 200}

ratcheting:
- post customresourcedefinitions: {spec: {versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, properties: {spec: {type: object, properties: {a: {type: string}, b: {type: string}}}}}}}]}}
- {get widgets: , until: 200}
- post widgets/a: {spec: {a: long, b: gone}}
- merge customresourcedefinitions/widgets.$ns.test:
    spec:
      versions:
      - name: v1
        served: true
        storage: true
        schema:
          openAPIV3Schema:
            type: object
            properties:
              spec:
                type: object
                properties: {a: {type: string, maxLength: 2}, c: {type: string, default: new}}
- {GET widgets/a: , until: spec.c}
- MERGE widgets/a: {spec: {c: other}}
- MERGE widgets/a: {spec: {a: longer}}
- MERGE customresourcedefinitions/widgets.$ns.test: {spec: {scope: Cluster}}
- MERGE customresourcedefinitions/widgets.$ns.test: {spec: {versions: [{name: v2, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}
- MERGE customresourcedefinitions/widgets.$ns.test/status: {status: {storedVersions: [v9]}}
- post widgets/held: {metadata: {finalizers: [example.com/hold]}}
- {DELETE customresourcedefinitions/widgets.$ns.test: , show: metadata}
- {POST widgets/late: , until: 403}
- merge widgets/held: {metadata: {finalizers: null}}

apply:
- post customresourcedefinitions:
    spec:
      versions:
      - name: v1
        served: true
        storage: true
        schema:
          openAPIV3Schema:
            type: object
            properties:
              spec:
                type: object
                properties:
                  atomic: {type: object, x-kubernetes-map-type: atomic, additionalProperties: {type: string}}
                  set: {type: array, x-kubernetes-list-type: set, items: {type: integer}}
                  free: {type: object, x-kubernetes-preserve-unknown-fields: true}
                  d: {type: string, default: d}
                  o: {type: object, properties: {a: {type: string}}}
- {get widgets: , until: 200}
- {APPLY widgets/a?fieldManager=m: {spec: {atomic: {a: b}, set: [1], free: {a: {b: c}, l: [1]}, o: {a: b}}}, keep: managedFields, message: true}
- {APPLY widgets/a?fieldManager=o: {spec: {atomic: {c: d}}}, keep: managedFields, message: true}
- {APPLY widgets/a?fieldManager=o: {spec: {set: [2], free: {a: {d: e}}, d: mine}}, keep: managedFields, message: true}
- {APPLY widgets/a?fieldManager=m: {spec: {}}, keep: managedFields, message: true}
- {APPLY widgets/a?fieldManager=o: {spec: {o: {}}}, keep: managedFields, message: true}
- {APPLY widgets/a?fieldManager=o: {}, keep: managedFields, message: true}
- {APPLY widgets/a?fieldManager=m: {spec: {nope: 1}}, refused: true}

rule-reports:
- post customresourcedefinitions:
    spec:
      versions:
      - name: v1
        served: true
        storage: true
        schema:
          openAPIV3Schema:
            type: object
            x-kubernetes-validations: [{rule: self.metadata.name.startsWith('a')}]
            properties:
              spec:
                type: object
                properties:
                  a:
                    type: integer
                    x-kubernetes-validations: [{rule: self < 5, messageExpression: '''too big''', reason: FieldValueForbidden}]
                  b:
                    type: string
                    maxLength: 5
                    x-kubernetes-validations: [{rule: oldSelf.hasValue() || self == 'new', optionalOldSelf: true}]
                  l:
                    type: array
                    maxItems: 3
                    x-kubernetes-list-type: map
                    x-kubernetes-list-map-keys: [id]
                    items:
                      type: object
                      required: [id]
                      properties:
                        id: {type: integer}
                        v: {type: integer, x-kubernetes-validations: [{rule: self >= oldSelf}]}
- {get widgets: , until: 200}
- {POST widgets/b: , message: true}
- {POST widgets/a: {spec: {a: 5}}, message: true}
- {POST widgets/a: {spec: {b: old}}, message: true}
- {POST widgets/a: {spec: {a: x}}, message: true}
- {POST widgets/a: {spec: {b: new, l: [{id: 1, v: 2}]}}, message: true}
- {MERGE widgets/a: {spec: {b: old, l: [{id: 2, v: 0}, {id: 1, v: 1}]}}, message: true}

schemas:
- TRY customresourcedefinitions: {spec: {versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, properties: {spec: {type: thing}}}}}]}}
- TRY customresourcedefinitions: {spec: {versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, properties: {spec: {type: string, default: 1}}}}}]}}
- TRY customresourcedefinitions: {spec: {versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, properties: {spec: {type: object, default: {a: 1}}}}}}]}}
- TRY customresourcedefinitions: {spec: {versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, properties: {spec: {type: array, items: {type: string}, uniqueItems: true}}}}}]}}
- TRY customresourcedefinitions: {spec: {versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, properties: {spec: {type: object, properties: {a: {type: string}}, additionalProperties: false}}}}}]}}
- TRY customresourcedefinitions: {spec: {versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, properties: {spec: {type: object, additionalProperties: false}}}}}]}}
- TRY customresourcedefinitions: {spec: {versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, properties: {spec: {type: object, additionalProperties: true}}}}}]}}
- TRY customresourcedefinitions: {spec: {versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, properties: {spec: {type: string, pattern: '(?=a)'}}}}}]}}
- TRY customresourcedefinitions: {spec: {versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, properties: {spec: {$ref: a}}}}}]}}
- TRY customresourcedefinitions: {spec: {versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, properties: {spec: {type: array, items: [{type: string}]}}}}}]}}
- TRY customresourcedefinitions: {spec: {versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, properties: {spec: {type: array, x-kubernetes-list-type: map, items: {type: object}}}}}}]}}
- TRY customresourcedefinitions: {spec: {versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, properties: {spec: {type: array, x-kubernetes-list-type: set, items: {type: object}}}}}}]}}
- TRY customresourcedefinitions: {spec: {versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, properties: {spec: {type: string, x-kubernetes-list-type: set}}}}}]}}
- TRY customresourcedefinitions: {spec: {versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, properties: {spec: {type: string, anyOf: [{type: string}]}}}}}]}}
- TRY customresourcedefinitions: {spec: {versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, properties: {spec: {type: object, allOf: [{properties: {a: {minLength: 1}}}]}}}}}]}}
- TRY customresourcedefinitions: {spec: {versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, properties: {spec: {type: string, x-kubernetes-int-or-string: true}}}}}]}}
- TRY customresourcedefinitions: {spec: {versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, properties: {spec: {x-kubernetes-int-or-string: true, anyOf: [{type: integer}, {type: string}], pattern: a}}}}}]}}
- TRY customresourcedefinitions: {spec: {versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, properties: {spec: {type: object, x-kubernetes-embedded-resource: true}}}}}]}}
- TRY customresourcedefinitions: {spec: {versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, properties: {spec: {type: string, x-kubernetes-preserve-unknown-fields: false}}}}}]}}
- TRY customresourcedefinitions: {spec: {versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, properties: {spec: {type: string, enum: [a], default: b}}}}}]}}
- TRY customresourcedefinitions: {spec: {versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, properties: {spec: {type: string, nullable: true, default: null}}}}}]}}
- TRY customresourcedefinitions: {spec: {versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, properties: {spec: {type: integer, format: nonsense, example: 1, title: t, externalDocs: {url: u}}}}}}]}}
- TRY customresourcedefinitions: {spec: {versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, properties: {spec: {type: string, x-kubernetes-validations: [{rule: ''}]}}}}}]}}
- TRY customresourcedefinitions:
    spec:
      versions:
      - name: v1
        served: true
        storage: true
        schema:
          openAPIV3Schema:
            type: object
            properties:
              spec:
                type: array
                items: {type: string}
                x-kubernetes-validations: [{rule: 'self.all(a, self.all(b, a == b))'}]
- TRY customresourcedefinitions:
    spec:
      versions:
      - name: v1
        served: true
        storage: true
        schema:
          openAPIV3Schema:
            type: object
            properties:
              spec:
                type: array
                items: {type: string}
                x-kubernetes-validations: [{rule: 'self.all(a, a.contains(''x''))'}]
- TRY customresourcedefinitions: {spec: {versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, properties: {spec: {type: string, x-kubernetes-validations: [{rule: 'true', messageExpression: '1'}]}}}}}]}}
- TRY customresourcedefinitions: {spec: {versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, properties: {spec: {type: string, x-kubernetes-validations: [{rule: 'true', fieldPath: .a}]}}}}}]}}
- TRY customresourcedefinitions: {spec: {versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, properties: {spec: {type: string, default: a, x-kubernetes-validations: [{rule: self == 'b'}]}}}}}]}}
- TRY customresourcedefinitions: {spec: {versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, properties: {spec: {type: string, nope: 1}}}}}]}}
- TRY customresourcedefinitions: {spec: {versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, properties: {spec: {type: object, required: [none], properties: {}}}}}}]}}

versions:
- post customresourcedefinitions: {spec: {versions: [{name: v1, served: true, storage: true, schema: &any {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}, {name: v1beta1, served: true, storage: false, deprecated: true, schema: *any}, {name: v2alpha1, served: true, storage: false, schema: *any}]}}
- {get widgets: , until: 200}
- {APPLY widgets/a?fieldManager=m: {spec: {a: 1}}, keep: managedFields}
- {MERGE /apis/$ns.test/v1beta1/namespaces/$ns/widgets/a: {spec: {b: 1}}, keep: managedFields, warnings: true}
- GET /apis/$ns.test/v2alpha1/namespaces/$ns/widgets
- {GET /apis/$ns.test: , until: versions.2}

common-rules:
- post customresourcedefinitions:
    spec:
      versions:
      - name: v1
        served: true
        storage: true
        schema:
          openAPIV3Schema:
            type: object
            properties:
              spec:
                type: object
                properties:
                  s: {type: string, maxLength: 20}
                  d: {type: string, maxLength: 20}
                  none: {type: string, maxLength: 20}
                  digits: {type: string, maxLength: 20}
                  p: {x-kubernetes-int-or-string: true, maxLength: 9}
                  m: {type: object, maxProperties: 4, additionalProperties: {type: string, maxLength: 20}}
                  l: {type: array, maxItems: 16, items: {type: object, properties: {name: {type: string, maxLength: 20}, namespace: {type: string, maxLength: 20}, matches: {type: array, maxItems: 4, items: {type: integer}}}}}
                x-kubernetes-validations:
                - {rule: "self.l.all(l1, self.l.exists_one(l2, l1.name == l2.name))"}
                - {rule: "self.l.filter(f, f.name == 'a').size() <= 1"}
                - {rule: "self.s.matches(r\"\"\"^(?:[-A-Za-z0-9/._~!$&'()*+,;=:@]|[%][0-9a-fA-F]{2})+$\"\"\")"}
                - {rule: "self.s.matches(r\"\"\"^(\\*\\.)?[a-z0-9/]+$\"\"\")"}
                - {rule: "self.s.matches(r'^\\S+$') && self.s.matches('^\\\\/a\\\\.?$')"}
                - {rule: "self.s.matches('''^/''')"}
                - {rule: "(self.s in ['/a','b']) ? self.s.startsWith('/') : true"}
                - {rule: "!(has(self.d) && duration(self.d) != duration('0s') && duration(self.d) > duration('2h'))"}
                - {rule: "self.l.all(p, !has(p.__namespace__) || p.__namespace__ == '')"}
                - {rule: "self.l.all(p, !has(p.namespace) || p.namespace == '')"}
                - {rule: "(self.l.size() > 0 ? self.l[0].matches.size() : 0) + (self.l.size() > 1 ? self.l[1].matches.size() : 0) + (self.l.size() > 2 ? self.l[2].matches.size() : 0) + (self.l.size() > 3 ? self.l[3].matches.size() : 0) + (self.l.size() > 4 ? self.l[4].matches.size() : 0) + (self.l.size() > 5 ? self.l[5].matches.size() : 0) + (self.l.size() > 6 ? self.l[6].matches.size() : 0) + (self.l.size() > 7 ? self.l[7].matches.size() : 0) + (self.l.size() > 8 ? self.l[8].matches.size() : 0) + (self.l.size() > 9 ? self.l[9].matches.size() : 0) + (self.l.size() > 10 ? self.l[10].matches.size() : 0) + (self.l.size() > 11 ? self.l[11].matches.size() : 0) + (self.l.size() > 12 ? self.l[12].matches.size() : 0) + (self.l.size() > 13 ? self.l[13].matches.size() : 0) + (self.l.size() > 14 ? self.l[14].matches.size() : 0) + (self.l.size() > 15 ? self.l[15].matches.size() : 0) <= 128"}
                - {rule: "[has(self.s), has(self.d)].filter(x, x).size() == 2"}
                - {rule: "(has(self.s)?1:0)+(has(self.none)?1:0)<=1"}
                - {rule: "!self.s.find('^([^/]+)').endsWith('x')"}
                - {rule: "self.m.all(k, k != '' && self.m[k] != '')"}
                - {rule: "self.l.map(p, p.name).all(n, n.size() < 5) && !self.s.contains('//')"}
                - {rule: "size(self.s) == 0 || !isIP(self.s)"}
                - {rule: "self.?none.orValue('') == '' && has(self.m.k) && 'k' in self.m"}
                - {rule: "int(self.digits) >= 0 && double(self.digits) < 10.5"}
                - {rule: "self.s == '/a' // a comment\n && self.l[0].matches == [1]", message: m}
                - {rule: "self.l.exists(p, p.name == \"a\") != false"}
                - {rule: "(has(self.none) ? self.none : '') == ''"}
                - {rule: "duration(self.d) >= duration('1ms') && duration('1.5h') == duration('90m')"}
                - {rule: "type(self.p) == int ? self.p > 0 : self.p.endsWith('%')"}
                - {rule: "self.l[0] == self.l[0] && self.m != {} && -1 < 0 && self.l.size() % 2 == 1"}
- {get widgets: , until: 200}
- {POST widgets/a: {spec: {s: /a, d: 1h, digits: '5', p: 5%, m: {k: v}, l: [{name: a, matches: [1]}]}}, message: true}

default-status:
- post customresourcedefinitions:
    spec:
      versions:
      - name: v1
        served: true
        storage: true
        subresources: {status: {}}
        schema:
          openAPIV3Schema:
            type: object
            properties:
              status: {type: object, default: {phase: Pending}, properties: {phase: {type: string}}}
- {get widgets: , until: 200}
- {POST widgets/a: {status: {phase: Done}}, keep: status}
- {GET widgets/a: , keep: status}
- {MERGE widgets/a: {metadata: {labels: {k: v}}}, keep: status}
