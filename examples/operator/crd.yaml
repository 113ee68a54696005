apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: releases.fleet.example.com
spec:
  group: fleet.example.com
  scope: Namespaced
  names: {kind: Release, plural: releases}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
        - {name: Revision, type: integer, jsonPath: .status.revision}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            metadata:
              type: object
              properties:
                name: {type: string, maxLength: 53, pattern: '^[^.]*$'}
            spec:
              type: object
              required: [manifests]
              x-kubernetes-validations:
                - rule: self.kubeconfigSecret == oldSelf.kubeconfigSecret
                  message: a release cannot move to another cluster
              properties:
                manifests:
                  description: The objects, as YAML documents.
                  type: string
                kubeconfigSecret:
                  description: A Secret in this namespace whose key "kubeconfig" leads to the cluster. Empty means this cluster.
                  type: string
                  maxLength: 253
                  default: ""
            status:
              type: object
              properties:
                revision: {type: integer}
                conditions:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      observedGeneration: {type: integer}
                      lastTransitionTime: {type: string, format: date-time}
