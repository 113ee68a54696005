apiVersion: v2
name: shop
version: 1.2.0
appVersion: "7.0"
kubeVersion: ">=1.25.0-0"
dependencies:
  - {name: helpers, version: 0.x}
  - name: store
    version: ^2
    alias: db
    condition: db.enabled
    import-values: [connection, {child: service, parent: imported.service}]
  - {name: store, version: ^2, alias: cache, tags: [fast]}
