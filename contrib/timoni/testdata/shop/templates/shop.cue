@extern(embed)

package templates

import (
	"encoding/base64"
	"strings"

	"example.com/schema"
)

#Config: {
	metadata: {name: string, namespace: string}
	moduleVersion!: string
	kubeVersion!:   string
	replicas:       *1 | int & >=0
	image:          *"sim.test/ready:v1" | string
	password:       *"change-me" | =~"^[a-z-]+$"
	hosts: [...string]
	settings: [string]: string
	extra?: {...}
	track: *"stable" | string
}

_page: string @embed(file="index.html", type=text)

#Instance: {
	config: #Config

	setup: settings: schema.#Object & {
		apiVersion: "v1"
		kind:       "ConfigMap"
		metadata: {name: config.metadata.name, namespace: config.metadata.namespace}
		metadata: annotations: "action.timoni.sh/prune": "disabled"
		data: {
			for key, value in config.settings {(key): value}
			hosts:    strings.Join(config.hosts, ",")
			versions: "\(config.moduleVersion) on \(config.kubeVersion)"
			page:     _page
		}
	}
	setup: password: schema.#Object & {
		apiVersion: "v1"
		kind:       "Secret"
		metadata: {name: config.metadata.name, namespace: config.metadata.namespace}
		metadata: annotations: "action.timoni.sh/one-off": "enabled"
		data: password: '\(base64.Encode(null, config.password))'
	}
	app: web: schema.#Object & {
		apiVersion: "apps/v1"
		kind:       "Deployment"
		metadata: {name: config.metadata.name, namespace: config.metadata.namespace}
		metadata: annotations: "action.timoni.sh/force": "enabled"
		metadata: annotations: "action.timoni.sh/wait":  "disabled"
		spec: {
			replicas: config.replicas
			selector: matchLabels: {app: config.metadata.name, track: config.track}
			template: metadata: labels: selector.matchLabels
			template: spec: containers: [{name: "web", image: config.image}]
		}
	}
}
