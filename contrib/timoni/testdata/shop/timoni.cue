package main

import "example.com/shop/templates"

values: templates.#Config

timoni: {
	apiVersion: "v1alpha1"
	instance: templates.#Instance & {
		config: values
		config: {
			metadata: name:      string @tag(name)
			metadata: namespace: string @tag(namespace)
			moduleVersion: string @tag(mv, var=moduleVersion)
			kubeVersion:   string @tag(kv, var=kubeVersion)
		}
	}
	apply: setup: [for obj in instance.setup {obj}]
	apply: nothing: []
	apply: app: [for obj in instance.app {obj}]
}
