resources:
- ../base
components:
- ../component
namePrefix: prod-
images:
- name: shop/web
  newTag: "1.10"
replicas:
- name: web
  count: 0
configMapGenerator:
- name: settings
  behavior: merge
  literals:
  - colour=red
