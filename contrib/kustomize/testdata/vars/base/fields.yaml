varReference:
- {group: example.com, kind: Service, path: spec/hosts}
- {kind: Deployment, path: spec/template/spec/containers/args}
