resources:
- app.yaml
configMapGenerator:
- name: settings
  literals:
  - colour=blue
  - port=8080
secretGenerator:
- name: login
  envs:
  - login.env
