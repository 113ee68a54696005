# What a vendor ships. A real product has its operator's Deployment and rights here too.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: suites.tour.example.com
spec:
  group: tour.example.com
  scope: Namespaced
  names: {kind: Suite, plural: suites}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: tour.example.com/v1
kind: Suite
metadata:
  name: suite
  labels:
    action: install # applied as it is, this would start the work at once
spec:
  components: [db]
