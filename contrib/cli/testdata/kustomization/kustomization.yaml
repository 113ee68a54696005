configMapGenerator:
  - name: web
    literals: [from=kustomization]
