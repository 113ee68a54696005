package main

values: greeting: *"hello" | string

timoni: {
	apiVersion: "v1alpha1"
	instance: config: {
		name:          string @tag(name)
		namespace:     string @tag(namespace)
		moduleVersion: string @tag(mv, var=moduleVersion)
		kubeVersion:   string @tag(kv, var=kubeVersion)
	}
	apply: app: [{
		apiVersion: "v1"
		kind:       "ConfigMap"
		metadata: name: instance.config.name
		data: {from: "module", greeting: values.greeting}
	}]
}
